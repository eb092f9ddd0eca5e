import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, top_k_accuracy_score

from mobileflower.gate.statistics import judge
from mobileflower.scoring.metrics import in_top, macro_f1

seeds = st.integers(0, 9999)


def answers(photos, seed, sharpness=5.0):
    """A calibrated model's probabilities, and labels drawn from them."""
    random = np.random.default_rng(seed)
    odds = np.exp(sharpness * random.normal(size=(photos, 10)))
    probabilities = odds / odds.sum(1, keepdims=True)
    labels = (probabilities.cumsum(1) < random.random((photos, 1))).sum(1)
    return probabilities.astype(np.float32), labels


def spoiled(probabilities, count):
    return np.concatenate([np.roll(probabilities[:count], 1, 1), probabilities[count:]])


@given(seeds, st.integers(1, 40), st.booleans())
def test_a_collapse_fails_however_few_the_photos(seed, photos, labelled):
    reference, labels = answers(photos, seed)
    judgement = judge(reference, spoiled(reference, photos), labels if labelled else None, 1)
    assert judgement.verdict == "failed"


@given(seeds, st.booleans())
def test_a_perfect_copy_needs_enough_photos_and_says_how_many(seed, labelled):
    def verdict_on(photos):
        reference, labels = answers(photos, seed)
        return judge(reference, reference, labels if labelled else None, 1)

    few = verdict_on(30)
    assert few.verdict == "inconclusive" and 200 < few.photos_needed <= 300
    assert verdict_on(few.photos_needed).verdict == "passed"
    assert verdict_on(few.photos_needed - 10).verdict == "inconclusive"


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize(("share", "verdict"), [(0.002, "passed"), (0.03, "failed")])
def test_a_large_set_tells_a_small_drop_from_a_real_one(share, verdict, labelled):
    reference, labels = answers(4000, 0)
    exported = spoiled(reference, int(4000 * share))
    assert judge(reference, exported, labels if labelled else None, 1).verdict == verdict


def test_changed_near_ties_count_for_little():
    reference = np.tile(np.float32([[0.501, 0.499], [0.99, 0.01], [0.99, 0.01]]), (200, 1))
    exported = reference.copy()
    exported[::3] = reference[::3, ::-1]
    assert judge(reference, exported, None, 1).verdict == "passed"


def test_a_limit_of_100_lets_anything_through():
    reference, labels = answers(3, 0)
    assert judge(reference, spoiled(reference, 3), labels, 100).verdict == "passed"


def test_intervals_cover_the_true_drop():
    reference, labels = answers(200_000, 0, sharpness=3)
    exported = reference * np.exp(np.random.default_rng(1).normal(0, 0.7, reference.shape))
    truth = judge(reference, exported, labels, 100)
    assert truth.estimated_drop.value == pytest.approx(truth.drop.value, abs=0.3)
    samples = [slice(start, start + 500) for start in range(0, 200_000, 500)]
    found = [judge(reference[s], exported[s], labels[s], 100) for s in samples]
    for witness in ("drop", "estimated_drop"):
        intervals, true = [getattr(f, witness) for f in found], getattr(truth, witness).value
        assert np.mean([each.low <= true <= each.high for each in intervals]) > 0.92


@given(seeds)
def test_metrics_match_scikit_learn(seed):
    probabilities, labels = answers(25, seed, sharpness=1)
    best = probabilities.argmax(1)
    assert macro_f1(best, labels, 10) == pytest.approx(f1_score(labels, best, average="macro"))
    expected = top_k_accuracy_score(labels, probabilities, k=5, labels=range(10))
    assert in_top(probabilities, labels, 5).mean() == pytest.approx(expected)
