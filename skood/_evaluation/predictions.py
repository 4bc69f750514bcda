"""Labels, predictions and weights, checked once and then sliced by group.

A cluster is a set of rows that are not independent, such as one patient's or the copies of a row.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from skood._inputs.cells import respelled
from skood._inputs.containers import as_container
from skood._inputs.data import sklearn_takes
from skood._inputs.groups import as_columns, as_weights, encode_groups
from skood._utils.messages import warn_caller


@dataclass(frozen=True)
class Predictions:
    y_true: np.ndarray
    y_pred: np.ndarray  # labels, or scores with one column or one for each class
    weights: np.ndarray | None
    clusters: np.ndarray | None = None

    @classmethod
    def check(cls, y_true: Any, y_pred: Any, sample_weight: Any) -> Self:
        n_rows = len(y_true := as_container(y_true, "y_true"))
        if n_rows == 0:
            raise ValueError("y_true is empty, so there is nothing to score.")
        y_true = _as_array(y_true, n_rows, "y_true")
        if y_true.ndim != 1:
            raise ValueError(
                f"y_true must hold one class label for each row; got {y_true.shape[1]} columns."
            )
        weights = (
            None if sample_weight is None else as_weights(sample_weight, n_rows, "sample_weight")
        )
        y_pred = respelled(_as_array(y_pred, n_rows, "y_pred"), like=y_true)
        if not sklearn_takes(y_true):
            if y_pred.dtype != object:
                raise ValueError(
                    f"y_true holds labels such as {y_true[0]!r}, which can be compared only with "
                    "predicted labels. To score probabilities, pass "
                    "numpy.searchsorted(model.classes_, y_true)."
                )
            y_true, y_pred = y_true.astype(str), y_pred.astype(str)
        return cls(y_true, y_pred, weights)

    @classmethod
    def labels(cls, y_true: Any) -> np.ndarray:
        return cls.check(y_true, y_true, None).y_true

    def __len__(self) -> int:
        return len(self.y_true)

    def __getitem__(self, rows: np.ndarray) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        clusters = None if self.clusters is None else self.clusters[rows]
        return type(self)(self.y_true[rows], self.y_pred[rows], weights, clusters)

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def cluster_codes(self) -> np.ndarray:
        """Without split groups, each row is a cluster."""
        return np.arange(len(self)) if self.clusters is None else self.clusters

    def clustered_by(self, split_groups: Any) -> Self:
        if split_groups is None:
            return self
        codes = encode_groups(split_groups, n_rows=len(self), name="split_groups")[0]
        return replace(self, clusters=codes)

    def renumbered(self) -> Self:
        """Number the clusters among these rows from 0."""
        if self.clusters is None:
            return self
        return replace(self, clusters=np.unique(self.clusters, return_inverse=True)[1])

    def check_labels_compare(self) -> None:
        """Some versions of scikit-learn would count every row as wrong, in silence."""
        for one, other in (self.y_true, self.y_pred), (self.y_pred, self.y_true):
            if one.dtype.kind == "U" and other.dtype.kind in "biuf" and not np.any(other % 1):
                raise ValueError(
                    "y_true and y_pred mix labels that are strings with labels that are numbers, "
                    f"such as {one.item(0)!r} and {other.item(0)!r}. Give both the same labels."
                )

    def as_scores(self, metric: str) -> Self:
        """Make floats of the predictions, for a metric that would misread predicted labels."""
        advice = "Pass the output of predict_proba or decision_function, not of predict."
        if self.y_pred.dtype.kind not in "biuf":
            raise ValueError(
                f"{metric} needs scores, but got values such as {self.y_pred.item(0)!r}. {advice}"
            )
        # A tree's probabilities may be all 0 and 1, but they are floats where its labels are not.
        has_type_of_labels = self.y_pred.dtype.kind != "f" or self.y_true.dtype.kind == "f"
        if self.y_pred.ndim == 1 and has_type_of_labels and np.isin(self.y_pred, self.y_true).all():
            warn_caller(f"{metric} needs scores, but these look like predicted labels. {advice}")
        return replace(self, y_pred=self.y_pred.astype(np.float64, copy=False))


def _as_array(values: Any, n_rows: int, name: str) -> np.ndarray:
    columns = as_columns(values, n_rows=n_rows, name=name)
    if len(columns) > 1:
        return np.column_stack(columns)
    if columns[0].dtype != object:
        return columns[0]
    # scikit-learn's metrics refuse boxed numbers, which is what a categorical holds.
    codes, labels = encode_groups(columns[0], n_rows=n_rows, name=name)
    return np.array(labels)[codes]
