"""Metrics of the confusion matrix, for many weightings of the same rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn import metrics

from skood.metrics._metric import Metric
from skood.metrics._predictions import Predictions


class _Totals(NamedTuple):
    """The weight of each class's rows. Each has shape (n_weightings, n_classes)."""

    right: np.ndarray
    true: np.ndarray
    called: np.ndarray


def confusion_scorer(
    metric: Metric, data: Predictions
) -> Callable[[np.ndarray], np.ndarray] | None:
    """Return a function from weightings to scores, or None if only scikit-learn can score these."""
    has_usual_settings = metric.kwargs.keys() <= {"average", "beta", "pos_label"}
    if not (metric.func in _OF_CLASS or metric.func in _OF_MATRIX) or not has_usual_settings:
        return None
    classes, codes = np.unique(np.r_[data.y_true, data.y_pred], return_inverse=True)
    true, called = codes.reshape(2, -1)
    rows, shape = np.arange(len(data)), (len(classes), len(data))
    is_true = csr_array((np.ones(len(data)), (true, rows)), shape)
    is_called = csr_array((np.ones(len(data)), (called, rows)), shape)
    members = is_true * is_called, is_true, is_called
    formula = _OF_MATRIX.get(metric.func) or partial(_averaged, metric, classes.tolist())
    scorable_alone = np.array([metric.can_score(classes[[i]]) for i in range(len(classes))])

    def score(weights: np.ndarray) -> np.ndarray:
        columns = np.ascontiguousarray(weights.T)
        totals = _Totals(*((each @ columns).T for each in members))
        present = totals.true > 0
        is_defined = (present.sum(axis=1) > 1) | (present & scorable_alone).any(axis=1)
        return np.where(is_defined, formula(totals), np.nan)

    return score


def _averaged(metric: Metric, classes: list, totals: _Totals) -> np.ndarray:
    average, beta = metric.setting("average"), metric.setting("beta")
    if average == "micro":
        totals = _Totals(*(each.sum(axis=1, keepdims=True) for each in totals))
    scores = _OF_CLASS[metric.func](totals, 1 if beta is None else beta)
    if average == "binary":
        return scores @ [label == metric.setting("pos_label") for label in classes]
    return _mean(scores, totals.true if average == "weighted" else totals.true + totals.called > 0)


def _f_score(totals: _Totals, beta: float) -> np.ndarray:
    share = 1 / (1 + beta**2)
    return _ratio(totals.right, (1 - share) * totals.true + share * totals.called)


def _matthews(totals: _Totals) -> np.ndarray:
    right, true, called = _shares(totals)
    spreads = (1 - np.square(true).sum(axis=1)) * (1 - np.square(called).sum(axis=1))
    return _ratio(right.sum(axis=1) - (true * called).sum(axis=1), np.sqrt(spreads))


def _kappa(totals: _Totals) -> np.ndarray:
    right, true, called = _shares(totals)
    chance = (true * called).sum(axis=1)
    return _ratio(right.sum(axis=1) - chance, 1 - chance)


def _shares(totals: _Totals) -> _Totals:
    return _Totals(*(_ratio(each, totals.called.sum(axis=1, keepdims=True)) for each in totals))


def _mean(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _ratio((scores * weights).sum(axis=1), weights.sum(axis=1))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """As in scikit-learn, a share of nothing is 0."""
    return above / np.where(below > 0, below, np.inf)


_OF_CLASS: dict[Any, Callable[[_Totals, float], np.ndarray]] = {
    metrics.f1_score: _f_score,
    metrics.fbeta_score: _f_score,
    metrics.jaccard_score: lambda t, _: _ratio(t.right, t.true + t.called - t.right),
    metrics.precision_score: lambda t, _: _ratio(t.right, t.called),
    metrics.recall_score: lambda t, _: _ratio(t.right, t.true),
}
_OF_MATRIX: dict[Any, Callable[[_Totals], np.ndarray]] = {
    metrics.balanced_accuracy_score: lambda t: _mean(_ratio(t.right, t.true), t.true > 0),
    metrics.cohen_kappa_score: _kappa,
    metrics.matthews_corrcoef: _matthews,
}
