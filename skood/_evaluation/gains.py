"""A paired interval for how much higher one model's worst group scores than another's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from sklearn import metrics

from skood._evaluation.intervals import Estimate, limiting_size, student
from skood._evaluation.metric import Metric
from skood._evaluation.scores import Score

# A group within this many standard errors of the lowest score may be the true worst.
_CONTENDING = 2


@dataclass(frozen=True)
class Worst:
    """The lowest of a model's scores, turned so that higher is better. There may be only one."""

    by_seed: np.ndarray
    # The error of the mean over seeds in each resample: with the groups' scores as observed, and
    # with all contending groups tied. The lowest of several tied scores is biased downwards, and
    # resampling around the observed scores alone shows less than half of that bias.
    errors: np.ndarray
    n_clusters: int  # that limit the smallest contending group
    least_variance: float  # of that group

    @classmethod
    def of(cls, seeds: Sequence[Sequence[Score]]) -> Self:
        """Take each seed's score in each group, all resampled together."""
        metric, by_seed, errors, sizes = seeds[0][0].metric, [], [], []
        sign = 1 if metric.greater_is_better else -1
        for scores in seeds:
            values = sign * np.array([each.value for each in scores])
            noise = np.nan_to_num(sign * np.column_stack([s.resampled for s in scores]) - values)
            n_clusters = np.ceil(np.round([limiting_size(metric, s.data) for s in scores], 6))
            variance = noise.var(axis=0) + _least_variance(metric, n_clusters)
            gaps = values - values.min()
            contends = gaps <= _CONTENDING * np.sqrt(variance + variance[values.argmin()])

            by_seed.append(values.min())
            errors.append([(gaps + noise).min(axis=1), noise[:, contends].min(axis=1)])
            sizes.append(n_clusters[contends].min())
        least = float(_least_variance(metric, min(sizes)))
        return cls(np.array(by_seed), np.mean(errors, axis=0), int(min(sizes)), least)

    @classmethod
    def mean(cls, several: Sequence[Self]) -> Self:
        """Average one model's worst scores under several ways of grouping the same resamples."""
        return cls(
            np.mean([each.by_seed for each in several], axis=0),
            np.mean([each.errors for each in several], axis=0),
            min(each.n_clusters for each in several),
            float(np.mean([each.least_variance for each in several])),
        )

    @property
    def value(self) -> float:
        return float(self.by_seed.mean())


def gain(model: Worst, baseline: Worst, level: float) -> Estimate:
    """Return the mean difference. Its interval is NaN if a group has too few clusters for one.

    The rows are shared by all seeds, so their variance does not shrink with more seeds. That of
    the seeds is taken in closed form, since resampling three values understates it by a third.
    """
    differences = model.by_seed - baseline.by_seed
    value, n_seeds = float(differences.mean()), len(differences)
    if (n_clusters := min(model.n_clusters, baseline.n_clusters)) < 2:
        return Estimate(value, math.nan, math.nan)
    least = max(model.least_variance, baseline.least_variance)
    of_seeds = differences.var(ddof=1) / n_seeds if n_seeds > 1 else 0.0

    below, above = [], []
    # The data cannot tell which groups are tied, so the interval covers every case.
    for ours, theirs in product(model.errors, baseline.errors):
        errors = ours - theirs
        of_rows = errors.var() * n_clusters / (n_clusters - 1) + least
        variance = of_rows + of_seeds
        # Welch and Satterthwaite's degrees of freedom: few seeds or clusters widen the interval.
        freedom = variance**2 / (of_rows**2 / (n_clusters - 1) + of_seeds**2 / max(n_seeds - 1, 1))
        radius = student(freedom, level) * math.sqrt(variance)
        below.append(radius + max(errors.mean(), 0))
        above.append(radius + max(-errors.mean(), 0))
    return Estimate(value, float(value - max(below)), float(value + max(above)))


def _least_variance(metric: Metric, n_clusters: np.ndarray) -> np.ndarray:
    """Allow for one more disagreement, or a small group that is all right would look certain."""
    # A row that two models rank differently is seldom first for one and last for the other.
    is_area = metric.func in (metrics.average_precision_score, metrics.roc_auc_score)
    return (0.1 if is_area else 1) / (n_clusters + 2) ** 2
