"""Pool each seed's out-of-fold predictions, and compare the estimators on one metric."""

import math
import warnings
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.metrics import accuracy_score

from skood._evaluation.copies import with_copies
from skood._evaluation.gains import Worst, gain
from skood._evaluation.grouping import Grouping
from skood._evaluation.intervals import Estimate, estimate
from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood._evaluation.scores import Score, resample
from skood._inputs.groups import encode_groups
from skood._utils.sklearn_private import take_rows
from skood.model_selection._candidates import Candidate
from skood.model_selection._comparison import CONFIDENCE_LEVEL, Comparison, Row
from skood.model_selection._fitting import Run, count_warnings
from skood.model_selection._group_table import Group, GroupScore

# Only a mean and a variance are read from the resamples, so a few hundred will do.
_RESAMPLES, _CHEAP_RESAMPLES = 200, 1000


class Pooled(NamedTuple):
    """One run's score on all its rows, and in each group that has one."""

    average: float
    groups: dict[Any, Score]


@dataclass(frozen=True)
class Truth:
    """What is known of every row when the predictions are scored."""

    y: np.ndarray
    groups: Any  # each row's label, or a membership matrix
    codes: np.ndarray  # of each row's group, or of its combination of overlapping groups
    split_groups: np.ndarray | None
    clusters: np.ndarray  # of each row's split group and copies, or else its own number
    has_copies: bool

    @classmethod
    def check(
        cls, X: Any, y: np.ndarray, groups: Any, split_groups: Any, overlapping: bool
    ) -> Self:
        if groups is None:
            raise ValueError("groups is None. Pass the group of each row, such as its site.")
        codes, labels = encode_groups(groups, n_rows=len(y))
        if not overlapping:
            groups = np.fromiter(labels, dtype=object, count=len(labels))[codes]
        split_groups = Predictions(y, y, None).clustered_by(split_groups).clusters
        joined = with_copies(split_groups, X, y)
        clusters = Predictions(y, y, None, joined).cluster_codes
        return cls(y, groups, codes, split_groups, clusters, joined is not split_groups)

    def check_scorable(self, metric: Metric, grouping: Grouping) -> None:
        """Refuse now what would fail only after every fit, as "f1" does for strings."""
        parts = grouping.split(Predictions(self.y, self.y, None), self.groups)
        if not any(metric.can_score(part.y_true) for part in parts.values()):
            raise ValueError(
                f"{metric.name} compares classes, but each group holds only one. Leave the class "
                "out of groups, or use a metric that is defined on one class, such as accuracy."
            )
        classes = np.unique(self.y)
        with warnings.catch_warnings(action="ignore"):
            faultless = classes if metric.takes_labels else np.eye(len(classes))
            metric, data = metric.bind(Predictions(classes, faultless, None), classes)
            if metric.is_known:
                metric(data)

    def pool(self, run: Run, metric: Metric, grouping: Grouping) -> Pooled:
        data = Predictions.check(self.y[run.rows], run.scored(metric), None)
        data = Predictions(data.y_true, data.y_pred, None, self.clusters[run.rows])
        metric, data = metric.bind(data, np.unique(self.y))
        parts = grouping.split(data, take_rows(self.groups, run.rows))
        return Pooled(metric(data), grouping.score(metric, parts))

    def describe(self, runs: list[Run], positive: Any, grouping: Grouping) -> dict[Any, Group]:
        """Return the size of each group among the rows that were tested, by its label."""
        rows = np.unique(np.concatenate([run.rows for run in runs]))
        data = Predictions(self.y[rows], self.y[rows], None)
        parts = grouping.split(data, take_rows(self.groups, rows))
        positives = grouping.count_positives(positive, parts) or {}
        described = {}
        for key, part in parts.items():
            group, label = key if grouping.by_class else (key, None)
            described[key] = Group(group, label, len(part), positives.get(key))
        return described


@dataclass(frozen=True)
class Trial:
    candidates: dict[str, Candidate]
    baseline: str
    runs: dict[str, list[Run]]  # one for each seed
    truth: Truth
    positive: Any  # the class whose rows are counted, if there are two

    def compare_on(self, metric: Metric, grouping: Grouping, n_jobs: int | None) -> Comparison:
        truth, of_baseline = self.truth, self.runs[self.baseline]
        pooled = {
            n: [truth.pool(r, metric, grouping) for r in runs] for n, runs in self.runs.items()
        }
        scores = [s for seeds in pooled.values() for each in seeds for s in each.groups.values()]
        n_resamples = _CHEAP_RESAMPLES if metric.func is accuracy_score else _RESAMPLES
        resample(scores, truth.clusters.max() + 1, n_resamples, seed=0, n_jobs=n_jobs)
        worst = {n: Worst.of([[*s.groups.values()] for s in seeds]) for n, seeds in pooled.items()}

        groups = truth.describe(of_baseline, self.positive, grouping)
        found = {name: _by_group(seeds) for name, seeds in pooled.items()}
        return Comparison(
            metric=metric.name,
            baseline=self.baseline,
            seeds=[run.seed for run in of_baseline],
            group_scores={n: {k: e.value for k, e in each.items()} for n, each in found.items()},
            group_intervals={n: {k: e[1:] for k, e in each.items()} for n, each in found.items()},
            predictions={n: {r.seed: r.columns for r in runs} for n, runs in self.runs.items()},
            warnings={n: c for n, runs in self.runs.items() if (c := count_warnings(runs))},
            _rows=[self._row(name, pooled[name], worst, metric) for name in pooled],
            _scores=[
                GroupScore(metric.name, name, group, *found[name].get(label, [math.nan] * 3))
                for name in pooled
                for label, group in groups.items()
            ],
            _n_fits=sum(len(run.fits) for run in of_baseline),
            _unit="rows" if truth.split_groups is None else "split_groups",
            _positive=self.positive,
            _has_copies=truth.has_copies,
        )

    def _row(self, name: str, seeds: list[Pooled], worst: dict[str, Worst], metric: Metric) -> Row:
        # Bonferroni's correction: among many methods, one would otherwise win by luck.
        level = 1 - (1 - CONFIDENCE_LEVEL) / (len(worst) - 1)
        difference, low, high = gain(worst[name], worst[self.baseline], level)
        undecided = "no interval" if math.isnan(low) else "unclear"
        outcome = "better" if low > 0 else "worse" if high < 0 else undecided
        if name == self.baseline:
            outcome, low, high = "baseline", math.nan, math.nan
        scores, averages = worst[name].by_seed, np.array([each.average for each in seeds])
        if not metric.greater_is_better:
            scores, difference, low, high = -scores, 0 - difference, -high, -low
        return Row(
            estimator=name,
            worst=fmean(scores),
            worst_std=_spread(scores),
            average=fmean(averages),
            average_std=_spread(averages),
            difference=difference,
            low=low,
            high=high,
            outcome=outcome,
            fit_time=fmean(fit.seconds for run in self.runs[name] for fit in run.fits),
            labels=self.candidates[name].labels,
        )


def _by_group(seeds: list[Pooled]) -> dict[Any, Estimate]:
    """Return each group's mean over the seeds at which it has a score."""
    labels = dict.fromkeys(label for each in seeds for label in each.groups)
    return {
        label: estimate([s.groups[label] for s in seeds if label in s.groups], CONFIDENCE_LEVEL)
        for label in labels
    }


def _spread(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else math.nan
