"""The finished fits -> a comparison on one metric."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skood.metrics._grouping import Grouping
from skood.metrics._metric import Metric
from skood.model_selection._candidates import Candidate
from skood.model_selection._comparison import CONFIDENCE_LEVEL, Comparison
from skood.model_selection._fitting import Fit, count_warnings, out_of_fold
from skood.model_selection._folds import Fold
from skood.model_selection._group_table import Score
from skood.model_selection._interval import WorstScore
from skood.model_selection._pooling import resample_all
from skood.model_selection._summary import summarise, summarise_groups
from skood.model_selection._truth import Truth


@dataclass(frozen=True)
class Trial:
    candidates: dict[str, Candidate]
    baseline: str
    folds: dict[int, list[Fold]]  # by seed
    fits: dict[str, dict[int, list[Fit]]]  # by name, seed and fold
    truth: Truth
    unit: str
    positive: Any  # the class whose rows are counted, if there are two

    def score(
        self, number: int, metric: Metric, grouping: Grouping, n_jobs: int | None
    ) -> Comparison:
        """Compare on `metric`, whose place among the metrics of the fits is `number`."""
        rows = {seed: np.concatenate([t for _, t in folds]) for seed, folds in self.folds.items()}
        pooled, worst, means, intervals = {}, {}, {}, {}
        for name, by_seed in self.fits.items():
            scored = {s: np.concatenate([f.scored[number] for f in by_seed[s]]) for s in by_seed}
            pooled[name] = [self.truth.pool(rows[s], scored[s], metric, grouping) for s in rows]
        all_runs = [run for runs in pooled.values() for run in runs]
        resampled = iter(resample_all(all_runs, self.truth.n_clusters, n_jobs))
        for name, runs in pooled.items():
            resamples = [next(resampled) for _ in runs]
            worst[name] = WorstScore.of(runs, resamples)
            means[name], intervals[name] = summarise_groups(runs, resamples)

        tested = np.unique(np.concatenate([*rows.values()]))
        groups = self.truth.describe(tested, self.positive, grouping)
        fits = {name: [f for run in runs.values() for f in run] for name, runs in self.fits.items()}
        # Bonferroni's correction: among many methods, one would otherwise win by luck.
        level = 1 - (1 - CONFIDENCE_LEVEL) / (len(fits) - 1)
        return Comparison(
            metric=metric.name,
            baseline=self.baseline,
            seeds=list(self.folds),
            group_scores=means,
            group_intervals=intervals,
            predictions=self._predictions,
            warnings={name: counts for name in fits if (counts := count_warnings(fits[name]))},
            _rows=[
                summarise(each, fits[name], pooled[name], worst[name], worst[self.baseline], level)
                for name, each in self.candidates.items()
            ],
            _scores=[
                Score(
                    metric.name,
                    name,
                    group,
                    means[name].get(label, math.nan),
                    *intervals[name].get(label, (math.nan, math.nan)),
                )
                for name in fits
                for label, group in groups.items()
            ],
            _n_fits=len(fits[self.baseline]),
            _unit=self.unit,
            _positive=self.positive,
        )

    @cached_property
    def _predictions(self) -> dict[str, dict[int, dict[str, np.ndarray]]]:
        return {
            name: {seed: out_of_fold(fits, self.folds[seed]) for seed, fits in by_seed.items()}
            for name, by_seed in self.fits.items()
        }
