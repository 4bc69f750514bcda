"""One seed's out-of-fold predictions -> each group's score, and how it varies with the rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.metrics import accuracy_score

from skood.metrics._grouping import Grouping
from skood.metrics._metric import Metric
from skood.metrics._predictions import Predictions
from skood.metrics._resampling import resample

# Only a mean and a variance are read from the resamples, so a few hundred will do.
_RESAMPLES = 200
_CHEAP_RESAMPLES = 1000


@dataclass(frozen=True)
class Pooled:
    metric: Metric
    average: float
    scores: dict[Any, float]
    parts: list[Predictions]  # in the order of `scores`

    @classmethod
    def of(cls, data: Predictions, groups: Any, metric: Metric, grouping: Grouping) -> Self:
        parts = grouping.split(data, groups)
        scores = grouping.score(metric, parts)
        return cls(metric, metric(data), scores, [parts[label] for label in scores])

    def resample(self, n_clusters: int) -> np.ndarray:
        """Return each group's score in each resample of the clusters, or NaN where it has none.

        Every estimator and seed gets the same resamples, which is what pairs them.
        """
        is_cheap = self.metric.func is accuracy_score and not self.metric.kwargs
        n_resamples = _CHEAP_RESAMPLES if is_cheap else _RESAMPLES
        return resample(self.metric, self.parts, n_clusters, n_resamples, np.random.default_rng(0))
