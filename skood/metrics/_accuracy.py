"""Accuracy in the worst group, and on the two labels of HANS."""

from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score

from skood._evaluation.grouping import Grouping
from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood._inputs.cells import respelled
from skood._inputs.groups import as_columns, as_weights
from skood._inputs.labelling import check_indexes

_LABELS = ("entailment", "non-entailment", "neutral", "contradiction")


def worst_group_accuracy(
    y_true: Any,
    y_pred: Any,
    *,
    groups: Any,
    by_class: bool = True,
    overlapping: bool | None = None,
    min_group_size: int = 1,
    sample_weight: Any = None,
) -> float:
    """Return the lowest accuracy of any group.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        The true and the predicted labels.
    groups : array-like of shape (n_samples,) or (n_samples, n_columns)
        The group of each row, such as its site or background.
    by_class : bool, default=True
        Score each class within each group apart. A shortcut fails on the rare class of a
        group, which the accuracy of the whole group hides.
    overlapping : bool, default=None
        How to read the columns of `groups`. If True, each column marks the members of one
        group. If False, each combination of values is a group. None is False, except that it
        refuses several columns that are all 0/1 or boolean, since those could be either.
    min_group_size : int, default=1
        Leave out the groups with fewer rows than this, counted after the split by class.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row within its group. Rows of weight 0 are dropped.

    Returns
    -------
    float
        The accuracy of the worst group. Empty groups do not count.

    See Also
    --------
    group_report : Every group's score and interval, for any metric.
    make_group_scorer : The same number as the `scoring` of a search.

    Examples
    --------
    >>> from skood.metrics import worst_group_accuracy
    >>> y_true = [0, 0, 0, 1, 1, 1, 0, 0]
    >>> y_pred = [0, 0, 0, 1, 1, 1, 1, 0]
    >>> background = ["land"] * 4 + ["water"] * 4
    >>> worst_group_accuracy(y_true, y_pred, groups=background)
    0.5
    >>> worst_group_accuracy(y_true, y_pred, groups=background, by_class=False)
    0.75
    """
    check_indexes(y_true=y_true, y_pred=y_pred, groups=groups, sample_weight=sample_weight)
    accuracy, data = Metric.resolve("accuracy").bind(
        Predictions.check(y_true, y_pred, sample_weight)
    )
    grouping = Grouping.check(accuracy, by_class, overlapping, min_group_size)
    return min(
        each.value for each in grouping.score(accuracy, grouping.split(data, groups)).values()
    )


def hans_accuracy(y_true: Any, y_pred: Any, *, sample_weight: Any = None) -> float:
    """Return the accuracy once neutral and contradiction are merged into non-entailment.

    The merge comes after the three-way prediction, as in HANS's own scoring. Adding the two
    classes' probabilities first would favour non-entailment.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_samples,)
        "entailment", "neutral", "contradiction" or "non-entailment" for each row.
    sample_weight : array-like of shape (n_samples,), default=None
        The rows' weights.

    Returns
    -------
    float
        The share of rows on which the two agree about entailment.

    See Also
    --------
    skood.datasets.fetch_hans : The data, with each row's heuristic.
    group_report : Takes this function as its `metric`.

    Examples
    --------
    >>> from skood.metrics import hans_accuracy
    >>> hans_accuracy(["non-entailment", "non-entailment"], ["neutral", "entailment"])
    0.5
    """
    check_indexes(y_true=y_true, y_pred=y_pred, sample_weight=sample_weight)
    if sample_weight is not None:
        sample_weight = as_weights(sample_weight, len(y_true), "sample_weight")
    truth, prediction = (
        _entails(y_true, len(y_true), "y_true"),
        _entails(y_pred, len(y_true), "y_pred"),
    )
    return float(accuracy_score(truth, prediction, sample_weight=sample_weight))


def _entails(y: Any, n_rows: int, name: str) -> np.ndarray:
    columns = as_columns(y, n_rows=n_rows, name=name)
    labels = respelled(columns[0], like=np.array(_LABELS)).tolist()
    if len(columns) > 1 or not set(labels) <= set(_LABELS):
        found = next((label for label in labels if label not in _LABELS), "several columns")
        raise ValueError(
            f"{name} must be one column of labels among {_LABELS}, but it holds {found!r}. Pass "
            "what predict returns, from a model that was fitted on those names."
        )
    return np.array(labels) == "entailment"
