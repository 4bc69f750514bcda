"""One output of a model, from which each metric takes what it scores: labels, or scores."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.utils import assert_all_finite, check_scalar

from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood._evaluation.ranking import USUAL_LABELS
from skood._inputs.containers import as_container
from skood._inputs.labelling import in_class_order
from skood._utils.messages import warn_caller


@dataclass(frozen=True)
class Output:
    """`positive` is the place in `classes` of the class that a single column of scores is for.

    If that is None, each metric decides. Only if `has_scores` are labels made from the scores.
    """

    data: Predictions
    classes: np.ndarray
    positive: int | None
    has_scores: bool
    threshold: float | None

    @classmethod
    def read(
        cls,
        metrics: list[Metric],
        y_true: Any,
        y_pred: Any,
        sample_weight: Any,
        *,
        pos_label: Any,
        threshold: float | None,
        is_shared: bool,
    ) -> Self:
        """If the output `is_shared` by a table's metrics, scores need no `threshold`."""
        y_pred = as_container(y_pred, "y_pred")
        data = Predictions.check(y_true, y_pred, sample_weight)
        classes = np.unique(data.y_true)
        if len(classes) != 2 and (pos_label is not None or threshold is not None):
            raise ValueError(
                f"pos_label and threshold need two classes, but y_true has {len(classes)}. For one "
                "class against the rest, pass y_true == that class, and its column of scores."
            )
        has_scores = threshold is not None or (is_shared and _are_scores(metrics, data, classes))
        positive, is_needed = None, has_scores or any(each.has_own_name for each in metrics)
        if len(classes) == 2 and (is_needed or pos_label is not None):
            positive = _positive(classes.tolist(), pos_label)
        if hasattr(y_pred, "columns") or hasattr(y_pred, "name"):
            column = positive
            if column is None:
                column = metrics[0].positive_column(classes) if len(classes) == 2 else 1
            y_pred = in_class_order(y_pred, classes, "y_pred", column)
            data = Predictions.check(y_true, y_pred, sample_weight)
        self = cls(data, classes, positive, has_scores, threshold)
        if not has_scores:
            return self
        self = replace(self, data=data.as_scores("This table" if is_shared else "threshold"))
        self._check_scores()
        for each in metrics:
            each.check_says_what_it_scores()
        return self._with_threshold(any(each.takes_classes for each in metrics))

    @property
    def positive_label(self) -> Any:
        return None if self.positive is None else self.classes.tolist()[self.positive]

    def scores(self, data: Predictions) -> np.ndarray:
        """Return the positive class's scores among some of the rows."""
        return data.y_pred if data.y_pred.ndim == 1 else data.y_pred[:, self.positive]

    @property
    def are_risks(self) -> bool:
        return bool(self.data.y_pred.min() >= 0 and self.data.y_pred.max() <= 1)

    def bind(self, metric: Metric) -> tuple[Metric, Predictions]:
        """A known metric gets labels of 0 and 1, since some cannot be told the positive class."""
        data, metric = self.data, metric.for_reports()
        are_labels = data.y_pred.ndim == 1 and np.isin(data.y_pred, self.classes).all()
        if self.has_scores and metric.takes_classes:
            data = replace(data, y_pred=self._labels())
        if self.positive is None:
            return metric.bind(data)
        classes, positive = self.classes, self.positive
        if metric.is_known:
            y_pred = data.y_pred
            if metric.takes_classes or (are_labels and not self.has_scores):
                y_pred = self._as_flags(y_pred)
            elif y_pred.ndim == 2:
                y_pred = self.scores(data)
            data = replace(data, y_true=self._as_flags(data.y_true).astype(int), y_pred=y_pred)
            told = {k: metric.kwargs.get(k) for k in ("pos_label", "labels")}
            told = {k: self._as_flags(v).tolist() for k, v in told.items() if v is not None}
            metric = replace(metric, kwargs=metric.kwargs | told)
            classes, positive = np.arange(2), 1
        is_one_column = data.y_pred.ndim == 1 and metric.takes_scores
        if is_one_column and metric.positive_column(classes) != positive:
            data = replace(data, y_pred=1 - data.y_pred if self.are_risks else -data.y_pred)
        return metric.bind(data)

    def _as_flags(self, labels: Any) -> np.ndarray:
        if not np.isin(labels := np.asarray(labels), self.classes).all():
            raise ValueError(
                f"Expected the labels {self.classes.tolist()}, but got "
                f"{np.unique(labels)[:3].tolist()}. With scores, pass a threshold."
            )
        return np.asarray(labels == self.positive_label, float if labels.dtype.kind == "f" else int)

    def _check_scores(self) -> None:
        y_true, y_pred = self.data.y_true, self.data.y_pred
        assert_all_finite(y_pred, input_name="y_pred")
        if y_pred.shape[1:] not in [(), self.classes.shape]:
            raise ValueError(
                f"y_pred has {y_pred.shape[1]} columns, but y_true has the classes "
                f"{self.classes.tolist()}. Pass a column of scores for each."
            )
        first, second, *_ = self.classes.tolist()
        if y_pred.ndim == 1 and self.positive == 0 and roc_auc_score(y_true, y_pred) > 0.5:
            warn_caller(
                f"y_pred is read as the score of {first!r}, but is higher for {second!r}. "
                f"scikit-learn's decision_function and predict_proba(X)[:, 1] are for {second!r}. "
                "Negate the first, or pass both columns of the second."
            )

    def _with_threshold(self, is_needed: bool) -> Self:
        if (threshold := self.threshold) is not None:
            assert_all_finite(check_scalar(threshold, "threshold", Real), input_name="threshold")
            if not is_needed:
                raise ValueError("threshold turns scores into labels, but no metric takes labels.")
            if self.are_risks and not 0 <= threshold <= 1:
                raise ValueError(f"y_pred is from 0 to 1, but threshold is {threshold!r}.")
        elif is_needed and self.positive is not None:
            if not self.are_risks:
                raise ValueError(
                    "y_pred holds scores that are not probabilities, so a metric of labels needs "
                    "a threshold. That of a decision function is usually threshold=0."
                )
            return replace(self, threshold=0.5)
        return self

    def _labels(self) -> np.ndarray:
        if self.positive is None:
            return self.classes[self.data.y_pred.argmax(axis=1)]
        is_positive = self.scores(self.data) >= self.threshold
        return self.classes[np.where(is_positive, self.positive, 1 - self.positive)]


def _are_scores(metrics: list[Metric], data: Predictions, classes: np.ndarray) -> bool:
    if data.y_pred.ndim == 2 or len(classes) != 2:
        return data.y_pred.ndim == 2
    may_be = data.y_pred.dtype.kind == "f" or any(each.takes_scores for each in metrics)
    return may_be and not np.isin(data.y_pred, classes).all()


def _positive(labels: list, pos_label: Any) -> int:
    """Sorted order cannot tell which class is positive, as in "ill" and "well"."""
    if pos_label is None and labels in USUAL_LABELS:
        return 1
    if pos_label not in labels:
        raise ValueError(
            f"pos_label must say which of {labels} is the positive class; got {pos_label!r}. A "
            "single column of scores must be that class's."
        )
    return labels.index(pos_label)
