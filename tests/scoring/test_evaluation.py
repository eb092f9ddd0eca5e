import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from mobileflower.scoring.evaluation import Outcomes

NAMES = list("abcdefgh")


def guesses(seed, photos, classes):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=photos)
    scores = np.exp(random.normal(size=(photos, len(NAMES))) + 2 * np.eye(len(NAMES))[labels])
    return labels, (scores / scores.sum(1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("classes", [8, 3])
def test_the_figures_are_scikit_learns(classes):
    labels, scores = guesses(0, 200, classes)
    outcomes, given = Outcomes(zip(labels, scores, strict=True), NAMES), scores.argmax(1)
    every, present = range(len(NAMES)), range(classes)

    wilson = binomtest(int((given == labels).sum()), 200).proportion_ci(method="wilson")
    assert outcomes.top1().value == pytest.approx(100 * metrics.accuracy_score(labels, given))
    assert (outcomes.top1().low, outcomes.top1().high) == pytest.approx(
        np.array(wilson) * 100, 1e-4
    )
    top5 = metrics.top_k_accuracy_score(labels, scores, k=5, labels=every)
    assert outcomes.top5().value == pytest.approx(100 * top5)
    loss = metrics.log_loss(labels, scores, labels=every)
    assert outcomes.log_loss().value == pytest.approx(loss, 1e-5)
    by_class = metrics.precision_recall_fscore_support(labels, given, labels=present, average=None)
    ours = [(c.precision / 100, c.recall / 100, c.f1, c.photos) for c in outcomes.classes()]
    np.testing.assert_allclose(ours, np.transpose(by_class))
    assert outcomes.macro_f1().value == pytest.approx(by_class[2].mean())
    assert outcomes.confusion().counts == metrics.confusion_matrix(labels, given).tolist()
    assert sum(mistake.photos for mistake in outcomes.mistakes()) == (given != labels).sum()


def test_bootstrap_intervals_are_as_wide_as_fresh_samples_vary():
    samples = [guesses(seed, 200, 8) for seed in range(100)]
    outcomes = Outcomes(zip(*samples[0], strict=True), NAMES)
    f1 = [metrics.f1_score(labels, scores.argmax(1), average="macro") for labels, scores in samples]
    loss = [-np.log(scores[np.arange(200), labels]).mean() for labels, scores in samples]
    for estimate, fresh in ((outcomes.macro_f1(), f1), (outcomes.log_loss(), loss)):
        assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * np.std(fresh), rel=0.25)


def test_the_calibration_error_is_the_gap_between_score_and_accuracy():
    sure = [(int(n < 4), np.float32([0.95, 0.05])) for n in range(10)]
    honest = [(int(n < 3), np.float32([0.7, 0.3])) for n in range(10)]
    assert Outcomes(honest, NAMES[:2]).calibration_error() == pytest.approx(0, abs=1e-6)
    assert Outcomes(sure + honest, NAMES[:2]).calibration_error() == pytest.approx(0.35 / 2)


def test_a_certain_wrong_answer_has_a_finite_loss():
    assert 15 < Outcomes([(0, np.float32([0, 1]))], NAMES[:2]).log_loss().value < 17
