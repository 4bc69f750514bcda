"""What is known of every row when the out-of-fold predictions are scored."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from skood._inputs.groups import encode_groups
from skood._utils.sklearn_private import take_rows
from skood.metrics._grouping import Grouping
from skood.metrics._metric import Metric
from skood.metrics._predictions import Predictions
from skood.metrics._report import count_positives
from skood.model_selection._group_table import Group
from skood.model_selection._pooling import Pooled


@dataclass(frozen=True)
class Truth:
    y: np.ndarray
    groups: Any  # each row's label, or a membership matrix
    codes: np.ndarray  # of each row's group, or of its combination of overlapping groups
    clusters: np.ndarray  # of each row's split group, or else its own number

    @classmethod
    def check(cls, y: np.ndarray, groups: Any, split_groups: Any, overlapping: bool) -> Self:
        if groups is None:
            raise ValueError("groups is None. Pass the group of each row, such as its site.")
        codes, labels = encode_groups(groups, n_rows=len(y))
        if not overlapping:
            groups = np.fromiter(labels, dtype=object, count=len(labels))[codes]
        clusters = Predictions(y, y, None).clustered_by(split_groups).cluster_codes
        return cls(y, groups, codes, clusters)

    @property
    def n_clusters(self) -> int:
        return int(self.clusters.max()) + 1

    def check_scorable(self, metric: Metric, grouping: Grouping) -> None:
        """Refuse now what would fail only after every fit."""
        parts = grouping.split(Predictions(self.y, self.y, None), self.groups)
        if not any(metric.can_score(part.y_true) for part in parts.values()):
            raise ValueError(
                f"{metric.name} compares classes, but each group holds only one. Leave the class "
                "out of groups, or use a metric that is defined on one class, such as accuracy."
            )
        if metric.is_known or not metric.takes_labels:
            _try_out(metric, np.unique(self.y))

    def pool(
        self, rows: np.ndarray, y_pred: np.ndarray, metric: Metric, grouping: Grouping
    ) -> Pooled:
        data = Predictions.check(self.y[rows], y_pred, None)
        data = Predictions(data.y_true, data.y_pred, None, self.clusters[rows])
        metric, data = metric.bind(data, np.unique(self.y))
        return Pooled.of(data, take_rows(self.groups, rows), metric, grouping)

    def describe(self, rows: np.ndarray, positive: Any, grouping: Grouping) -> dict[Any, Group]:
        """Return the size of each group among `rows`, by its label."""
        data = Predictions(self.y[rows], self.y[rows], None)
        parts = grouping.split(data, take_rows(self.groups, rows))
        positives = count_positives(positive, parts, grouping.by_class) or {}
        described = {}
        for key, part in parts.items():
            group, label = key if grouping.by_class else (key, None)
            described[key] = Group(group, label, len(part), positives.get(key))
        return described


def _try_out(metric: Metric, classes: np.ndarray) -> None:
    """Let the metric refuse these classes, as "f1" refuses strings and "roc_auc" more than two."""
    y_pred = classes if metric.takes_labels else np.eye(len(classes))
    metric, data = metric.bind(Predictions(classes, y_pred, None), classes)
    if metric.is_known:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            metric(data)
