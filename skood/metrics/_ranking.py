"""Metrics of the ROC curve, for many weightings of rows that are sorted once."""

import numpy as np


class Ranking:
    """Rows from the highest score to the lowest. Rows with equal scores share a threshold.

    Each method takes weights of shape (n_weightings, n_rows), and returns a value for each
    weighting. That is NaN where one of the two classes has no weight.
    """

    def __init__(self, is_positive: np.ndarray, scores: np.ndarray) -> None:
        order = np.argsort(scores, kind="stable")[::-1]
        ranked, is_positive = scores[order], is_positive[order]
        self.positives, self.negatives = order[is_positive], order[~is_positive]
        # These metrics change only at a positive row, so the curve is read at those alone.
        place = np.cumsum(np.r_[False, ranked[1:] != ranked[:-1]])
        of_positives, of_negatives = place[is_positive], place[~is_positive]
        self.negatives_above = of_negatives.searchsorted(of_positives, "left")
        self.negatives_reached = of_negatives.searchsorted(of_positives, "right")
        self.positives_reached = of_positives.searchsorted(of_positives, "right")

    def area(self, weights: np.ndarray) -> np.ndarray:
        false = _running_totals(weights, self.negatives)
        above = false.take(self.negatives_above, 1) + false.take(self.negatives_reached, 1)
        return 1 - self._mean(above, weights, false) / 2 / _or_nan(false[:, -1])

    def sensitivity(self, weights: np.ndarray, specificity: float) -> np.ndarray:
        false = _running_totals(weights, self.negatives)
        # 1 - 0.9 is a little under 0.1, which would forbid one false positive in ten.
        allowed = (1 - specificity + 1e-12) * false[:, -1:]
        return self._mean(false.take(self.negatives_reached, 1) <= allowed, weights, false)

    def average_precision(self, weights: np.ndarray) -> np.ndarray:
        false = _running_totals(weights, self.negatives)
        true = _running_totals(weights, self.positives).take(self.positives_reached, 1)
        called = true + false.take(self.negatives_reached, 1)
        return self._mean(true / np.where(called > 0, called, 1), weights, false)

    def _mean(self, values: np.ndarray, weights: np.ndarray, false: np.ndarray) -> np.ndarray:
        """Average over the positive rows."""
        weights = weights.take(self.positives, 1)
        totals = weights.sum(axis=1) * (false[:, -1] > 0)
        return (values * weights).sum(axis=1) / _or_nan(totals)


def _running_totals(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(weights), len(rows) + 1), dtype=weights.dtype)
    np.cumsum(weights.take(rows, 1), axis=1, out=totals[:, 1:])
    return totals


def _or_nan(totals: np.ndarray) -> np.ndarray:
    return np.where(totals > 0, totals, np.nan)
