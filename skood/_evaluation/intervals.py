"""Intervals for a score, and for sums of accuracies. docs/metrics.md gives the method."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit
from sklearn import metrics

from skood._evaluation.calibration import IDEALS
from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood._evaluation.scores import Score

# These run from -1 to 1. Any other score that stays within 0 and 1 is taken as a share.
_CORRELATIONS = (metrics.cohen_kappa_score, metrics.matthews_corrcoef)
_UNBOUNDED_LOSSES = (metrics.hinge_loss, metrics.log_loss)
# The share of one more error that is allowed for, since a sample with few errors shows little of
# their variance.
_UNSEEN_ERROR = 0.1


class Estimate(NamedTuple):
    """A value and its interval, whose ends are NaN if it has none."""

    value: float
    low: float
    high: float


def estimate(seeds: Sequence[Score], level: float) -> Estimate:
    """Return the mean of one group's score over the seeds, which were resampled together.

    A single seed's score needs no resamples if it `has_formula`.
    """
    metric, data, values = seeds[0].metric, seeds[0].data, [each.value for each in seeds]
    if len(seeds) == 1 and has_formula(seeds[0]):
        data = data[np.asarray(_counted(metric, data))].renumbered()
        size = _effective_size(data.y_true == data.y_pred, data.row_weights, data.clusters, level)
        return Estimate(values[0], *_wilson(values[0], size, level))
    # All seeds meet the same resamples of the rows, so more seeds shrink only their own part.
    resampled = metric.sign * np.mean([each.resampled for each in seeds], axis=0)
    resampled, value = resampled[np.isfinite(resampled)], fmean(values)
    # All resamples of one cluster are the same, which would read as certainty.
    if len(resampled) < 2 or np.ptp(data.cluster_codes) == 0 or not math.isfinite(value):
        return Estimate(value, math.nan, math.nan)
    variance = _with_seeds(float(resampled.var(ddof=1)), values, level)
    n_clusters = limiting_size(metric, data)
    low, high = _ends(metric, metric.sign * value, resampled, variance, n_clusters, level)
    return Estimate(value, low, high) if metric.sign > 0 else Estimate(value, -high, -low)


def has_formula(score: Score) -> bool:
    """Tell whether it is the accuracy of some rows, as a sensitivity is that of the positives."""
    rows = _counted(score.metric, score.data)
    return rows is not None and score.metric.sign == 1 and bool(rows.any())


def _counted(metric: Metric, data: Predictions) -> np.ndarray | None:
    if metric.is_accuracy:
        return np.ones(len(data), dtype=bool)
    labels = {metrics.recall_score: data.y_true, metrics.precision_score: data.y_pred}
    if metric.setting("average") == "binary" and metric.func in labels:
        return labels[metric.func] == metric.setting("pos_label")
    return None


def contrast(
    hits: np.ndarray,
    cells: Sequence[np.ndarray],
    factors: Sequence[float] | np.ndarray,
    clusters: np.ndarray | None,
    level: float,
    inflation: float = 1,
) -> Estimate:
    """Estimate the sum of `factors` times the share of `hits` among the rows of each cell.

    Where many are tested, `level` is too high to trust a normal approximation on a few rows. So
    this joins Clopper and Pearson's exact intervals, as Newcombe joins Wilson's. `inflation`
    multiplies the variance.
    """
    of_cells = [(hits[rows], None if clusters is None else clusters[rows]) for rows in cells]
    shares, lows, highs = np.transpose([_exact(*each, level) for each in of_cells])
    if clusters is not None:
        # One patient's rows in different cells may move together too.
        parts = zip(cells, factors, shares, strict=True)
        influence = np.concatenate([f * (hits[rows] - s) / len(rows) for rows, f, s in parts])
        cluster = clusters[np.concatenate(cells)]
        cell = np.repeat(np.arange(len(cells)), [len(rows) for rows in cells])
        together, apart = (
            np.square(np.bincount(np.unique(each, return_inverse=True)[1], influence)).sum()
            for each in (cluster, cluster * len(cells) + cell)
        )
        inflation *= together / apart if together > apart else 1
    errors = np.multiply(factors, [lows - shares, highs - shares]) * math.sqrt(inflation)
    value = float(np.dot(factors, shares))
    low, high = value - math.hypot(*errors.min(axis=0)), value + math.hypot(*errors.max(axis=0))
    lowest, highest = np.minimum(factors, 0).sum(), np.maximum(factors, 0).sum()
    return Estimate(value, float(max(low, lowest)), float(min(high, highest)))


def limiting_size(metric: Metric, data: Predictions) -> float:
    """Return the number of clusters that limits how well the metric is known.

    24 positives tell a sensitivity no better for having 1,000 negatives beside them.
    """

    def size(rows: np.ndarray | slice) -> float:
        return _kish(np.bincount(clusters[rows], data.row_weights[rows]))

    clusters, average = data.renumbered().cluster_codes, metric.setting("average")
    if (rows := _counted(metric, data)) is not None:
        return size(rows)
    counts_rows_alike = metric.classes is None and average in ("micro", "weighted")
    if metric.is_row_mean or metric.of_quantities or counts_rows_alike:
        return size(slice(None))
    classes, codes = np.unique(data.y_true, return_inverse=True)
    if len(classes) == 1:
        return size(slice(None))
    sizes = [size(codes == code) for code in range(len(classes))]
    if len(classes) > 2 and (average == "macro" or metric.func is metrics.balanced_accuracy_score):
        return min(len(classes) * min(sizes), size(slice(None)))
    return size(codes != np.argmax(sizes))


def student(freedom: float, level: float) -> float:
    return float(stdtrit(max(freedom, 1), (1 + level) / 2))


def _ends(
    metric: Metric,
    value: float,
    resampled: np.ndarray,
    variance: float,
    n_clusters: float,
    level: float,
) -> tuple[float, float]:
    """Return Wilson's interval on a scale where the metric is a share, or else Student's."""
    lowest = -1 if metric.func in _CORRELATIONS else 0
    least, most = min(value, resampled.min()), max(value, resampled.max())
    if metric.func in _UNBOUNDED_LOSSES and 0 <= value < 100:
        # exp(-log loss) is a share: the geometric mean of the probability of the true class.
        share = math.exp(-value)
        low, high = _wilson(share, _size(share, variance * share**2, n_clusters, level), level)
        return abs(math.log(high)), -math.log(low) if low > 0 else math.inf
    is_coefficient = metric.func in IDEALS
    has_units = metric.of_quantities and metric.func is not metrics.r2_score
    if lowest - 1e-9 <= least and most <= 1 + 1e-9 and not (has_units or is_coefficient):
        span = 1 - lowest
        share = min(max((value - lowest) / span, 0), 1)
        low, high = _wilson(share, _size(share, variance / span**2, n_clusters, level), level)
        return lowest + span * low, lowest + span * high
    if variance <= (1e-10 * value) ** 2 or n_clusters < 1.5:
        return math.nan, math.nan
    radius = student(n_clusters - 1, level) * math.sqrt(variance * n_clusters / (n_clusters - 1))
    if least <= 0 or is_coefficient:
        return value - radius, value + radius
    return value * math.exp(-radius / value), value * math.exp(radius / value)


def _exact(hits: np.ndarray, clusters: np.ndarray | None, level: float) -> Estimate:
    share, tail = float(hits.mean()), (1 - level) / 2
    clusters = None if clusters is None else np.unique(clusters, return_inverse=True)[1]
    size = _effective_size(hits, np.ones(len(hits)), clusters, level)
    right, wrong = share * size, (1 - share) * size
    low = float(betaincinv(right, wrong + 1, tail)) if right else 0.0
    high = 1 - float(betaincinv(wrong, right + 1, tail)) if wrong else 1.0
    return Estimate(share, low, high)


def _effective_size(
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


def _with_seeds(of_rows: float, scores: Sequence[float], level: float) -> float:
    """Add the variance of the mean over seeds, and widen the sum, as a few seeds tell it poorly."""
    of_seeds = float(np.var(scores, ddof=1)) / len(scores) if len(scores) > 1 else 0.0
    if of_seeds < 1e-20:
        return of_rows
    freedom = (len(scores) - 1) * (1 + of_rows / of_seeds) ** 2  # Welch and Satterthwaite's
    return (of_rows + of_seeds) * (student(freedom, level) / _normal(level)) ** 2


def _size(share: float, variance: float, n_clusters: float, level: float) -> float:
    """Return the n at which a binomial share has this variance, or `n_clusters` if it has none."""
    if n_clusters == 0:
        return 0.0
    unseen = _UNSEEN_ERROR / n_clusters
    size = (share * (1 - share) + unseen) / (variance + unseen / n_clusters)
    # Whatever exceeds the number of clusters rests on a variance that they estimate.
    trust = (_normal(level) / student(n_clusters - 1, level)) ** 2 * (1 - 1 / n_clusters)
    return min(size, n_clusters + (size - n_clusters) * trust)


def _wilson(share: float, n: float, level: float) -> tuple[float, float]:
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
    return float(ndtri((1 + level) / 2))
