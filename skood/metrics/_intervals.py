"""Confidence intervals for the score of one group. docs/metrics.md gives the method."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean

import numpy as np
from scipy.special import stdtrit
from sklearn import metrics

from skood.metrics._metric import Metric
from skood.metrics._predictions import Predictions
from skood.metrics._resampling import resample

Interval = tuple[float, float]

_NO_INTERVAL = (math.nan, math.nan)
# These run from -1 to 1. Any other score that stays within 0 and 1 is taken as a share.
_CORRELATIONS = (metrics.cohen_kappa_score, metrics.matthews_corrcoef)
_UNBOUNDED_LOSSES = (metrics.hinge_loss, metrics.log_loss)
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
    return from_resamples(metric, [score], data, resampled, level)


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
    return min(_size(share, variance, n_clusters, level), _kish(weights))


def from_resamples(
    metric: Metric, scores: Sequence[float], data: Predictions, resampled: np.ndarray, level: float
) -> Interval:
    """Return the interval of the mean of `scores`, one a seed, from resamples of that mean."""
    value, values = metric.sign * fmean(scores), metric.sign * resampled[np.isfinite(resampled)]
    # All resamples of one cluster are the same, which would read as certainty.
    if len(values) < 2 or np.ptp(data.cluster_codes) == 0 or not math.isfinite(value):
        return _NO_INTERVAL
    variance = _with_seeds(float(values.var(ddof=1)), scores, level)
    n_clusters = limiting_size(metric, data)
    lowest = -1 if metric.func in _CORRELATIONS else 0

    if metric.func in _UNBOUNDED_LOSSES and 0 <= value < 100:
        # exp(-log loss) is a share: the geometric mean of the probability of the true class.
        share = math.exp(-value)
        ends = _wilson(share, _size(share, variance * share**2, n_clusters, level), level)
        high, low = (abs(math.log(end)) if end > 0 else math.inf for end in ends)
    elif lowest - 1e-9 <= min(value, values.min()) and max(value, values.max()) <= 1 + 1e-9:
        span = 1 - lowest
        share = min(max((value - lowest) / span, 0), 1)
        ends = _wilson(share, _size(share, variance / span**2, n_clusters, level), level)
        low, high = (lowest + span * end for end in ends)
    elif variance < 1e-20 or n_clusters < 1.5:
        return _NO_INTERVAL
    else:
        low, high = _skewed(value, values, variance, n_clusters, level)
    return (low, high) if metric.sign > 0 else (-high, -low)


def limiting_size(metric: Metric, data: Predictions) -> float:
    """Return the number of clusters that limits how well the metric is known.

    24 positives tell a sensitivity no better for having 1,000 negatives beside them.
    """

    def size(rows: np.ndarray | slice) -> float:
        return _kish(np.bincount(clusters[rows], data.row_weights[rows]))

    clusters, average = data.renumbered().cluster_codes, metric.setting("average")
    if average == "binary" and metric.func is metrics.recall_score:
        return size(data.y_true == metric.setting("pos_label"))
    if average == "binary" and metric.func is metrics.precision_score:
        return size(data.y_pred == metric.setting("pos_label"))
    classes, codes = np.unique(data.y_true, return_inverse=True)
    counts_rows_alike = metric.takes_labels and average in ("micro", "weighted")
    if metric.is_row_mean or metric.is_own_mean or counts_rows_alike or len(classes) == 1:
        return size(slice(None))
    sizes = [size(codes == code) for code in range(len(classes))]
    if len(classes) > 2 and (average == "macro" or metric.func is metrics.balanced_accuracy_score):
        return min(len(classes) * min(sizes), size(slice(None)))
    return size(codes != np.argmax(sizes))


def _with_seeds(of_rows: float, scores: Sequence[float], level: float) -> float:
    """Add the variance of the mean over seeds, and widen the sum, as a few seeds tell it poorly."""
    of_seeds = float(np.var(scores, ddof=1)) / len(scores) if len(scores) > 1 else 0.0
    if of_seeds < 1e-20:
        return of_rows
    freedom = (len(scores) - 1) * (1 + of_rows / of_seeds) ** 2  # Welch and Satterthwaite's
    return (of_rows + of_seeds) * (_student(freedom + 1, level) / _normal(level)) ** 2


def _skewed(
    value: float, resampled: np.ndarray, variance: float, n_clusters: float, level: float
) -> Interval:
    """Return a t interval, on the logarithmic scale if the metric is never negative."""
    radius = _student(n_clusters, level) * math.sqrt(variance * n_clusters / (n_clusters - 1))
    if min(value, resampled.min()) <= 0:
        return value - radius, value + radius
    return value * math.exp(-radius / value), value * math.exp(radius / value)


def _size(share: float, variance: float, n_clusters: float, level: float) -> float:
    """Return the n at which a binomial share has this variance, or `n_clusters` if it has none."""
    if n_clusters == 0:
        return 0.0
    unseen = _UNSEEN_ERROR / n_clusters
    size = (share * (1 - share) + unseen) / (variance + unseen / n_clusters)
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
