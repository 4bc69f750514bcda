"""Sensitivity at a fixed specificity."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, check_scalar

from skood._inputs.labelling import check_indexes, in_class_order
from skood.metrics._predictions import Predictions
from skood.metrics._ranking import Ranking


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
    classes = np.unique(Predictions.check(y_true, y_true, None).y_true)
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
    if pos_label is None and labels in ([0, 1], [-1, 1]):
        return 1
    if pos_label not in labels:
        raise ValueError(
            f"pos_label must say which of {labels} is the positive class; got {pos_label!r}. As a "
            "metric, pass functools.partial(sensitivity_at_specificity, pos_label=...)."
        )
    return labels.index(pos_label)
