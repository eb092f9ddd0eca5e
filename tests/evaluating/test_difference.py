import numpy as np
import pytest
from scipy.stats import binomtest

from benchmarks.compare import NAMES, verdicts
from mobileflower.evaluating.comparison import class_changes, judge, label_changes
from mobileflower.evaluating.difference import difference
from mobileflower.gate.statistics import Interval

NO_CHANGE = Interval(0, 0, 0)


@pytest.mark.parametrize(("photos", "copies"), [(30, 1), (200, 1), (200, 4), (2000, 1)])
def test_equal_models_are_called_different_at_most_once_in_twenty(photos, copies):
    assert verdicts(photos, copies=copies, trials=400).count("no clear difference") >= 0.95 * 400


def test_a_real_loss_is_found():
    assert verdicts(1000, loss=5, trials=100).count("worse") >= 85


@pytest.mark.parametrize(("gained", "lost"), [(0, 5), (6, 0), (12, 4), (30, 50), (7, 7)])
def test_the_interval_excludes_zero_only_if_the_exact_test_agrees(gained, lost):
    old = np.array([False] * gained + [True] * lost + [True] * 100)
    new = np.array([True] * gained + [False] * lost + [True] * 100)
    found = difference(old, new, np.arange(len(old)))
    assert found.chance == pytest.approx(binomtest(gained, gained + lost).pvalue)
    assert found.points.value == pytest.approx(100 * (gained - lost) / len(old))
    assert (found.points.low > 0 or found.points.high < 0) == (found.chance <= 0.04)


def test_a_collapsed_class_or_many_more_photos_turned_away_is_worse():
    labels = np.repeat(range(5), 20)
    old, new = labels != 1, labels != 0
    classes = class_changes(old, new, labels, np.arange(100), NAMES)
    assert [(c.label, c.beyond_noise) for c in classes[:2]] == [("a", True), ("c", False)]
    verdict, summary = judge(difference(old, new, np.arange(100)).points, classes, NO_CHANGE)
    assert (verdict, "a falls from 100% to 0%" in summary) == ("worse", True)
    assert judge(NO_CHANGE, [], Interval(30, 20, 40))[0] == "worse"
    assert judge(NO_CHANGE, [], Interval(5, 3, 7))[0] == "no clear difference"


def test_label_changes():
    found = label_changes(("ash", "daisy", "rose"), ("Daisies", "elm", "rose"))
    assert (found.added, found.removed) == (["elm"], ["ash"])
    assert (found.respelt, found.moved) == ({"daisy": "Daisies"}, ["Daisies"])
