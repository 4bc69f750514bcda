"""A clue's link with the label, as the environments show it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skood._inputs.data import Data
from skood._inputs.rows import Rows
from skood._methods.blood.clues import Clue
from skood._methods.blood.stability import Profile, Sites

_N_BINS, _MIN_ROWS_OF_LEVEL, _MAX_LEVELS = 16, 10, 64


@dataclass(frozen=True, eq=False)
class Link:
    """The `clue` is of the rows of `sites`, or of what a `view` makes of them."""

    clue: Clue
    sites: Sites
    view: Callable[[Data], Rows] = lambda data: data.rows

    def values_of(self, data: Data) -> np.ndarray:
        return self.clue.measure(self.view(data))

    def among(self, sites: Sites) -> Self:
        """Return the same link in other rows."""
        clue = replace(self.clue, values=self.values_of(sites.data), scores=None)
        return replace(self, clue=clue, sites=sites)

    @cached_property
    def levels(self) -> np.ndarray:
        """Quantiles, or the common categories and one for the rest. A gap is -1."""
        values, counts = self.clue.values, self.sites.weight > 0
        if self.clue.is_quantity:
            known = values[counts & ~np.isnan(values)]
            edges = np.quantile(known if len(known) else 0.0, np.arange(1, _N_BINS) / _N_BINS)
            # A value that many rows share gets a level of its own.
            places = edges.searchsorted(values) + edges.searchsorted(values, "right")
            return np.where(np.isnan(values), -1, places)
        codes = np.unique(values, return_inverse=True)[1]
        sizes = np.bincount(codes, counts)
        ranks = np.argsort(np.argsort(-sizes, kind="stable"))
        return np.where((sizes < _MIN_ROWS_OF_LEVEL) | (ranks >= _MAX_LEVELS), 0, 1 + ranks)[codes]

    @cached_property
    def evidence(self) -> np.ndarray:
        """What the clue adds to each row's logits."""
        return self.sites.evidence(self.levels)[self.levels] * (self.levels >= 0)[:, None]

    @cached_property
    def guesses(self) -> np.ndarray:
        return self.evidence.argmax(axis=1)

    def contradicts(self, label: np.ndarray | int) -> np.ndarray:
        """Return where it points to another class than `label`. A gap points to none."""
        return (self.guesses != label) & (self.levels >= 0)

    @property
    def scores(self) -> np.ndarray:
        if self.clue.is_quantity:
            return self.clue.values[:, None]
        return self.evidence[:, 1:] if self.evidence.shape[1] == 2 else self.evidence

    @cached_property
    def columns(self) -> np.ndarray:
        """Each form in which a model might read it, standardised."""
        columns = self.clue.scores
        if columns is None:
            columns = np.hstack([self.evidence[:, 1:], *[self.scores] * self.clue.is_quantity])
        columns = np.nan_to_num(columns - np.nanmean(columns, axis=0))
        return columns / columns.std(axis=0).clip(min=1e-30)

    @cached_property
    def profile(self) -> Profile:
        return self.sites.profile(self.scores)

    def spread(self, significance: float, leaving_out: np.ndarray | bool = False) -> float:
        levels = np.where(leaving_out, -1, self.levels)
        return self.sites.spread(levels, self.profile, significance)

    @cached_property
    def accuracies(self) -> np.ndarray:
        """The balanced accuracy in each environment where it varies, and NaN in the others."""
        accuracies = self.sites.balanced_accuracies(self.guesses, self.levels >= 0)
        return np.where(self.profile.precisions > 0, accuracies, np.nan)

    @cached_property
    def skill(self) -> float:
        """The environments' mean balanced accuracy, from 0 at chance to 1. A gap is a guess."""
        accuracies = self.sites.balanced_accuracies(self.guesses)[self.profile.precisions > 0]
        return self.sites.as_skill(accuracies.mean()) if len(accuracies) else 0

    def likeness(self, others: list[Self]) -> float:
        """Return its highest correlation with the `others`, within the classes and environments."""
        bases = []
        for table in (self.evidence, np.hstack([each.evidence for each in others])):
            vectors, sizes, _ = np.linalg.svd(self.sites.within(table), full_matrices=False)
            bases.append(vectors[:, sizes > max(1e-3 * sizes[0], 1e-9)])
        return float(np.linalg.svd(bases[0].T @ bases[1], compute_uv=False).max(initial=0))
