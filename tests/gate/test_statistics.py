import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, top_k_accuracy_score

from mobileflower.gate.statistics import Evidence, judge, likely_drop
from mobileflower.scoring.metrics import in_top, macro_f1

seeds = st.integers(0, 9999)


def answers(photos, seed, sharpness=5.0):
    """A calibrated model's probabilities, and labels drawn from them."""
    random = np.random.default_rng(seed)
    odds = np.exp(sharpness * random.normal(size=(photos, 10)))
    probabilities = odds / odds.sum(1, keepdims=True)
    labels = (probabilities.cumsum(1) < random.random((photos, 1))).sum(1)
    return probabilities.astype(np.float32), labels


def judged(reference, exported, labels, max_drop, **facts):
    return judge(Evidence(reference[None], exported[None], labels, **facts), max_drop)


def noisy(probabilities, deviation, seed):
    noise = np.random.default_rng([1, seed]).normal(0, deviation, probabilities.shape)
    odds = probabilities * np.exp(noise)
    return (odds / odds.sum(1, keepdims=True)).astype(np.float32)


def spoiled(probabilities, count):
    return np.concatenate([np.roll(probabilities[:count], 1, 1), probabilities[count:]])


@given(seeds, st.integers(1, 40), st.booleans())
def test_a_collapse_fails_however_few_the_photos(seed, photos, labelled):
    reference, labels = answers(photos, seed)
    judgement = judged(reference, spoiled(reference, photos), labels if labelled else None, 1)
    assert judgement.verdict == "failed"


@given(seeds, st.booleans())
def test_a_perfect_copy_needs_enough_photos_and_says_how_many(seed, labelled):
    def verdict_on(photos):
        reference, labels = answers(photos, seed)
        return judged(reference, reference, labels if labelled else None, 1)

    few = verdict_on(30)
    assert few.verdict == "inconclusive" and 40 < few.photos_needed <= 100
    assert verdict_on(few.photos_needed).verdict == "passed"


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(("share", "verdict"), [(0.002, "passed"), (0.03, "failed")])
def test_a_large_set_tells_a_small_drop_from_a_real_one(share, verdict, labelled):
    reference, labels = answers(4000, 0)
    exported = spoiled(reference, int(4000 * share))
    assert judged(reference, exported, labels if labelled else None, 1).verdict == verdict


def test_changed_near_ties_count_for_little():
    reference = np.tile(np.float32([[0.501, 0.499], [0.99, 0.01], [0.99, 0.01]]), (200, 1))
    exported = reference.copy()
    exported[::3] = reference[::3, ::-1]
    assert judged(reference, exported, None, 1).verdict == "passed"


def test_a_limit_of_100_lets_anything_through():
    reference, labels = answers(3, 0)
    assert judged(reference, spoiled(reference, 3), labels, 100).verdict == "passed"


def test_intervals_cover_the_true_drop():
    reference, labels = answers(200_000, 0, sharpness=3)
    exported = reference * np.exp(np.random.default_rng(1).normal(0, 0.7, reference.shape))
    truth = judged(reference, exported, labels, 100)
    assert truth.estimated_drop.value == pytest.approx(truth.drop.value, rel=0.3)
    samples = [slice(start, start + 500) for start in range(0, 200_000, 500)]
    found = [judged(reference[s], exported[s], labels[s], 100) for s in samples]
    for witness in ("drop", "estimated_drop"):
        intervals, true = [getattr(f, witness) for f in found], getattr(truth, witness).value
        assert np.mean([each.low <= true <= each.high for each in intervals]) > 0.92


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(
    ("deviation", "loses", "photos", "verdict"),
    [(0.2, (0, 0.3), 200, "passed"), (0.78, (2.7, 3.5), 60, "failed")],
)
def test_few_photos_decide(deviation, loses, photos, verdict, labelled):
    reference, labels = answers(100_000, 0)
    exported = noisy(reference, deviation, 0)
    assert loses[0] < judged(reference, exported, labels, 100).drop.value < loses[1]
    samples = (slice(start, start + photos) for start in range(0, 100 * photos, photos))
    found = [judged(reference[s], exported[s], labels[s] if labelled else None, 1) for s in samples]
    assert sum(each.verdict == verdict for each in found) >= 93


def test_photos_that_were_trained_on_still_show_the_noise():
    reference, labels = answers(5000, 0)
    sure = reference.max(1) > 0.97
    reference, labels = reference[sure][:500], reference[sure][:500].argmax(1)
    exported = noisy(reference, 1.1, 0)
    assert judged(reference, exported, labels, 1, familiar=True).verdict == "failed"
    assert likely_drop(reference, noisy(reference, 0.2, 0)) < 0.2


@pytest.mark.parametrize("labelled", [True, False])
def test_a_collapsed_class_fails_though_the_average_holds(labelled):
    labels = np.arange(2000) % 400
    reference = np.float32(np.eye(400)[labels] * 0.9 + 0.1 / 400)
    exported = np.where(labels[:, None] == 7, np.roll(reference, 1, 1), reference)
    judgement = judged(reference, exported, labels if labelled else None, 1)
    assert (judgement.verdict, judgement.collapsed) == ("failed", [7])
    assert judgement.estimated_drop.value < 1


def test_a_file_that_turns_away_other_photos_fails():
    which, labels = answers(400, 0)
    known = np.random.default_rng(0).uniform(0.6, 1, (400, 1)).astype(np.float32)
    assert judged(which * known, which * known, labels, 1, ending="open").verdict == "passed"
    assert judged(which * known, which * known**4, labels, 1, ending="open").verdict == "failed"


def test_a_file_that_loses_second_labels_fails():
    scores = np.full((300, 5), 0.02, np.float32)
    scores[:, 0], scores[np.arange(300), 1 + np.arange(300) % 4] = 0.99, 0.9
    lacking = np.where((np.arange(300)[:, None] < 30) & (scores < 0.95), 0.02, scores)
    assert judged(scores, scores, None, 1, ending="sigmoid").verdict == "passed"
    assert judged(scores, lacking, None, 1, ending="sigmoid").verdict == "failed"


@given(seeds)
def test_metrics_match_scikit_learn(seed):
    probabilities, labels = answers(25, seed, sharpness=1)
    best = probabilities.argmax(1)
    assert macro_f1(best, labels, 10) == pytest.approx(f1_score(labels, best, average="macro"))
    expected = top_k_accuracy_score(labels, probabilities, k=5, labels=range(10))
    assert in_top(probabilities, labels, 5).mean() == pytest.approx(expected)
