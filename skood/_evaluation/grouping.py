"""The rules for which rows form a group, and which groups get a score."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import check_scalar

from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood._evaluation.scores import Score
from skood._inputs.containers import as_container
from skood._inputs.groups import as_columns, encode_groups
from skood._utils.messages import warn_caller


@dataclass(frozen=True)
class Grouping:
    by_class: bool
    overlapping: bool | None
    min_group_size: int

    @classmethod
    def check(
        cls,
        metric: Metric,
        by_class: bool | Literal["auto"],
        overlapping: bool | None,
        min_group_size: int,
    ) -> "Grouping":
        if by_class not in (True, False, "auto"):
            raise ValueError(f"by_class must be True, False or 'auto'; got {by_class!r}.")
        if overlapping not in (True, False, None):
            raise ValueError(f"overlapping must be True, False or None; got {overlapping!r}.")
        check_scalar(min_group_size, "min_group_size", Integral, min_val=1)
        if by_class == "auto":
            by_class = metric.is_row_mean and not (metric.of_quantities or metric.has_own_name)
        if by_class and metric.compares_classes:
            raise ValueError(
                f"{metric.name} compares classes, so it cannot score one class at a time. "
                "Pass by_class=False."
            )
        return cls(by_class, overlapping, min_group_size)

    def split(self, data: Predictions, groups: Any) -> dict[Any, Predictions]:
        return {label: data[rows] for label, rows in self.rows(data, groups).items()}

    def rows(self, data: Predictions, groups: Any) -> dict[Any, np.ndarray]:
        """Return the positions of each group that has any, by label."""
        if groups is None:
            raise ValueError("groups is None. Pass the group of each row, such as its site.")
        parts = {}
        for label, rows in self._members(groups, len(data)).items():
            if data.weights is not None:
                rows = rows[data.weights[rows] > 0]
            if self.by_class:
                for y, within in _rows_by_label(data.y_true[rows]).items():
                    parts[label, y] = rows[within]
            elif rows.size:
                parts[label] = rows
        if not parts:
            raise ValueError("Every group is empty: no row with a weight belongs to any of them.")
        return parts

    def score_where_defined(
        self, metric: Metric, parts: dict[Any, Predictions]
    ) -> dict[Any, Score]:
        large = self._large(parts)
        defined = {label: part for label, part in large.items() if metric.can_score(part.y_true)}
        values = metric.of_each(list(defined.values()))
        return {
            label: Score(metric, part, value)
            for (label, part), value in zip(defined.items(), values, strict=True)
            if not math.isnan(value)
        }

    def score(self, metric: Metric, parts: dict[Any, Predictions]) -> dict[Any, Score]:
        """Return the score of each group that can have one. There is at least one."""
        scores, large = self.score_where_defined(metric, parts), self._large(parts)
        if len(scores) < len(large):
            undefined = [label for label in large if label not in scores]
            names = ", ".join(map(repr, undefined[:5])) + (", ..." if undefined[5:] else "")
            problem = (
                f"{metric.name} is undefined in {len(undefined)} of {len(large)} groups "
                f"({names}): each holds one class, or the metric returned NaN, as a ppv does if no "
                "row is predicted positive."
            )
            fix = "Merge groups, or use a metric that is defined on one class, such as accuracy."
            if not scores:
                raise ValueError(f"{problem} {fix}")
            warn_caller(f"{problem} They are left out. {fix}", UndefinedMetricWarning)
        return scores

    def count_positives(
        self, positive: Any, parts: dict[Any, Predictions]
    ) -> dict[Any, int] | None:
        """Return each group's number of positive rows, where its size does not say so already."""
        if self.by_class or positive is None:
            return None
        return {label: int(np.sum(part.y_true == positive)) for label, part in parts.items()}

    def _large(self, parts: dict[Any, Predictions]) -> dict[Any, Predictions]:
        large = {label: part for label, part in parts.items() if len(part) >= self.min_group_size}
        if not large:
            raise ValueError(
                f"No group has min_group_size={self.min_group_size} rows; the largest has "
                f"{max(map(len, parts.values()))}. Lower it, or merge groups."
            )
        return large

    def _members(self, groups: Any, n_rows: int) -> dict[Any, np.ndarray]:
        if self.overlapping is not False:
            groups = as_container(groups, "groups")
            columns = as_columns(groups, n_rows=n_rows, name="groups")
            if self.overlapping:
                return _rows_by_column(columns, getattr(groups, "columns", range(len(columns))))
            if len(columns) > 1 and all(map(_is_binary, columns)):
                raise ValueError(
                    f"groups has {len(columns)} columns of 0/1 or booleans, which can be read in "
                    "two ways. Pass overlapping=True if each column marks the members of one "
                    "group, or overlapping=False if each combination of values is a group."
                )
        return _rows_by_code(*encode_groups(groups, n_rows=n_rows))


def positive_class(metrics: list[Metric], classes: np.ndarray) -> Any:
    """Return the class to count as positive: the second of two, unless the metrics say not."""
    if len(classes) != 2 or any(each.of_quantities for each in metrics):
        return None
    named = {each.positive_of(classes) for each in metrics if each.has_positive_class}
    return named.pop() if len(named) == 1 else classes.tolist()[1]


def _is_binary(column: np.ndarray) -> bool:
    return bool(np.all((column == 0) | (column == 1)))


def _rows_by_column(columns: list[np.ndarray], names: Any) -> dict[Any, np.ndarray]:
    names = list(names)
    if len(set(names)) < len(names):
        raise ValueError(f"The columns of groups name the groups, so they must differ: {names}.")
    for name, column in zip(names, columns, strict=True):
        if not _is_binary(column):
            raise ValueError(
                "With overlapping=True, groups must be a membership matrix of 0/1 or booleans, "
                f"but column {name!r} holds other values. For labels, pass overlapping=False."
            )
    return {name: np.flatnonzero(column) for name, column in zip(names, columns, strict=True)}


def _rows_by_label(values: np.ndarray) -> dict[Any, np.ndarray]:
    labels, codes = np.unique(values, return_inverse=True)
    return _rows_by_code(codes, labels.tolist())


def _rows_by_code(codes: np.ndarray, labels: list) -> dict[Any, np.ndarray]:
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
    return dict(zip(labels, rows[:-1], strict=True))
