"""Metrics of the ROC curve, for many weightings of rows that are sorted once."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, check_scalar

from skood._evaluation.predictions import Predictions
from skood._inputs.labelling import check_indexes, in_class_order

# Of these, and so of booleans, the second is the positive class.
USUAL_LABELS = ([0, 1], [-1, 1])


class Ranking:
    """Rows from the highest score to the lowest. Rows with equal scores share a threshold.

    Each method takes weights of shape (n_weightings, n_rows), and returns a value for each
    weighting. That is NaN where one of the two classes has no weight.
    """

    def __init__(
        self, is_positive: np.ndarray, scores: np.ndarray, among: np.ndarray | None = None
    ) -> None:
        rows = np.arange(len(scores)) if among is None else np.flatnonzero(among)
        order = rows[np.argsort(scores[rows], kind="stable")[::-1]]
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


def sensitivity_at_specificity(
    y_true: Any,
    y_score: Any,
    *,
    specificity: float = 0.9,
    pos_label: Any = None,
    sample_weight: Any = None,
) -> float:
    """Return the highest sensitivity of any threshold that reaches `specificity`.

    Sensitivity is the share of positive rows that score at or above the threshold. Specificity is
    the share of negative rows that score below it. Nothing is interpolated, so the result is that
    of a threshold which you could use.

    As the `metric` of a report, a scorer or ``compare``, pass this function, its name, or
    ``functools.partial(sensitivity_at_specificity, specificity=0.95)``. Each group then gets a
    threshold of its own.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels, of two classes.
    y_score : array-like of shape (n_samples,) or (n_samples, 2)
        The probability or score of the positive class, or both columns of ``predict_proba``.
    specificity : float, default=0.9
        The lowest specificity allowed, from 0 to 1.
    pos_label : label, default=None
        The positive class. It may be left out if the labels are 0 and 1, -1 and 1, or booleans.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    float
        The sensitivity, from 0 to 1.

    Warns
    -----
    UserWarning
        If `y_score` holds predicted labels, which leave no threshold to choose.

    See Also
    --------
    group_report : This metric for each site, with intervals.

    Examples
    --------
    >>> from skood.metrics import sensitivity_at_specificity
    >>> y_true = [0, 0, 0, 0, 1, 1, 1, 1]
    >>> y_score = [0.1, 0.2, 0.4, 0.7, 0.3, 0.5, 0.6, 0.9]
    >>> sensitivity_at_specificity(y_true, y_score, specificity=0.75)
    0.75
    >>> sensitivity_at_specificity(y_true, y_score, specificity=1)
    0.25
    """
    check_specificity(specificity)
    check_indexes(y_true=y_true, y_score=y_score, sample_weight=sample_weight)
    classes = np.unique(Predictions.labels(y_true))
    column = positive_of(classes, pos_label)
    y_score = in_class_order(y_score, classes, "y_score", column)
    data = Predictions.check(y_true, y_score, sample_weight).as_scores("sensitivity_at_specificity")
    if data.y_pred.shape[1:] not in [(), (2,)]:
        raise ValueError(
            f"y_score has shape {data.y_pred.shape}, but there are two classes. Pass the positive "
            "class's column."
        )
    scores = data.y_pred if data.y_pred.ndim == 1 else data.y_pred[:, column]
    assert_all_finite(scores, input_name="y_score")
    ranking = Ranking(data.y_true == classes[column], scores)
    (sensitivity,) = ranking.sensitivity(data.row_weights[None], specificity)
    if np.isnan(sensitivity):
        raise ValueError("sample_weight is 0 on all the rows of one class, and both are needed.")
    return float(sensitivity)


def check_specificity(specificity: Any) -> None:
    check_scalar(specificity, "specificity", Real)
    if not 0 <= specificity <= 1:
        raise ValueError(f"specificity must be from 0 to 1, such as 0.9; got {specificity!r}.")


def positive_of(classes: np.ndarray, pos_label: Any) -> int:
    """Return which class is positive. Sorted order cannot tell, as in "ill" and "well"."""
    labels = classes.tolist()
    if len(labels) != 2:
        raise ValueError(
            f"sensitivity_at_specificity needs two classes, but there are {len(labels)}: "
            f"{labels[:10]}. For one class against the rest, pass y == that class."
        )
    if pos_label is None and labels in USUAL_LABELS:
        return 1
    if pos_label not in labels:
        raise ValueError(
            f"pos_label must say which of {labels} is the positive class; got {pos_label!r}. As a "
            "metric, pass functools.partial(sensitivity_at_specificity, pos_label=...)."
        )
    return labels.index(pos_label)


def _running_totals(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    totals = np.zeros((len(weights), len(rows) + 1), dtype=weights.dtype)
    np.cumsum(weights.take(rows, 1), axis=1, out=totals[:, 1:])
    return totals


def _or_nan(totals: np.ndarray) -> np.ndarray:
    return np.where(totals > 0, totals, np.nan)
