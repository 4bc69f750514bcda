"""Examine a column of metadata: does it predict the label, and do a model's errors follow it?"""

from functools import partial
from typing import NamedTuple

import numpy as np

from skood._evaluation.folds import deal
from skood._evaluation.intervals import Estimate, contrast
from skood._utils.seeding import Seed
from skood.inspection._findings import LARGE_GAP, MARGIN_OVER_CHANCE, MIN_ROWS, ColumnFinding
from skood.inspection._metadata import Column, Split

_FOLDS = 5
_RANGE_OF_MIN_GAP = (0.01, 0.05)
_COINCIDES = 0.99
# With fewer rows to a value, a column is an identifier, which may well have one label throughout.
_MIN_ROWS_A_LEVEL = 20


class Outcomes(NamedTuple):
    """Each row's class as a code, whether the model is right about it, and its split group."""

    y: np.ndarray
    right: np.ndarray | None
    clusters: np.ndarray | None

    def subset(self, rows: np.ndarray) -> "Outcomes":
        right = None if self.right is None else self.right[rows]
        if self.clusters is None:
            return Outcomes(self.y[rows], right, None)
        return Outcomes(self.y[rows], right, np.unique(self.clusters[rows], return_inverse=True)[1])


class Fall(NamedTuple):
    """How much less accurate the model is in one class on the second side of a split."""

    split: Split
    label: int
    gap: Estimate
    min_gap: float

    @property
    def is_reliance(self) -> bool:
        return self.gap.low > self.min_gap


def examine_columns(
    columns: dict[str, Column],
    outcomes: Outcomes,
    classes: list,
    risk: float,
    min_gap: float | None,
    seed: Seed,
) -> tuple[dict[str, ColumnFinding], dict[str, np.ndarray]]:
    """Return the findings, the strongest first, and the split of the rows that each is about."""
    findings, sides = {}, {}
    for name, column in columns.items():
        sample = _sample_of(column, outcomes)
        share = risk / len(columns) / (1 if sample is None else 2)
        examine = partial(_examine, column, outcomes, classes, share, min_gap, seed)
        found = [examine(rows) for rows in (sample, np.arange(len(outcomes.y))) if rows is not None]
        findings[name], sides[name] = max(found, key=lambda each: _strength(each[0]))
    return dict(sorted(findings.items(), key=lambda item: _strength(item[1]), reverse=True)), sides


def balanced_accuracy(
    right: np.ndarray, y: np.ndarray, clusters: np.ndarray | None, risk: float, inflation: float = 1
) -> Estimate:
    classes = [np.flatnonzero(y == label) for label in range(y.max() + 1)]
    return contrast(
        right, classes, [1 / len(classes)] * len(classes), clusters, 1 - risk, inflation
    )


def _strength(finding: ColumnFinding) -> tuple:
    fall = finding.gap.low if finding.gap and finding.is_relied_on else 0
    verdicts = bool(finding.is_relied_on), finding.is_available, finding._is_examined
    return *verdicts, fall, finding.accuracy.value


def _examine(
    column: Column,
    outcomes: Outcomes,
    classes: list,
    risk: float,
    min_gap: float | None,
    seed: Seed,
    rows: np.ndarray,
) -> tuple[ColumnFinding, np.ndarray]:
    """Return the finding, and each row's side of the split that it is about, or -1.

    `risk` is this column's share of the chance that any interval misses.
    """
    sides = np.full(len(outcomes.y), -1)
    column, outcomes = column[rows], outcomes.subset(rows)
    y, n_classes = outcomes.y, len(classes)
    pooled = column.pooled(outcomes.clusters)
    guesses = _guess_out_of_fold(pooled, outcomes, seed.numpy())
    # Each row both teaches and tests, which doubles the variance if the column tells nothing.
    accuracy = balanced_accuracy(guesses == y, y, outcomes.clusters, risk, inflation=2)
    finding = ColumnFinding(
        accuracy,
        is_available=accuracy.low > 1 / n_classes + MARGIN_OVER_CHANCE,
        is_relied_on=None if outcomes.right is None else False,
        n_rows=len(rows),
        _coincides=_sets_a_class_apart(column, pooled, y),
    )
    if not (splits := list(column.splits(pooled, y))):
        finding._is_examined = finding._coincides
        return finding, sides

    split = max(splits, key=lambda each: np.ptp(_shares_on_second_side(each, y)))
    if outcomes.right is not None:
        finding._may_hide_reliance = _may_hide_reliance(split, outcomes, risk)
        if fall := _surest_fall(splits, outcomes, risk, min_gap):
            split, label, finding.gap, finding._min_gap = fall
            finding.is_relied_on, finding._label = fall.is_reliance, classes[label]
            for name, pair in zip(classes, _cells(split, y), strict=True):
                means = (outcomes.right[cell].mean() if len(cell) else np.nan for cell in pair)
                finding.accuracy_by_class[name] = tuple(map(float, means))
                finding._counts[name] = tuple(map(len, pair))
    # A few common values do not speak for all the rest.
    is_mostly_rare = np.mean(pooled > column.levels.max()) > 0.5
    finding._is_examined = bool(finding.is_available or finding.is_relied_on or not is_mostly_rare)
    finding.sides, finding._code, sides[rows] = split.names, column.as_nuisance(split), split.side
    if finding.is_available:
        shares = _shares_on_second_side(split, y)
        is_typical = split.side == (shares > shares.mean())[y]
        is_wrong = np.zeros(len(y), dtype=bool) if outcomes.right is None else ~outcomes.right
        order = np.argsort(is_wrong == is_typical, kind="stable")
        order = order[split.side[order] >= 0]
        finding.typical_rows = rows[order[is_typical[order]]]
        finding.contradicting_rows = rows[order[~is_typical[order]]]
    return finding, sides


def _sample_of(column: Column, outcomes: Outcomes) -> np.ndarray | None:
    """Return the rows that have a value, if the column may have been filled in for a sample."""
    known = np.flatnonzero(column.levels)
    if len(known) < len(column.levels) / 2 and len(np.unique(column.levels[known])) > 1:
        sample = outcomes.subset(known)
        has_classes = np.bincount(sample.y, minlength=outcomes.y.max() + 1).min() >= MIN_ROWS
        if has_classes and (sample.clusters is None or sample.clusters.any()):
            return known
    return None


def _guess_out_of_fold(
    levels: np.ndarray, outcomes: Outcomes, rng: np.random.Generator
) -> np.ndarray:
    """Guess the class of which a row's value holds the largest share, in the other folds."""
    y = outcomes.y
    folds = deal(y, outcomes.clusters, _FOLDS, rng)
    levels = np.unique(levels, return_inverse=True)[1]
    counts = np.zeros((_FOLDS, levels.max() + 1, y.max() + 1))
    np.add.at(counts, (folds, levels, y), 1)
    others = counts.sum(axis=0) - counts
    shares = others / np.maximum(others.sum(axis=1, keepdims=True), 1)
    return shares.argmax(axis=2)[folds, levels]


def _surest_fall(
    splits: list[Split], outcomes: Outcomes, risk: float, min_gap: float | None
) -> Fall | None:
    """Try each split in each class, and allow for the number of those trials."""
    y, right, clusters = outcomes
    assert right is not None
    trials = [
        (split, label)
        for split in splits
        for label, pair in enumerate(_cells(split, y))
        if min(map(len, pair)) > 1
    ]
    falls = []
    for split, label in trials:
        first, second = (np.flatnonzero((y == label) & (split.side == side)) for side in (0, 1))
        if is_turned := right[first].mean() < right[second].mean():
            first, second = second, first
        gap = contrast(right, [first, second], [1, -1], clusters, 1 - risk / len(trials))
        # Where errors are rare, it is enough that they double.
        usual = float(np.clip(1 - right[first].mean(), *_RANGE_OF_MIN_GAP))
        falls.append((Fall(split, label, gap, usual if min_gap is None else min_gap), is_turned))
    if not falls:
        return None
    fall, is_turned = max(falls, key=lambda each: (each[0].is_reliance, each[0].gap.low))
    side, names = fall.split
    turned = Split(np.where(side < 0, -1, 1 - side), names[::-1])
    return fall._replace(split=turned) if is_turned else fall


def _may_hide_reliance(split: Split, outcomes: Outcomes, risk: float) -> bool:
    """A common class may show that there is no fall in it, while a rare one shows nothing."""
    y, right, clusters = outcomes
    assert right is not None
    for first, second in _cells(split, y):
        if not (len(first) and len(second)):
            return True
        gap = contrast(right, [first, second], [1, -1], clusters, 1 - risk)
        if max(gap.high, -gap.low) > LARGE_GAP:
            return True
    return False


def _cells(split: Split, y: np.ndarray) -> list[list[np.ndarray]]:
    """Return the rows of each class on each side."""
    sides = [np.flatnonzero(split.side == side) for side in (0, 1)]
    return [[rows[y[rows] == label] for rows in sides] for label in range(y.max() + 1)]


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
