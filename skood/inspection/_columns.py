"""Examine a column of metadata: does it predict the label, and do a model's errors follow it?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from skood._evaluation.folds import deal
from skood._evaluation.intervals import Estimate, contrast
from skood._inputs.data import Data
from skood._utils.seeding import Seed
from skood.inspection._findings import MARGIN_OVER_CHANCE, MIN_ROWS, ColumnFinding
from skood.inspection._metadata import Column, Split

_FOLDS = 5
_RANGE_OF_MIN_GAP = (0.01, 0.05)
# An interval that reaches this fall in accuracy cannot rule out heavy reliance.
_LARGE_GAP = 0.4
_COINCIDES = 0.99
# With fewer rows to a value, a column is an identifier, which may well have one label throughout.
_MIN_ROWS_A_LEVEL = 20

Pair = Sequence[np.ndarray]  # The rows of one class on each of two sides.


@dataclass(frozen=True)
class Evidence:
    """The labels, whether the model is `right` about each, and how sure a finding must be.

    `risk` is the chance that any interval made from this misses.
    """

    data: Data
    right: np.ndarray | None
    risk: float
    min_gap: float | None

    def subset(self, rows: np.ndarray) -> Self:
        right = None if self.right is None else self.right[rows]
        return replace(self, data=self.data.subset(rows), right=right)

    def shared_by(self, n_intervals: int) -> Self:
        return replace(self, risk=self.risk / n_intervals)

    def pairs(self, side: np.ndarray) -> list[Pair]:
        y, sides = self.data.y, [np.flatnonzero(side == k) for k in (0, 1)]
        return [[rows[y[rows] == label] for rows in sides] for label in range(self.data.n_classes)]

    def balanced_accuracy(self, hits: np.ndarray, inflation: float = 1) -> Estimate:
        n, clusters = self.data.n_classes, self.data.split_groups
        classes = [np.flatnonzero(self.data.y == label) for label in range(n)]
        return contrast(hits, classes, [1 / n] * n, clusters, 1 - self.risk, inflation)

    def accuracy(self, rows: np.ndarray) -> float:
        assert self.right is not None
        return float(self.right[rows].mean()) if len(rows) else np.nan

    def accuracy_by_class(self, pairs: list[Pair]) -> dict:
        accuracies = [tuple(map(self.accuracy, pair)) for pair in pairs]
        return dict(zip(self.data.classes.tolist(), accuracies, strict=True))

    def gap(self, *pairs: Pair) -> Estimate:
        """Estimate the mean fall in the model's accuracy from a pair's first side to its second."""
        assert self.right is not None
        cells = [rows for pair in pairs for rows in pair]
        factors = np.tile([1, -1], len(pairs)) / len(pairs)
        return contrast(self.right, cells, factors, self.data.split_groups, 1 - self.risk)


class Fall(NamedTuple):
    """How much less accurate the model is in one class on the second side of a split."""

    split: Split
    label: int
    gap: Estimate
    min_gap: float


def examine_columns(
    columns: dict[str, Column], evidence: Evidence, seed: Seed
) -> tuple[dict[str, ColumnFinding], dict[str, np.ndarray]]:
    """Return the findings, the strongest first, and the split of the rows that each is about."""
    findings, sides = {}, {}
    for name, column in columns.items():
        subsets = [*_samples_of(column, evidence.data), np.arange(len(evidence.data))]
        share = evidence.shared_by(len(columns) * len(subsets))
        found = [_examine(column, share, rows, seed) for rows in subsets]
        findings[name], sides[name] = max(found, key=lambda each: _strength(each[0]))
    return dict(sorted(findings.items(), key=lambda item: _strength(item[1]), reverse=True)), sides


def may_be_large(gap: Estimate) -> bool:
    return max(gap.high, -gap.low) > _LARGE_GAP


def _strength(finding: ColumnFinding) -> tuple:
    fall = finding.gap.low if finding.gap and finding.is_relied_on else 0
    verdicts = bool(finding.is_relied_on), finding.is_available, finding._is_examined
    return *verdicts, fall, finding.accuracy.value


def _examine(
    column: Column, evidence: Evidence, rows: np.ndarray, seed: Seed
) -> tuple[ColumnFinding, np.ndarray]:
    """Return the finding, and each row's side of the split that it is about, or -1."""
    sides = np.full(len(evidence.data), -1)
    column, evidence = column[rows], evidence.subset(rows)
    data, y, right = evidence.data, evidence.data.y, evidence.right
    pooled = column.pooled(data.split_groups)
    guesses = _guess_out_of_fold(pooled, data, seed.numpy())
    # Each row both teaches and tests, which doubles the variance if the column tells nothing.
    accuracy = evidence.balanced_accuracy(guesses == y, inflation=2)
    finding = ColumnFinding(
        accuracy,
        is_available=accuracy.low > 1 / data.n_classes + MARGIN_OVER_CHANCE,
        is_relied_on=None if right is None else False,
        n_rows=len(rows),
        _coincides=_sets_a_class_apart(column, pooled, y),
    )
    if not (splits := list(column.splits(pooled, y))):
        finding._is_examined = finding._coincides
        return finding, sides

    split = max(splits, key=lambda each: np.ptp(_shares_on_second_side(each, y)))
    if right is not None:
        # A common class may show that there is no fall in it, while a rare one shows nothing.
        finding._may_hide_reliance = any(
            not min(map(len, pair)) or may_be_large(evidence.gap(pair))
            for pair in evidence.pairs(split.side)
        )
        if fall := _surest_fall(splits, evidence):
            split, label, finding.gap, finding._min_gap = fall
            classes, pairs = data.classes.tolist(), evidence.pairs(split.side)
            finding.is_relied_on, finding._label = fall.gap.low > fall.min_gap, classes[label]
            finding.accuracy_by_class = evidence.accuracy_by_class(pairs)
            finding._counts = {k: tuple(map(len, p)) for k, p in zip(classes, pairs, strict=True)}
    # A few common values do not speak for all the rest.
    is_mostly_rare = np.mean(pooled > column.levels.max()) > 0.5
    finding._is_examined = bool(finding.is_available or finding.is_relied_on or not is_mostly_rare)
    finding.sides, finding._code, sides[rows] = split.names, column.as_nuisance(split), split.side
    if finding.is_available:
        shares = _shares_on_second_side(split, y)
        is_typical = split.side == (shares > shares.mean())[y]
        is_wrong = np.zeros(len(y), dtype=bool) if right is None else ~right
        order = np.argsort(is_wrong == is_typical, kind="stable")
        order = order[split.side[order] >= 0]
        finding.typical_rows = rows[order[is_typical[order]]]
        finding.contradicting_rows = rows[order[~is_typical[order]]]
    return finding, sides


def _samples_of(column: Column, data: Data) -> Iterator[np.ndarray]:
    """Yield the rows that have a value, if the column may have been filled in for a sample."""
    known = np.flatnonzero(column.levels)
    if len(known) < len(data) / 2 and len(np.unique(column.levels[known])) > 1:
        has_classes = np.bincount(data.y[known], minlength=data.n_classes).min() >= MIN_ROWS
        if has_classes and (data.split_groups is None or np.ptp(data.split_groups[known])):
            yield known


def _guess_out_of_fold(levels: np.ndarray, data: Data, rng: np.random.Generator) -> np.ndarray:
    """Guess the class of which a row's value holds the largest share, in the other folds."""
    folds = deal(data.y, data.split_groups, _FOLDS, rng)
    levels = np.unique(levels, return_inverse=True)[1]
    counts = np.zeros((_FOLDS, levels.max() + 1, data.n_classes))
    np.add.at(counts, (folds, levels, data.y), 1)
    others = counts.sum(axis=0) - counts
    shares = others / np.maximum(others.sum(axis=1, keepdims=True), 1)
    return shares.argmax(axis=2)[folds, levels]


def _surest_fall(splits: list[Split], evidence: Evidence) -> Fall | None:
    """Try each split in each class, and allow for the number of those trials."""
    trials = [
        (split, label)
        for split in splits
        for label, pair in enumerate(evidence.pairs(split.side))
        if min(map(len, pair)) > 1
    ]
    falls = (_fall(split, label, evidence.shared_by(len(trials))) for split, label in trials)
    return max(falls, key=lambda fall: (fall.gap.low > fall.min_gap, fall.gap.low), default=None)


def _fall(split: Split, label: int, evidence: Evidence) -> Fall:
    first, second = (np.flatnonzero((evidence.data.y == label) & (split.side == k)) for k in (0, 1))
    if evidence.accuracy(first) < evidence.accuracy(second):
        split, first, second = split.turned(), second, first
    # Where errors are rare, it is enough that they double.
    usual = float(np.clip(1 - evidence.accuracy(first), *_RANGE_OF_MIN_GAP))
    min_gap = usual if evidence.min_gap is None else evidence.min_gap
    return Fall(split, label, evidence.gap((first, second)), min_gap)


def _shares_on_second_side(split: Split, y: np.ndarray) -> np.ndarray:
    return np.bincount(y, split.side == 1) / np.maximum(np.bincount(y, split.side >= 0), 1)


def _sets_a_class_apart(column: Column, levels: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether the column gives next to every row of some class, and next to no other row."""
    levels = np.unique(levels, return_inverse=True)[1]
    is_identifier = len(y) < _MIN_ROWS_A_LEVEL * (levels.max() + 1)
    for inside in np.eye(y.max() + 1, dtype=bool)[y].T:
        guesses = []
        if not is_identifier:
            own, others = (np.bincount(levels, rows) / rows.sum() for rows in (inside, ~inside))
            guesses.append((own > others)[levels])
        if column.numbers is not None and np.isfinite(values := column.numbers[inside]).any():
            guesses += [column.numbers >= np.nanmin(values), column.numbers <= np.nanmax(values)]
        for guess in guesses:
            # A tiny class may lie within a hundredth of the rows by luck.
            is_exact = min(guess[inside].mean(), 1 - guess[~inside].mean()) >= _COINCIDES
            if is_exact and inside[guess].sum() >= max(MIN_ROWS, guess.sum() / 2):
                return True
    return False
