"""Worst-group accuracy."""

from typing import Any

from skood._inputs.labelling import check_indexes
from skood.metrics._grouping import Grouping
from skood.metrics._metric import Metric
from skood.metrics._predictions import Predictions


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
    accuracy = Metric.resolve("accuracy")
    grouping = Grouping.check(accuracy, by_class, overlapping, min_group_size)
    parts = grouping.split(Predictions.check(y_true, y_pred, sample_weight), groups)
    return min(grouping.score(accuracy, parts).values())
