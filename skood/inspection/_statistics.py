"""The figures of an audit: accuracies with intervals, and what a column of metadata explains."""

from datetime import date, timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import t as student

from skood._inputs.containers import is_missing

_BINS = 10
# With fewer rows to a value, a column is an identifier, which may well have one label throughout.
_MIN_ROWS_A_LEVEL = 20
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
        float(student.isf(risk / 2, n_independent - 1) * np.sqrt(variance)),
    )
    lowest, highest = float(factors[factors < 0].sum()), float(factors[factors > 0].sum())
    return Estimate(value, max(value - margin, lowest), min(value + margin, highest))


class Column(NamedTuple):
    """A code for each row's value, where missing is 0, and the values as numbers if they are."""

    levels: np.ndarray
    numbers: np.ndarray | None


def read_column(values: list[Any]) -> Column:
    """Many-valued numbers and dates are cut into tenths."""
    known = np.array([not is_missing(value) for value in values])
    kept = [value for value, is_known in zip(values, known, strict=True) if is_known]
    codes = np.zeros(len(values), dtype=np.int64)
    places: dict[str, int] = {}
    codes[known] = [places.setdefault(repr(value), len(places) + 1) for value in kept]
    if kept and all(isinstance(value, date | timedelta) for value in kept):
        # The half keeps them from passing for ids.
        kept = [(value - kept[0]).total_seconds() + 0.5 for value in kept]
    if len(places) <= _BINS or not all(isinstance(value, Real) for value in kept):
        return Column(codes, None)
    numbers = np.full(len(values), np.nan)
    numbers[known] = kept
    # Whole numbers that recur may be ids, such as hospitals', whose order means nothing.
    if (numbers[known] % 1).any() or len(kept) < _MIN_ROWS_A_LEVEL * len(places):
        edges = np.quantile(kept, np.arange(1, _BINS) / _BINS, method="lower")
        codes[known] = 1 + edges.searchsorted(kept)
    return Column(codes, numbers)


def share_explained(scores: np.ndarray, levels: np.ndarray, y: np.ndarray) -> float:
    """Return the share of the variance of `scores`, within each class, that `levels` explain.

    It is adjusted for the number of levels, so that an identifier explains nothing.
    """
    within_cells = _mean_square(scores, levels * (y.max() + 1) + y)
    within_classes = _mean_square(scores, y)
    return (
        max(0.0, 1 - within_cells / within_classes) if within_classes > within_cells >= 0 else 0.0
    )


def sets_a_class_apart(column: Column, y: np.ndarray) -> bool:
    """Tell whether the column gives next to every row of some class, and next to no other row."""
    levels = np.unique(column.levels, return_inverse=True)[1]
    is_identifier = len(y) < _MIN_ROWS_A_LEVEL * (levels.max() + 1)
    for inside in np.eye(y.max() + 1, dtype=bool)[y].T:
        guesses = []
        if not is_identifier:
            own, others = (np.bincount(levels, rows) / rows.sum() for rows in (inside, ~inside))
            guesses.append((own > others)[levels])
        if column.numbers is not None and np.isfinite(values := column.numbers[inside]).any():
            guesses += [column.numbers >= np.nanmin(values), column.numbers <= np.nanmax(values)]
        if any(min(g[inside].mean(), 1 - g[~inside].mean()) >= _COINCIDES for g in guesses):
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
