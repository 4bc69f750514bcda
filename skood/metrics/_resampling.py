"""A metric on bootstrap resamples, each of which is a count of how often every row is drawn."""

import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn import metrics

from skood.metrics._confusion import confusion_scorer
from skood.metrics._metric import Metric
from skood.metrics._predictions import Predictions
from skood.metrics._ranking import Ranking
from skood.metrics._sensitivity import sensitivity_at_specificity

# From weights of shape (n_resamples, n_rows) to a score for each resample, or NaN if it has none.
Scorer = Callable[[np.ndarray], np.ndarray]

_VALUES_AT_ONCE = 2**16


def resample(
    metric: Metric,
    parts: list[Predictions],
    n_clusters: int,
    n_resamples: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the score of each part, in a column, on the same resamples of the clusters."""
    scorers = [_scorer(metric, part) for part in parts]
    codes = [part.cluster_codes for part in parts]
    at_once = max(1, _VALUES_AT_ONCE // max(n_clusters, *map(len, parts)))
    blocks = [np.empty((0, len(parts)))]
    with warnings.catch_warnings():
        # The groups' own scores have given any warning that is about the user's data.
        warnings.simplefilter("ignore")
        for counts in _draws(n_clusters, n_resamples, at_once, rng):
            pairs = zip(scorers, codes, strict=True)
            blocks.append(np.column_stack([score(counts.take(of, 1)) for score, of in pairs]))
    return np.concatenate(blocks)


def _draws(
    n_clusters: int, n_resamples: int, at_once: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    for start in range(0, n_resamples, at_once):
        size = min(at_once, n_resamples - start)
        drawn = rng.integers(n_clusters, size=(size, n_clusters))
        drawn += n_clusters * np.arange(size)[:, None]
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


def _scorer(metric: Metric, data: Predictions) -> Scorer:
    """The usual metrics skip scikit-learn, whose checks and sorting would take most of the time."""
    if (direct := _of_weights(metric, data)) is None:
        return lambda counts: np.array([_on_copies(metric, data, each) for each in counts])
    if data.weights is None:
        return lambda counts: metric.sign * direct(counts)
    return lambda counts: metric.sign * direct(counts * data.weights)


def _on_copies(metric: Metric, data: Predictions, counts: np.ndarray) -> float:
    drawn = data[np.repeat(np.arange(len(data)), counts.astype(np.intp))]
    if not (len(drawn) and metric.can_score(drawn.y_true)):
        return math.nan
    try:
        return metric(drawn)
    except Exception:
        # A user's function may need a class that this resample has lost.
        if np.isin(data.y_true, drawn.y_true).all():
            raise
        return math.nan


def _of_weights(metric: Metric, data: Predictions) -> Scorer | None:
    func, settings = metric.func, metric.kwargs.keys() - {"labels", "pos_label"}
    if not settings and (values := _of_rows(metric, data)) is not None:
        return lambda weights: weights @ values / weights.sum(axis=1)
    if metric.classes is None:
        return confusion_scorer(metric, data)
    if data.y_pred.ndim == 1:
        ranking = partial(Ranking, data.y_true == metric.positive_of(metric.classes), data.y_pred)
        if func is sensitivity_at_specificity:
            return partial(ranking().sensitivity, specificity=metric.setting("specificity"))
        if func is metrics.roc_auc_score and settings <= {"multi_class", "average"}:
            return ranking().area
        if func is metrics.average_precision_score and not settings:
            return ranking().average_precision
    elif func is metrics.roc_auc_score and settings <= {"multi_class", "average"}:
        return _of_classes(metric, data)
    return None


def _of_rows(metric: Metric, data: Predictions) -> np.ndarray | None:
    """Return each row's value, if the metric is one of the usual means over rows."""
    func, y_pred = metric.func, data.y_pred
    if func is metrics.accuracy_score:
        return (data.y_true == y_pred).astype(float)
    if func in (metrics.hamming_loss, metrics.zero_one_loss):
        return (data.y_true != y_pred).astype(float)
    if metric.classes is None or func not in (metrics.brier_score_loss, metrics.log_loss):
        return None
    if y_pred.ndim == 1:
        is_positive = data.y_true == metric.positive_of(metric.classes)
        of_truth = np.where(is_positive, y_pred, 1 - y_pred)
        squared_error = np.square(1 - of_truth)
    else:
        is_true = data.y_true[:, None] == metric.classes
        of_truth, squared_error = y_pred[is_true], np.square(is_true - y_pred).sum(axis=1)
    tiny = np.finfo(float).eps
    return -np.log(of_truth.clip(tiny, 1 - tiny)) if func is metrics.log_loss else squared_error


def _of_classes(metric: Metric, data: Predictions) -> Scorer | None:
    """The AUROC of several classes, which averages over those that a resample holds."""
    assert metric.classes is not None
    average, inside = metric.setting("average"), data.y_true == metric.classes[:, None]
    if metric.setting("multi_class") != "ovr" or average not in ("macro", "weighted"):
        return None
    rankings = list(map(Ranking, inside, data.y_pred.T))

    def area(weights: np.ndarray) -> np.ndarray:
        areas = np.array([ranking.area(weights) for ranking in rankings])
        shares = ~np.isnan(areas) * (1 if average == "macro" else inside @ weights.T)
        return np.nansum(areas * shares, axis=0) / shares.sum(axis=0)

    return area
