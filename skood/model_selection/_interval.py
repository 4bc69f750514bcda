"""A paired interval for the difference between two estimators' worst-group scores."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy import stats
from sklearn import metrics

from skood.metrics._intervals import limiting_size
from skood.metrics._metric import Metric
from skood.metrics._predictions import Predictions
from skood.model_selection._pooling import Pooled

# A group within this many standard errors of the lowest score may be the true worst.
_CONTENDING = 2


@dataclass(frozen=True)
class WorstScore:
    """An estimator's worst-group score, turned so that higher is better."""

    by_seed: np.ndarray
    # The error of the mean over seeds in each resample: with the groups' scores as observed, and
    # with all contending groups tied. The lowest of several tied scores is biased downwards, and
    # resampling around the observed scores alone shows less than half of that bias.
    errors: tuple[np.ndarray, np.ndarray]
    n_clusters: int  # that limit the smallest contending group
    least_variance: float  # of that group

    @classmethod
    def of(cls, seeds: list[Pooled], resamples: list[np.ndarray]) -> Self:
        by_seed, observed, tied, sizes = [], [], [], []
        for pooled, resampled in zip(seeds, resamples, strict=True):
            sign = 1 if pooled.metric.greater_is_better else -1
            scores = sign * np.array(list(pooled.scores.values()))
            noise = np.nan_to_num(sign * resampled - scores)
            n_clusters = np.array([_count_clusters(pooled.metric, part) for part in pooled.parts])
            variance = noise.var(axis=0) + _least_variance(pooled.metric, n_clusters)
            gaps = scores - scores.min()
            contends = gaps <= _CONTENDING * np.sqrt(variance + variance[scores.argmin()])

            by_seed.append(scores.min())
            observed.append((gaps + noise).min(axis=1))
            tied.append(noise[:, contends].min(axis=1))
            sizes.append(n_clusters[contends].min())
        errors = np.mean(observed, axis=0), np.mean(tied, axis=0)
        least = float(_least_variance(seeds[0].metric, min(sizes)))
        return cls(np.array(by_seed), errors, int(min(sizes)), least)


def paired_interval(method: WorstScore, baseline: WorstScore, level: float) -> tuple[float, float]:
    """Return the interval of the mean difference, or NaN if a group has too few clusters for one.

    The rows are shared by all seeds, so their variance does not shrink with more seeds. That of
    the seeds is taken in closed form, since resampling three values understates it by a third.
    """
    n_clusters = min(method.n_clusters, baseline.n_clusters)
    if n_clusters < 2:
        return math.nan, math.nan
    least = max(method.least_variance, baseline.least_variance)
    differences = method.by_seed - baseline.by_seed
    n_seeds = len(differences)
    of_seeds = differences.var(ddof=1) / n_seeds if n_seeds > 1 else 0.0

    below, above = [], []
    # The data cannot tell which groups are tied, so the interval covers every case.
    for ours, theirs in product(method.errors, baseline.errors):
        errors = ours - theirs
        of_rows = errors.var() * n_clusters / (n_clusters - 1) + least
        variance = of_rows + of_seeds
        # Welch and Satterthwaite's degrees of freedom: few seeds or clusters widen the interval.
        freedom = variance**2 / (of_rows**2 / (n_clusters - 1) + of_seeds**2 / max(n_seeds - 1, 1))
        radius = stats.t.ppf((1 + level) / 2, freedom) * math.sqrt(variance)
        below.append(radius + max(errors.mean(), 0))
        above.append(radius + max(-errors.mean(), 0))
    return float(differences.mean() - max(below)), float(differences.mean() + max(above))


def _count_clusters(metric: Metric, data: Predictions) -> int:
    if metric.is_row_mean or metric.is_own_mean:
        return len(np.unique(data.cluster_codes))
    return math.ceil(round(limiting_size(metric, data), 6))


def _least_variance(metric: Metric, n_clusters: np.ndarray) -> np.ndarray:
    """Allow for one more disagreement, or a small group that is all right would look certain."""
    # A row that two models rank differently is seldom first for one and last for the other.
    is_area = metric.func in (metrics.average_precision_score, metrics.roc_auc_score)
    return (0.1 if is_area else 1) / (n_clusters + 2) ** 2
