"""The usual metrics, for many weightings of the same rows at once.

On resamples, scikit-learn's checks and sorting would take nearly all of the time.
"""

from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array
from sklearn import metrics

from skood._evaluation.calibration import IDEALS, Recalibration, calibration_slope
from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood._evaluation.ranking import Ranking, sensitivity_at_specificity

# From weights of shape (n_weightings, n_rows) to a score for each weighting, or NaN if it has none.
Formula = Callable[[np.ndarray], np.ndarray]

_TINY = np.finfo(float).eps


def formula_for(metric: Metric, data: Predictions) -> Formula | None:
    """Return None if only the metric's own function can score these rows."""
    func, settings = metric.func, metric.kwargs.keys() - {"labels", "pos_label"}
    if settings <= {"k"} and (values := _of_rows(metric, data)) is not None:
        return lambda weights: _mean(values, weights)
    if not settings and func in (metrics.root_mean_squared_error, metrics.r2_score):
        return _of_squares(metric, data)
    if metric.classes is None:
        return _of_confusion(metric, data)
    if func is sensitivity_at_specificity:
        ranking = Ranking(data.y_true == metric.positive_of(metric.classes), data.y_pred)
        return partial(ranking.sensitivity, specificity=metric.setting("specificity"))
    if func in IDEALS:
        y, has_slope = data.y_true == metric.positive_of(metric.classes), func is calibration_slope
        return Recalibration(y, data.y_pred, data.weights, has_slope).on_resamples
    if func in _AREAS and settings <= {"multi_class", "average"}:
        return _of_curves(metric, metric.classes, data)
    return None


def _of_rows(metric: Metric, data: Predictions) -> np.ndarray | None:
    """Return each row's value, if the metric is one of the usual means over rows."""
    func, y_true, y_pred = metric.func, data.y_true, data.y_pred
    if func in (metrics.accuracy_score, metrics.hamming_loss, metrics.zero_one_loss):
        return ((y_true == y_pred) == (func is metrics.accuracy_score)).astype(float)
    if func in (metrics.mean_absolute_error, metrics.mean_squared_error):
        errors = np.abs(y_true - y_pred.astype(float))
        return errors if func is metrics.mean_absolute_error else errors**2
    if func is metrics.mean_absolute_percentage_error:
        return np.abs(y_true - y_pred.astype(float)) / np.maximum(np.abs(y_true * 1.0), _TINY)
    if metric.classes is None or not metric.is_row_mean:
        return None
    if y_pred.ndim == 1:
        is_positive = y_true == metric.positive_of(metric.classes)
        of_truth = np.where(is_positive, y_pred, 1 - y_pred)
        squared_error = np.square(1 - of_truth)
    else:
        is_true = y_true[:, None] == metric.classes
        of_truth, squared_error = y_pred[is_true], np.square(is_true - y_pred).sum(axis=1)
    if func is metrics.top_k_accuracy_score:
        if y_pred.ndim == 1:
            return None
        best = np.argsort(y_pred, axis=1, kind="stable")[:, -metric.setting("k") :]
        return np.take_along_axis(is_true, best, axis=1).any(axis=1).astype(float)
    return -np.log(of_truth.clip(_TINY, 1 - _TINY)) if func is metrics.log_loss else squared_error


def _of_squares(metric: Metric, data: Predictions) -> Formula:
    errors, centred = (
        np.square(data.y_true - data.y_pred.astype(float)),
        data.y_true - data.y_true.mean(),
    )
    if metric.func is not metrics.r2_score:
        return lambda weights: np.sqrt(_mean(errors, weights))

    def r2(weights: np.ndarray) -> np.ndarray:
        variance = _mean(centred**2, weights) - _mean(centred, weights) ** 2
        # Where the rows that are drawn share one value, only rounding error is left.
        return 1 - _mean(errors, weights) / np.where(
            variance > 1e-9 * centred.var(), variance, np.nan
        )

    return r2


def _of_curves(metric: Metric, classes: np.ndarray, data: Predictions) -> Formula | None:
    """With several classes, the area is a mean over those that a resample holds, or their pairs."""
    area, average = _AREAS[metric.func], metric.setting("average")
    if data.y_pred.ndim == 1:
        return partial(area, Ranking(data.y_true == metric.positive_of(classes), data.y_pred))
    if average not in ("macro", "weighted"):
        return None
    inside = data.y_true == classes[:, None]
    present = np.flatnonzero(inside.any(axis=1))
    # Each curve's class, and the rows that it is drawn from.
    curves = [(k, np.ones(len(data), dtype=bool)) for k in present]
    shares = inside[present]
    if metric.setting("multi_class") == "ovo":
        curves = [(k, inside[k] | inside[other]) for k, other in permutations(present, 2)]
        shares = np.array([rows for _, rows in curves])
    rankings = [Ranking(inside[k], data.y_pred[:, k], among=rows) for k, rows in curves]

    def mean_area(weights: np.ndarray) -> np.ndarray:
        areas = np.array([area(ranking, weights) for ranking in rankings])
        counted = ~np.isnan(areas) * (1 if average == "macro" else shares @ weights.T)
        return np.nansum(areas * counted, axis=0) / counted.sum(axis=0)

    return mean_area


class _Totals(NamedTuple):
    """The weight of each class's rows. Each has shape (n_weightings, n_classes)."""

    right: np.ndarray
    true: np.ndarray
    called: np.ndarray


def _of_confusion(metric: Metric, data: Predictions) -> Formula | None:
    settings = metric.kwargs.keys() - {"average", "beta", "pos_label", "weights", "zero_division"}
    has_usual_settings = not settings and metric.setting("zero_division") in (None, "warn", 0)
    if not (metric.func in _OF_CLASS or metric.func in _OF_MATRIX) or not has_usual_settings:
        return None
    classes, codes = np.unique(np.r_[data.y_true, data.y_pred], return_inverse=True)
    true, called = codes.reshape(2, -1)
    rows, shape = np.arange(len(data)), (len(classes), len(data))
    is_true = csr_array((np.ones(len(data)), (true, rows)), shape)
    is_called = csr_array((np.ones(len(data)), (called, rows)), shape)
    members = is_true * is_called, is_true, is_called
    formula = _OF_MATRIX.get(metric.func) or partial(_averaged, metric, classes.tolist())
    if power := {"linear": 1, "quadratic": 2}.get(metric.setting("weights")):
        return partial(_weighted_kappa, true, called, members[1:], power)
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
    return _over_classes(
        scores, totals.true if average == "weighted" else totals.true + totals.called > 0
    )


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


def _weighted_kappa(
    true: np.ndarray, called: np.ndarray, members: tuple, power: int, weights: np.ndarray
) -> np.ndarray:
    """A disagreement costs the distance between the two classes, to this `power`."""
    of_true, of_called = (each @ weights.T / weights.sum(axis=1) for each in members)
    places = np.arange(len(of_true))
    costs = np.abs(places[:, None] - places) ** power
    kappa = 1 - _mean(costs[true, called], weights) / (costs @ of_called * of_true).sum(axis=0)
    return np.where((of_true > 0).sum(axis=0) > 1, kappa, np.nan)


def _shares(totals: _Totals) -> _Totals:
    return _Totals(*(_ratio(each, totals.called.sum(axis=1, keepdims=True)) for each in totals))


def _mean(of_rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ of_rows / weights.sum(axis=1)


def _over_classes(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _ratio((scores * weights).sum(axis=1), weights.sum(axis=1))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """As in scikit-learn, a share of nothing is 0."""
    return above / np.where(below > 0, below, np.inf)


_AREAS: dict[Any, Callable[[Ranking, np.ndarray], np.ndarray]] = {
    metrics.average_precision_score: Ranking.average_precision,
    metrics.roc_auc_score: Ranking.area,
}
_OF_CLASS: dict[Any, Callable[[_Totals, float], np.ndarray]] = {
    metrics.f1_score: _f_score,
    metrics.fbeta_score: _f_score,
    metrics.jaccard_score: lambda t, _: _ratio(t.right, t.true + t.called - t.right),
    metrics.precision_score: lambda t, _: _ratio(t.right, t.called),
    metrics.recall_score: lambda t, _: _ratio(t.right, t.true),
}
_OF_MATRIX: dict[Any, Callable[[_Totals], np.ndarray]] = {
    metrics.balanced_accuracy_score: lambda t: _over_classes(_ratio(t.right, t.true), t.true > 0),
    metrics.cohen_kappa_score: _kappa,
    metrics.matthews_corrcoef: _matthews,
}
