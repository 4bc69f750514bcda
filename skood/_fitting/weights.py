"""Arithmetic on row weights that several methods share."""

import numpy as np

from skood._inputs.data import Data


def effective_sample_size(weights: np.ndarray) -> float:
    """Return the number of equally weighted rows that would be as informative (Kish's formula)."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def class_corrections(factors: np.ndarray, data: Data) -> np.ndarray:
    """Return, for each row, what gives its class the share back that `factors` changed."""
    before = data.class_totals(data.weight)
    after = data.class_totals(data.weight * factors)
    return np.divide(before, after, out=np.ones_like(before), where=after > 0)[data.y]


def even_groups(group: np.ndarray, data: Data) -> np.ndarray:
    """Return factors that bring the mean weight of each group's active rows to 1."""
    totals = np.bincount(group, data.weight)
    return (np.bincount(group, data.weight > 0) / np.where(totals > 0, totals, 1))[group]


def equal_shares(group: np.ndarray, data: Data) -> np.ndarray:
    """Return factors that give each group the same total weight."""
    totals = np.bincount(group, data.weight)
    return 1 / np.where(totals > 0, totals, 1)[group]


def truncate(factors: np.ndarray, data: Data, limit: float | str = "auto") -> np.ndarray:
    """Cap importance weights whose mean is about 1, and keep the classes' shares.

    The automatic cap, the square root of the number of rows, is that of truncated importance
    sampling: no row can dominate, and the bias vanishes as the data grows.
    """
    if limit == "auto":
        limit = max(10, np.sqrt(len(data.active)))
    factors = np.minimum(factors, float(limit))
    return factors * class_corrections(factors, data)
