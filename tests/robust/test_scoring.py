"""The held-out figures, and the rule that chooses between candidates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skood._evaluation.gains import Worst, gain
from skood._inputs.data import Data
from skood._robust.criteria import Criterion, by_flag, by_value, scorable
from skood._robust.scoring import HeldOut, is_clearly_ahead, plainest_unbeaten


def scores_of(is_right, y=None, seed=0, **known):
    n = len(is_right[0])
    y = np.arange(n) % 2 if y is None else y
    data = Data(None, y, np.arange(2), np.ones(n), **known)
    return HeldOut(list(np.where(is_right, y, 1 - y)), np.arange(n), data, seed)


def values(scores, groups):
    return [each.value for each in scores.score([Criterion(groups, scores.data.y)])]


def test_the_score_is_the_worst_class_in_the_worst_group_that_is_large_enough():
    site = np.r_[np.zeros(40, int), np.ones(40, int), [2, 2]]
    is_right = np.ones((2, 82), bool)
    is_right[0, 41:52:2] = is_right[1, 0:4:2] = is_right[:, 80:] = False
    scores = scores_of(is_right)
    groups = list(by_value(site, ["a", "b", "c"], scores.data))
    assert_allclose(values(scores, groups), [14 / 20, 18 / 20])


def test_the_interval_of_a_gain_covers_the_truth():
    rng, n_covered = np.random.default_rng(0), 0
    for seed in range(200):
        scores = scores_of(rng.random(200) < np.array([[0.6], [0.75]]), seed=seed)
        before, after = scores.accuracy()
        _, low, high = gain(after, before, 0.95)
        n_covered += low < 0.15 < high
    assert 0.9 <= n_covered / 200 <= 0.99


@pytest.mark.parametrize(("n_differing", "is_clear"), [(1, False), (6, True)])
def test_one_lucky_row_is_no_clear_win(n_differing, is_clear):
    scores = scores_of(np.arange(200) >= np.array([[20], [20 + n_differing]]))
    assert is_clearly_ahead(*scores.accuracy()) is is_clear


@pytest.mark.parametrize(("n_units", "is_clear"), [(3, True), (30, False)])
def test_the_choice_goes_by_patients_unless_they_are_as_few_as_sites(n_units, is_clear):
    unit = np.arange(600) * n_units // 600
    scores = scores_of([np.ones(600, bool), np.arange(600) >= 20], split_groups=unit)
    assert is_clearly_ahead(*scores.for_choice().accuracy()) is is_clear
    assert not is_clearly_ahead(*scores.accuracy())


def test_a_rare_class_that_is_spread_over_the_groups_still_counts():
    y = (np.arange(600) < 30).astype(int)
    scores = scores_of(np.array([y == 0, np.arange(600) % 5 > 0]), y)
    groups = list(by_value(np.arange(600) % 6, list("abcdef"), scores.data))
    assert_allclose(values(scores, groups), [0, 0.8])


def test_a_few_contradicting_rows_of_each_class_count_together():
    data = scores_of(np.ones((1, 200), bool)).data
    groups = list(by_flag(np.arange(200) < 8, "follows", "contradicts", data))
    kept, left_out = scorable(groups, np.arange(200), data)
    assert (kept[-1].positions.tolist(), left_out) == (list(range(8)), [])
    kept, left_out = scorable(groups, np.arange(4, 200), data)
    assert [group.name for group in left_out] == ["class 0, contradicts", "class 1, contradicts"]


@pytest.mark.parametrize(
    ("scores", "averages", "chosen"),
    [
        ([0.70, 0.71, 0.70], [0.8, 0.8, 0.8], 0),
        ([0.60, 0.70, 0.71], [0.9, 0.8, 0.8], 1),
        ([0.60, 0.70, 0.80], [0.9, 0.8, 0.7], 2),
        ([0.70, 0.70, 0.69], [0.8, 0.9, 1.0], 1),
    ],
    ids=["a tie", "a tie of the better two", "a clear winner", "a better average at no cost"],
)
def test_the_plainest_candidate_that_is_not_clearly_beaten_is_chosen(scores, averages, chosen):
    def noisy(value):
        return Worst(np.array([value]), np.tile(rng.normal(0, 0.02, 1000), (2, 1)), 1000, 1e-6)

    rng, ranks = np.random.default_rng(0), [(0,), (1,), (2,)]
    assert plainest_unbeaten([*map(noisy, scores)], [*map(noisy, averages)], ranks) == chosen
