"""Arithmetic on row weights: that of `class_weight`, and what several methods share."""

from dataclasses import replace

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from skood._inputs.data import Data, read_weights

# With a whole class's share, one stray label would outweigh all the evidence in the other rows.
_ROWS_FOR_FULL_SHARE = 5


def effective_sample_size(weights: np.ndarray) -> float:
    """Return the number of equally weighted rows that would be as informative (Kish's formula)."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def design_effect(residuals: np.ndarray, split_groups: np.ndarray | None) -> float:
    """Return how many times larger a mean's variance is because a patient's rows are alike."""
    if split_groups is None or not residuals.any():
        return 1.0
    totals = [
        np.bincount(split_groups, column) for column in residuals.reshape(len(split_groups), -1).T
    ]
    return max(1.0, float(np.square(totals).sum() / np.square(residuals).sum()))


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


def with_class_weight(data: Data, class_weight: dict | str, training: Data) -> Data:
    """Multiply the rows' weights by their classes'. "balanced" goes by the shares in `data`.

    "auto" does so too, but gives less to a class that has few rows in `training`.
    """
    if isinstance(class_weight, dict):
        if unknown := [key for key in class_weight if key not in data.classes.tolist()]:
            raise ValueError(
                f"class_weight names {unknown}, but the classes are {data.classes.tolist()}."
            )
        factors = compute_class_weight(class_weight, classes=data.classes, y=data.classes)
        factors = read_weights(factors, data.n_classes, "class_weight")
    else:
        factors = (data.class_totals(data.weight) > 0) / (data.n_classes * data.prior)
    if class_weight == "auto":
        factors *= np.minimum(training.class_totals(training.weight > 0) / _ROWS_FOR_FULL_SHARE, 1)
    return replace(data, weight=data.weight * factors[data.y], class_factors=factors)
