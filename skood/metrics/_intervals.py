"""Confidence intervals for the score of one group. docs/metrics.md gives the method."""

import math
from statistics import NormalDist

import numpy as np
from scipy.special import stdtrit
from sklearn import metrics

from skood.metrics._metric import Metric
from skood.metrics._predictions import Predictions
from skood.metrics._resampling import resample
from skood.metrics._sensitivity import sensitivity_at_specificity

Interval = tuple[float, float]

_NO_INTERVAL = (math.nan, math.nan)
# Metrics that run from this value up to 1.
_LOWEST = {
    metrics.accuracy_score: 0,
    metrics.average_precision_score: 0,
    metrics.balanced_accuracy_score: 0,
    metrics.cohen_kappa_score: -1,
    metrics.f1_score: 0,
    metrics.fbeta_score: 0,
    metrics.hamming_loss: 0,
    metrics.jaccard_score: 0,
    metrics.matthews_corrcoef: -1,
    metrics.precision_score: 0,
    metrics.recall_score: 0,
    metrics.roc_auc_score: 0,
    metrics.top_k_accuracy_score: 0,
    metrics.zero_one_loss: 0,
    sensitivity_at_specificity: 0,
}
# The share of one more error that is allowed for, since a sample with few errors shows little of
# their variance.
_UNSEEN_ERROR = 0.1


def group_interval(
    metric: Metric,
    score: float,
    data: Predictions,
    level: float,
    n_resamples: int,
    rng: np.random.Generator,
) -> Interval:
    """Return the interval of one group's `score`, from its own rows."""
    data = data.renumbered()
    if metric.is_accuracy:
        return share_interval(data.y_true == data.y_pred, data.row_weights, data.clusters, level)
    n_clusters = int(data.cluster_codes.max()) + 1
    resampled = resample(metric, [data], n_clusters, n_resamples, rng)[:, 0]
    return from_resamples(metric, score, data, resampled, level)


def share_interval(
    hits: np.ndarray, weights: np.ndarray, clusters: np.ndarray | None, level: float
) -> Interval:
    """Return Wilson's interval for the share of `hits`."""
    share = float(np.average(hits, weights=weights))
    return _wilson(share, effective_size(hits, weights, clusters, level), level)


def effective_size(
    hits: np.ndarray, weights: np.ndarray, clusters: np.ndarray | None, level: float
) -> float:
    """Return the number of independent rows that would tell the share of `hits` as precisely."""
    if clusters is None:
        return _kish(weights)
    shares = weights / weights.sum()
    share = float(shares @ hits)
    variance = float(np.square(np.bincount(clusters, shares * (hits - share))).sum())
    n_clusters = _kish(np.bincount(clusters, weights))
    return min(_size(share, variance, n_clusters, _UNSEEN_ERROR, level), _kish(weights))


def from_resamples(
    metric: Metric,
    score: float,
    data: Predictions,
    resampled: np.ndarray,
    level: float,
    other_variance: float = 0.0,
) -> Interval:
    """Return the interval that goes with a metric's bootstrap resamples of `data`."""
    resampled = resampled[np.isfinite(resampled)]
    # All resamples of one cluster are the same, which would read as certainty.
    if len(resampled) < 2 or np.ptp(data.cluster_codes) == 0 or not math.isfinite(score):
        return _NO_INTERVAL
    value, values = metric.sign * score, metric.sign * resampled
    variance = float(values.var(ddof=1)) + other_variance
    scarcest = data[_scarcest_rows(metric, data)]
    n_clusters = _kish(np.bincount(scarcest.cluster_codes, scarcest.row_weights))

    lowest = _LOWEST.get(metric.func, 0)
    if (
        min(value, values.min()) >= lowest
        and max(value, values.max()) <= 1
        and not _is_loss(metric)
    ):
        # A function of the user's may be on any scale, so it gets no allowance that matters.
        unseen, span = _UNSEEN_ERROR if metric.func in _LOWEST else 1e-9, 1 - lowest
        if variance < 1e-20 and metric.func not in _LOWEST and value not in (0, 1):
            return _NO_INTERVAL
        share = (value - lowest) / span
        ends = _wilson(share, _size(share, variance / span**2, n_clusters, unseen, level), level)
        low, high = (lowest + span * end for end in ends)
    elif variance < 1e-20 or n_clusters < 1.5:
        return _NO_INTERVAL
    else:
        low, high = _skewed(value, values, variance, n_clusters, level)
    return (low, high) if metric.sign > 0 else (-high, -low)


def _skewed(
    value: float, resampled: np.ndarray, variance: float, n_clusters: float, level: float
) -> Interval:
    """Return a t interval, on the logarithmic scale if the metric is never negative."""
    radius = _student(n_clusters, level) * math.sqrt(variance * n_clusters / (n_clusters - 1))
    if min(value, resampled.min()) <= 0:
        return value - radius, value + radius
    return value * math.exp(-radius / value), value * math.exp(radius / value)


def _is_loss(metric: Metric) -> bool:
    return metric.func in (metrics.log_loss, metrics.hinge_loss)


def _scarcest_rows(metric: Metric, data: Predictions) -> np.ndarray:
    """Return a mask of the rows whose number limits how well the metric is known."""
    if not metric.compares_classes:
        if metric.is_row_mean:
            return np.ones(len(data), dtype=bool)
    elif metric.setting("average") == "binary":
        if metric.func is metrics.recall_score:
            return data.y_true == metric.setting("pos_label")
        if metric.func is metrics.precision_score:
            return data.y_pred == metric.setting("pos_label")
    classes, counts = np.unique(data.y_true, return_counts=True)
    return data.y_true == classes[counts.argmin()]


def _size(share: float, variance: float, n_clusters: float, unseen: float, level: float) -> float:
    """Return the n at which a binomial share has this variance, or `n_clusters` if it has none."""
    if n_clusters == 0:
        return 0.0
    size = (share * (1 - share) + unseen / n_clusters) / (variance + unseen / n_clusters**2)
    # Whatever exceeds the number of clusters rests on a variance that they estimate.
    trust = (_normal(level) / _student(n_clusters, level)) ** 2 * (1 - 1 / n_clusters)
    return min(size, n_clusters + (size - n_clusters) * trust)


def _wilson(share: float, n: float, level: float) -> Interval:
    z = _normal(level)
    centre = (n * share + z**2 / 2) / (n + z**2)
    radius = z * math.sqrt(max(n * share * (1 - share), 0) + z**2 / 4) / (n + z**2)
    # Rounding would leave the ends a hair away from a share of 0 or 1.
    return (centre - radius if share > 0 else 0.0), (centre + radius if share < 1 else 1.0)


def _kish(weights: np.ndarray) -> float:
    if not weights.any():
        return 0.0
    weights = weights / weights.max()
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _normal(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)


def _student(n_clusters: float, level: float) -> float:
    return float(stdtrit(max(n_clusters - 1, 1), (1 + level) / 2))
