"""Examine a column of metadata: does it predict the label, and do a model's errors follow it?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from skood._evaluation.folds import deal
from skood._evaluation.intervals import Estimate, contrast
from skood._inputs.data import Data
from skood._utils.seeding import Seed
from skood.inspection._findings import MARGIN_OVER_CHANCE, MIN_ROWS, UNKNOWN, ColumnFinding
from skood.inspection._metadata import Column, Split

_FOLDS = 5
_RANGE_OF_MIN_GAP = (0.01, 0.05)
# So many of the falls that look surest get an exact interval.
_FINALISTS = 4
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
        y, n = self.data.y, self.data.n_classes
        cells = positions_by(np.where(side < 0, 2 * n, 2 * y + side), 2 * n + 1)
        return [cells[2 * label : 2 * label + 2] for label in range(n)]

    def balanced_accuracy(self, hits: np.ndarray, inflation: float = 1) -> Estimate:
        n, clusters = self.data.n_classes, self.data.split_groups
        classes = positions_by(self.data.y, n)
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
        if not cells or not min(map(len, cells)):
            return UNKNOWN
        factors = np.tile([1, -1], len(pairs)) / len(pairs)
        return contrast(self.right, cells, factors, self.data.split_groups, 1 - self.risk)

    def min_gap_from(self, accuracy: Any) -> Any:
        """Where errors are rare, it is enough that they double."""
        usual = np.clip(np.nan_to_num(1 - accuracy, nan=1), *_RANGE_OF_MIN_GAP)
        return usual if self.min_gap is None else self.min_gap


class Fall(NamedTuple):
    """How much less accurate the model is in one class on the second side of a split."""

    split: Split
    label: int
    gap: Estimate
    min_gap: float


def positions_by(codes: np.ndarray, n_codes: int) -> list[np.ndarray]:
    ends = np.bincount(codes, minlength=n_codes).cumsum()
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])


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
    splits, n_untried = column.splits(pooled, y, right)
    if not splits:
        finding._is_examined = finding._coincides
        return finding, sides

    split = max(splits, key=lambda each: np.ptp(_shares_on_second_side(each, y)))
    if right is not None:
        split = _judge(finding, split, _surest_fall(splits, n_untried, evidence), evidence)
    # A few common values do not speak for all the rest.
    is_mostly_rare = np.mean(pooled > column.levels.max()) > 0.5
    finding._is_examined = bool(finding.is_available or finding.is_relied_on or not is_mostly_rare)
    if is_mostly_rare:
        finding._is_clear, finding.rows_needed = False, None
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


def _judge(finding: ColumnFinding, main: Split, fall: Fall | None, evidence: Evidence) -> Split:
    """Give the verdict, and return the split that shows it. `main` is most tied to the label."""
    classes, pairs = evidence.data.classes.tolist(), evidence.pairs(main.side)
    # A common class may show that there is no fall in it, while a rare one shows nothing.
    trials = [
        (
            evidence.gap(pair),
            evidence.min_gap_from(np.fmax.reduce(list(map(evidence.accuracy, pair)))),
        )
        for pair in pairs
    ]
    if fall is None:
        finding.settle(trials, len(evidence.data), can_rely=False)
        return main
    split, label, finding.gap, finding._min_gap = fall
    is_relied_on = fall.gap.low > fall.min_gap
    if finding.is_available and not is_relied_on:
        # A shortcut harms every class on its unusual side, which together may show what none does.
        shares = _shares_on_second_side(main, evidence.data.y)
        usual_first = [
            p[::-1] if s > shares.mean() else p for p, s in zip(pairs, shares, strict=True)
        ]
        gap = evidence.shared_by(2).gap(*(p for p in usual_first if min(map(len, p)) >= MIN_ROWS))
        least = evidence.min_gap_from(0)
        if is_relied_on := max(gap.low, -gap.high) > least:
            split, finding.gap, finding._min_gap, finding._is_over_classes = main, gap, least, True
    if is_relied_on or fall.gap.low > 0:
        trials.append((finding.gap, finding._min_gap))
    finding.settle(trials, len(evidence.data), can_rely=is_relied_on)
    pairs, finding._label = evidence.pairs(split.side), classes[label]
    finding.accuracy_by_class = evidence.accuracy_by_class(pairs)
    finding._counts = {k: tuple(map(len, p)) for k, p in zip(classes, pairs, strict=True)}
    return split


def _surest_fall(splits: list[Split], n_untried: int, evidence: Evidence) -> Fall | None:
    """Try each split in each class, and allow for the number of those trials."""
    y, n_classes = evidence.data.y, evidence.data.n_classes
    cells = [3 * y + split.side % 3 for split in splits]
    counts, rights = (
        np.reshape([np.bincount(each, w, 3 * n_classes) for each in cells], (-1, 3))[:, :2]
        for w in (None, evidence.right)
    )
    if not len(trials := np.flatnonzero(counts.min(axis=1) > 1)):
        return None
    evidence = evidence.shared_by(len(trials) + n_untried * n_classes)
    # Agresti and Coull's approximation picks the finalists.
    z = -ndtri(evidence.risk / 2)
    sizes = counts[trials] + z**2
    shares, plain = (rights[trials] + z**2 / 2) / sizes, rights[trials] / counts[trials]
    low = np.ptp(plain, axis=1) - z * np.sqrt((shares * (1 - shares) / sizes).sum(axis=1))
    orders = np.argsort([-low, evidence.min_gap_from(plain.max(axis=1)) - low], kind="stable")
    finalists = (divmod(each, n_classes) for each in np.unique(trials[orders[:, :_FINALISTS]]))
    falls = (_fall(splits[place], int(label), evidence) for place, label in finalists)
    return max(falls, key=lambda fall: (fall.gap.low > fall.min_gap, fall.gap.low))


def _fall(split: Split, label: int, evidence: Evidence) -> Fall:
    first, second = (np.flatnonzero((evidence.data.y == label) & (split.side == k)) for k in (0, 1))
    if evidence.accuracy(first) < evidence.accuracy(second):
        split, first, second = split.turned(), second, first
    min_gap = float(evidence.min_gap_from(evidence.accuracy(first)))
    return Fall(split, label, evidence.gap((first, second)), min_gap)


def _shares_on_second_side(split: Split, y: np.ndarray) -> np.ndarray:
    return np.bincount(y, split.side == 1) / np.maximum(np.bincount(y, split.side >= 0), 1)


def _sets_a_class_apart(column: Column, levels: np.ndarray, y: np.ndarray) -> bool:
    """Tell whether the column gives next to every row of some class, and next to no other row."""
    levels = np.unique(levels, return_inverse=True)[1]
    is_identifier = len(y) < _MIN_ROWS_A_LEVEL * (levels.max() + 1)
    sizes, numbers = np.bincount(levels), column.numbers
    ranked = None if numbers is None else np.sort(numbers[~np.isnan(numbers)])
    for rows in positions_by(y, y.max() + 1):
        n_others, guesses = len(y) - len(rows), []  # Each guess's rows in the class, and in all.
        if not is_identifier:
            present, own = np.unique(levels[rows], return_counts=True)
            is_guessed = own * n_others > (sizes[present] - own) * len(rows)
            guesses.append((own[is_guessed].sum(), sizes[present[is_guessed]].sum()))
        if numbers is not None and ranked is not None and np.isfinite(numbers[rows]).any():
            own = numbers[rows][~np.isnan(numbers[rows])]
            guesses.append((len(own), len(ranked) - ranked.searchsorted(own.min())))
            guesses.append((len(own), ranked.searchsorted(own.max(), side="right")))
        for hits, total in guesses:
            # A tiny class may lie within a hundredth of the rows by luck.
            is_exact = min(hits / len(rows), 1 - (total - hits) / n_others) >= _COINCIDES
            if is_exact and hits >= max(MIN_ROWS, total / 2):
                return True
    return False
