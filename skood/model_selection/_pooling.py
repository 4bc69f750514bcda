"""One seed's out-of-fold predictions -> each group's score, and how it varies with the rows."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.metrics import accuracy_score

from skood.metrics._grouping import Grouping
from skood.metrics._metric import Metric
from skood.metrics._predictions import Predictions

# Only a mean and a variance are read from the resamples, so a few hundred will do.
_RESAMPLES = 200
_CHEAP_RESAMPLES = 1000


@dataclass(frozen=True)
class Pooled:
    metric: Metric
    average: float
    scores: dict[Any, float]
    parts: list[Predictions]  # in the order of `scores`
    clusters: list[np.ndarray]  # each row's split group, or else its own number

    @classmethod
    def of(
        cls,
        data: Predictions,
        groups: Any,
        clusters: np.ndarray,
        metric: Metric,
        grouping: Grouping,
    ) -> Self:
        parts = grouping.split(data, groups)
        scores = grouping.score(metric, parts)
        # The clusters ride in the place of the predictions, to be split by the same rules.
        part_clusters = grouping.split(replace(data, y_pred=clusters), groups)
        return cls(
            metric,
            metric(data),
            scores,
            [parts[label] for label in scores],
            [part_clusters[label].y_pred for label in scores],
        )

    def resample(self, n_clusters: int) -> np.ndarray:
        """Return each group's score in each resample of the clusters, or NaN where it has none.

        Every estimator and seed gets the same resamples, which is what pairs them.
        """
        metric = self.metric
        if metric.func is accuracy_score and not metric.kwargs:
            return metric.sign * self._resample_accuracy(n_clusters)
        with warnings.catch_warnings():
            # The groups' own scores have given any warning that is about the user's data.
            warnings.simplefilter("ignore")
            return np.array([self._score(counts) for counts in _draws(n_clusters, _RESAMPLES)])

    def _score(self, counts: np.ndarray) -> list[float]:
        drawn = (
            part[np.repeat(np.arange(len(part)), counts[clusters])]
            for part, clusters in zip(self.parts, self.clusters, strict=True)
        )
        return [
            self.metric(part) if len(part) and self.metric.can_score(part.y_true) else math.nan
            for part in drawn
        ]

    def _resample_accuracy(self, n_clusters: int) -> np.ndarray:
        clusters = np.concatenate(self.clusters)
        right = np.concatenate([part.y_true == part.y_pred for part in self.parts])
        starts = np.cumsum([0, *map(len, self.parts[:-1])])
        weights = (counts[clusters] for counts in _draws(n_clusters, _CHEAP_RESAMPLES))
        with np.errstate(invalid="ignore"):
            return np.array(
                [np.add.reduceat(w * right, starts) / np.add.reduceat(w, starts) for w in weights]
            )


def _draws(n_clusters: int, n_resamples: int) -> Iterator[np.ndarray]:
    """Yield how often each cluster is drawn, the same at every call."""
    rng = np.random.default_rng(0)
    for _ in range(n_resamples):
        yield np.bincount(rng.integers(n_clusters, size=n_clusters), minlength=n_clusters)
