"""The figures of an audit: accuracies with intervals, and what a column of metadata explains."""

from math import hypot
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv
from scipy.stats import t as student

from skood.inspection._metadata import MIN_ROWS_A_LEVEL, Column
from skood.metrics._intervals import effective_size

# Two accuracies are compared only if each is over this many rows.
MIN_ROWS = 5
# On many rows, a column that tells next to nothing still beats chance.
MARGIN_OVER_CHANCE = 0.02
# An interval that reaches this fall in accuracy cannot rule out heavy reliance.
LARGE_GAP = 0.4
_COINCIDES = 0.99


class Estimate(NamedTuple):
    """A value and its interval."""

    value: float
    low: float
    high: float


def contrast(
    right: np.ndarray,
    cell: np.ndarray,
    factors: np.ndarray,
    split_groups: np.ndarray | None,
    risk: float,
    inflation: float = 1,
) -> Estimate:
    """Estimate the sum over cells of `factors` times the accuracy. `risk` is 1 less the level."""
    counts = np.maximum(np.bincount(cell, minlength=len(factors)), 1)
    hits = np.bincount(cell, right, len(factors))
    # Two made-up rows keep a cell that is all right, or all wrong, from reading as certain.
    smoothed = (hits + 1) / (counts + 2)
    variance = np.sum(factors**2 * smoothed * (1 - smoothed) / counts)
    n_independent = len(right) if split_groups is None else split_groups.max() + 1
    if split_groups is not None:
        influence = (factors / counts)[cell] * (right - (hits / counts)[cell])
        variance = max(
            variance, n_independent * np.var(np.bincount(split_groups, influence), ddof=1)
        )
    value, margin = (
        float(factors @ (hits / counts)),
        float(student.isf(risk / 2, n_independent - 1) * np.sqrt(inflation * variance)),
    )
    lowest, highest = float(factors[factors < 0].sum()), float(factors[factors > 0].sum())
    return Estimate(value, max(value - margin, lowest), min(value + margin, highest))


def difference(
    right: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    split_groups: np.ndarray | None,
    risk: float,
) -> Estimate:
    """Estimate the accuracy on the rows at `first`, less that on those at `second`.

    With many columns, `risk` is too small to trust a normal approximation on a few rows. So this
    joins the two exact intervals, as Newcombe joins Wilson's.
    """
    a, b = (_exact(right, rows, split_groups, risk) for rows in (first, second))
    value = a.value - b.value
    below, above = (
        hypot(a.value - a.low, b.high - b.value),
        hypot(a.high - a.value, b.value - b.low),
    )
    return Estimate(value, value - below, value + above)


def _exact(
    right: np.ndarray, rows: np.ndarray, split_groups: np.ndarray | None, risk: float
) -> Estimate:
    """Return Clopper and Pearson's interval, at the effective number of rows."""
    share, n = float(right[rows].mean()), float(len(rows))
    if split_groups is not None:
        n = effective_size(right[rows], np.ones(len(rows)), split_groups[rows], 1 - risk)
    hits, misses = share * n, (1 - share) * n
    low = float(betaincinv(hits, misses + 1, risk / 2)) if hits else 0.0
    high = 1 - float(betaincinv(misses, hits + 1, risk / 2)) if misses else 1.0
    return Estimate(share, low, high)


def share_explained(scores: np.ndarray, levels: np.ndarray, y: np.ndarray) -> float:
    """Return the share of the variance of `scores`, within each class, that `levels` explain.

    It is adjusted for the number of levels, so that an identifier explains nothing.
    """
    within_cells = _mean_square(scores, levels * (y.max() + 1) + y)
    within_classes = _mean_square(scores, y)
    return (
        max(0.0, 1 - within_cells / within_classes) if within_classes > within_cells >= 0 else 0.0
    )


def sets_a_class_apart(column: Column, levels: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether the column gives next to every row of some class, and next to no other row."""
    levels = np.unique(levels, return_inverse=True)[1]
    is_identifier = len(y) < MIN_ROWS_A_LEVEL * (levels.max() + 1)
    for inside in np.eye(y.max() + 1, dtype=bool)[y].T:
        guesses = []
        if not is_identifier:
            own, others = (np.bincount(levels, rows) / rows.sum() for rows in (inside, ~inside))
            guesses.append((own > others)[levels])
        if column.numbers is not None and np.isfinite(values := column.numbers[inside]).any():
            guesses += [column.numbers >= np.nanmin(values), column.numbers <= np.nanmax(values)]
        for guess in guesses:
            # A tiny class may lie within a hundredth of the rows by luck.
            is_exact = min(guess[inside].mean(), 1 - guess[~inside].mean()) >= _COINCIDES
            if is_exact and inside[guess].sum() >= max(MIN_ROWS, guess.sum() / 2):
                return True
    return False


def _mean_square(scores: np.ndarray, cell: np.ndarray) -> float:
    """Return the variance within cells, or infinity where too few rows share one to tell."""
    cell = np.unique(cell, return_inverse=True)[1]
    counts = np.bincount(cell)
    if len(counts) > len(cell) / 2:
        return np.inf
    means = np.stack([np.bincount(cell, column) / counts for column in scores.T], axis=1)
    return float(np.square(scores - means[cell]).sum() / (len(cell) - len(counts)))
