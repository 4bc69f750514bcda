"""Score every candidate on the same held-out rows: steadily to choose, and by counts to report."""

from dataclasses import dataclass, replace
from itertools import compress
from statistics import fmean
from typing import Self

import numpy as np

from skood._evaluation.cells import best_threshold, margins_of
from skood._evaluation.gains import Worst, gain
from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood._evaluation.scores import Score, resample
from skood._inputs.data import Data
from skood._robust.criteria import Criterion, Group, scorable

_N_RESAMPLES = 400
# A candidate is clearly better if an interval of this level lies above 0: 90% sure, on one side.
CLEAR = 0.8
# Among fewer clusters hardly any gain would be clear, so the choice goes by the rows.
_MIN_CLUSTERS = 20
_MIN_DISTINCT_SCORES = 30


@dataclass
class Scorer:
    """The mean of the `criteria` on the rows at `held`, by the estimates of `Cells`.

    If it `places_threshold`, that is the one that suits the worst group. With more than two classes
    none is placed: evening them all out costs far more than it gains.
    """

    criteria: list[Criterion]
    held: np.ndarray
    data: Data
    places_threshold: bool = False

    def __post_init__(self) -> None:
        self.y = self.data.y[self.held]
        self.cells = [each.cells(self.held, self.data) for each in self.criteria]
        self.of_worst = list(compress(self.cells, (each.is_worst_group for each in self.criteria)))
        self.standard_error = max(each.standard_error for each in self.cells)

    def __call__(self, logits: np.ndarray) -> float:
        margins = margins_of(logits, self.y)
        return fmean(
            each.score(margins) if each in self.of_worst else each.mean(margins)
            for each in self.cells
        )

    def threshold(self, logits: np.ndarray) -> np.ndarray | None:
        """Return what `predict` should add to the logits."""
        is_placed = self.places_threshold and self.of_worst and len(self.cells[0].classes) == 2
        return best_threshold(logits, self.y, self.of_worst) if is_placed else None

    def at_its_threshold(self, logits: np.ndarray) -> float:
        shift = self.threshold(logits)
        return self(logits if shift is None else logits + shift)

    def threshold_carries_over(self, logits: np.ndarray, fold: np.ndarray) -> bool:
        """Tell whether the other folds' threshold helps each fold's model, as it must the last one.

        Coarse scores, such as one tree's, have other steps in each fit.
        """
        if len(np.unique(logits[fold == 0, 0])) < _MIN_DISTINCT_SCORES:
            return False
        shifted = logits.copy()
        for number in np.unique(fold) if np.ptp(fold) else ():
            others = replace(self, held=self.held[fold != number])
            if (shift := others.threshold(logits[fold != number])) is not None:
                shifted[fold == number] += shift
        return self(shifted) >= self(logits)


@dataclass(frozen=True)
class HeldOut:
    """Each candidate's predicted classes for the rows at `held`. All meet the same resamples."""

    predictions: list[np.ndarray]
    held: np.ndarray
    data: Data
    seed: int

    @property
    def has_few_clusters(self) -> bool:
        clusters = self.data.split_groups
        return clusters is not None and len(np.unique(clusters[self.data.active])) < _MIN_CLUSTERS

    def for_choice(self) -> Self:
        by_row = replace(self, data=replace(self.data, split_groups=None))
        return by_row if self.has_few_clusters else self

    def by_group(self, groups: list[Group], weight: np.ndarray | None = None) -> list[list[Score]]:
        """Return each candidate's accuracy in each group, by default without the class weights."""
        data, held, accuracy = self.data, self.held, Metric.resolve("accuracy")
        weight = data.without_class_weights().weight if weight is None else weight
        clusters = held if data.split_groups is None else data.split_groups[held]
        truth = Predictions(data.y[held], data.y[held], weight[held], clusters).renumbered()
        places = [np.flatnonzero(np.isin(held, group.positions)) for group in groups]
        parts = [replace(truth, y_pred=each)[rows] for each in self.predictions for rows in places]
        scores = [
            Score(accuracy, *each) for each in zip(parts, accuracy.of_each(parts), strict=True)
        ]
        resample(scores, truth.cluster_codes.max() + 1, _N_RESAMPLES, self.seed)
        return [scores[start : start + len(groups)] for start in range(0, len(scores), len(groups))]

    def accuracy(self, weight: np.ndarray | None = None) -> list[Worst]:
        return worst_of(self.by_group([Group("all", self.held)], weight))

    def score(self, criteria: list[Criterion]) -> list[Worst]:
        """Return each candidate's mean over the `criteria`."""
        by_criterion = (
            worst_of(self.by_group(scorable(each.groups, self.held, self.data)[0]))
            if each.is_worst_group
            else self.accuracy(each.weight)
            for each in criteria
        )
        return list(map(Worst.mean, zip(*by_criterion, strict=True)))


def worst_of(by_candidate: list[list[Score]]) -> list[Worst]:
    return [Worst.of([scores]) for scores in by_candidate]


def is_clearly_ahead(one: Worst, of: Worst) -> bool:
    return gain(one, of, CLEAR).low > 0


def plainest_unbeaten(
    scores: list[Worst], averages: list[Worst], ranks: list[tuple], among: list[int] | None = None
) -> int:
    """Return the candidate of the lowest rank that no other beats, and among equals the best.

    One beats another by a clearly higher score, or by a score that is no lower and a clearly higher
    average. With `among`, only those candidates take part.
    """

    def beats(a: int, b: int) -> bool:
        return scores[a].value >= scores[b].value and (
            is_clearly_ahead(scores[a], scores[b]) or is_clearly_ahead(averages[a], averages[b])
        )

    everyone = among or range(len(scores))
    unbeaten = (b for b in everyone if not any(beats(a, b) for a in everyone))
    return min(unbeaten, key=lambda k: (ranks[k], -scores[k].value))
