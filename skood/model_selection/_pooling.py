"""One seed's out-of-fold predictions -> each group's score, and how it varies with the rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.metrics import accuracy_score
from sklearn.utils import gen_even_slices
from sklearn.utils.parallel import Parallel, delayed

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


def resample_all(runs: list[Pooled], n_clusters: int, n_jobs: int | None) -> list[np.ndarray]:
    """Return each run's score of each group in each resample, or NaN where it has none.

    Every estimator and seed gets the same resamples, which is what pairs them.
    """
    metric, parts = runs[0].metric, [part for run in runs for part in run.parts]
    is_cheap = metric.func is accuracy_score and not metric.kwargs
    n_resamples = _CHEAP_RESAMPLES if is_cheap else _RESAMPLES
    # Drawing takes longer than scoring, so each worker draws once for all of its parts.
    columns = Parallel(n_jobs)(
        delayed(resample)(metric, parts[share], n_clusters, n_resamples, np.random.default_rng(0))
        for share in gen_even_slices(len(parts), effective_n_jobs(n_jobs))
    )
    return np.split(np.hstack(columns), np.cumsum([len(run.parts) for run in runs[:-1]]), axis=1)
