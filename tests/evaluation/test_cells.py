"""The steady estimate of the worst group, against distributions whose answer is known."""

import numpy as np
import pytest
from scipy.stats import norm

from skood._evaluation.cells import Cells, best_threshold, margins_of


def draw(sizes, rng, effect=1.0):
    """`sizes` are by class and then by value. The value adds `effect` to the second logit."""
    y, value = np.divmod(np.repeat(np.arange(4), np.ravel(sizes)), 2)
    score = rng.normal(2 * y - 1 + effect * (value - 0.5))
    return np.c_[0 * score, score], y, Cells(y, value, np.ones(len(y)))


def test_with_many_rows_it_is_the_count_whatever_the_distribution():
    rng, y, value = np.random.default_rng(0), np.arange(80_000) % 2, np.arange(80_000) // 2 % 2
    margins = rng.exponential(1 + value) - 0.2
    worst = Cells(y, value, np.ones(80_000)).worst(margins)
    assert worst.ravel() == pytest.approx(np.exp(-0.2), abs=0.01)


def test_a_small_cell_is_estimated_better_than_by_counting():
    rng, truth, errors = np.random.default_rng(0), norm.cdf(0.5), []
    for _ in range(200):
        logits, y, cells = draw([[900, 100], [12, 200]], rng)
        margins = margins_of(logits, y)
        errors.append([cells.worst(margins)[1, 0] - truth, np.mean(margins[1000:1012] > 0) - truth])
    ours, counted = np.sqrt(np.square(errors).mean(axis=0))
    assert ours < 0.7 * counted


@pytest.mark.parametrize("effect", [0, 3])
def test_an_empty_cell_is_bad_only_if_the_other_class_shows_the_shortcut(effect):
    logits, y, cells = draw([[2000, 300], [0, 500]], np.random.default_rng(0), effect)
    worst = cells.worst(margins_of(logits, y))[1, 0]
    assert worst == pytest.approx(norm.cdf(1), abs=0.05) if effect == 0 else worst < 0.35


def test_one_tiny_site_among_many_does_not_decide():
    rng, site = np.random.default_rng(0), np.r_[np.arange(4000) // 500, [8, 8]]
    y, margins = np.arange(4002) % 2, np.r_[rng.normal(1, size=4000), -4, -4]
    assert Cells(y, site, np.ones(4002)).score(margins) == pytest.approx(norm.cdf(1), abs=0.04)


def test_the_threshold_lies_between_the_worst_cells():
    logits, y, cells = draw([[5000, 5000], [5000, 5000]], np.random.default_rng(0))
    assert np.diff(best_threshold(logits + np.array([0, 0.7]), y, [cells])) == pytest.approx(
        -0.7, abs=0.05
    )


def test_between_classes_that_are_far_apart_the_threshold_is_near_the_middle():
    y = np.arange(200) % 2
    logits = np.c_[0 * y, np.random.default_rng(0).normal(20 * y - 7, 0.1)]
    shifted = logits + best_threshold(logits, y, [Cells(y, 0 * y, np.ones(200))])
    assert margins_of(shifted, y).min() > 5


def test_a_margin_is_over_the_best_other_class():
    assert margins_of(np.array([[3.0, 1, 2], [3, 1, 2]]), np.array([0, 1])).tolist() == [1, -2]
