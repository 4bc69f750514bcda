"""One output of a model, from which each metric takes what it scores: labels, or scores."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.utils import assert_all_finite, check_scalar

from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood._inputs.containers import as_container
from skood._inputs.labelling import in_class_order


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
        positive = None
        if len(classes) == 2 and (has_scores or pos_label is not None):
            positive = _positive(metrics, classes.tolist(), pos_label)
        if hasattr(y_pred, "columns") or hasattr(y_pred, "name"):
            column = positive
            if column is None:
                column = metrics[0].positive_column(classes) if len(classes) == 2 else 1
            y_pred = in_class_order(y_pred, classes, "y_pred", column)
            data = Predictions.check(y_true, y_pred, sample_weight)
        if has_scores:
            data = data.as_scores("threshold" if threshold is not None else "This table")
            assert_all_finite(data.y_pred, input_name="y_pred")
        self = cls(data, classes, positive, has_scores, threshold)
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
        y_pred = self.data.y_pred
        if self.positive is not None:
            metric = metric.about(self.classes, self.positive)
        if self.has_scores and metric.takes_classes:
            y_pred = self._labels()
        elif self._is_for_the_other_class(metric):
            y_pred = self.data.as_scores(metric.name).y_pred
            y_pred = -y_pred if "decision_function" in metric.response_methods else 1 - y_pred
        return metric.for_reports().bind(replace(self.data, y_pred=y_pred))

    def _is_for_the_other_class(self, metric: Metric) -> bool:
        if self.positive is None or self.data.y_pred.ndim == 2 or not metric.takes_scores:
            return False
        return metric.positive_column(self.classes) != self.positive

    def _with_threshold(self, is_needed: bool) -> Self:
        y_pred = self.data.y_pred
        if self.has_scores and y_pred.shape[1:] not in [(), self.classes.shape]:
            raise ValueError(
                f"y_pred has {y_pred.shape[1]} columns, but y_true has the classes "
                f"{self.classes.tolist()}. Pass a column of scores for each."
            )
        if self.threshold is not None:
            assert_all_finite(
                check_scalar(self.threshold, "threshold", Real), input_name="threshold"
            )
            if not is_needed:
                raise ValueError("threshold turns scores into labels, but no metric takes labels.")
        elif is_needed and self.has_scores and self.positive is not None:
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
    is_fractional = data.y_pred.dtype.kind == "f" and not np.isin(data.y_pred, classes).all()
    return is_fractional or any(each.takes_scores for each in metrics)


def _positive(metrics: list[Metric], labels: list, pos_label: Any) -> int:
    """Sorted order cannot tell which class is positive, as in "ill" and "well"."""
    if pos_label is None:
        # The recall of class 0 is a specificity, and does not make that class the positive one.
        named = {each.kwargs.get("pos_label") for each in metrics if each.takes_scores} - {None}
        if len(named) == 1:
            (pos_label,) = named
        elif labels in ([0, 1], [-1, 1]):
            return 1
    if pos_label not in labels:
        raise ValueError(
            f"pos_label must say which of {labels} is the positive class; got {pos_label!r}. A "
            "single column of scores must be that class's."
        )
    return labels.index(pos_label)
