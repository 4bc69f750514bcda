"""What might be a suspect, where such candidates come from, and how each goes with the label."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from skood._inputs.data import Data
from skood._utils.reports import Block
from skood.inspection._findings import Suspect
from skood.inspection._metadata import Column
from skood.inspection._model import Predicted

# What moves the model ranks as if it had at least this correlation with the label.
_LEAST_LINK = 0.05
# A cut that explains this share of a number's variance divides two kinds of row.
_TWO_KINDS, _NEAR_BEST = 0.75, 0.85
# The label chooses a cut only if that beats the natural one by this factor.
_BETTER_CUT = 1.3
# The best of all cuts is about as lucky as a sum with so many degrees of freedom.
_FREEDOM_OF_CUT = 5
# The values of a column with more may be patients' numbers, and an audit may be stored.
_MAX_NAMED_VALUES = 50
_MIN_ROWS_OF_SIDE, _ROWS_FOR_FULL_SAY = 10, 30


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    """The rows that have something are on `side` 1, those that lack it on 0, and others on -1.

    `subjects` start a sentence about each side. `measure` gives the value for any rows, and a high
    `amount` makes a clear example. The labels chose the sides with so many degrees of `freedom`.
    Of those that pick the same rows, one with more `merit` is likelier to give the name.
    """

    name: str
    kind: str
    key: tuple
    measure: Callable[[Any], np.ndarray]
    side: np.ndarray
    subjects: tuple[str, str]
    amount: np.ndarray | None = None
    levels: np.ndarray | None = None  # The rows' categories, which say more than the sides.
    freedom: int = 1
    merit: float = 1
    reliability: float = 1
    is_named: bool = False
    is_always_tested: bool = False
    also: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list)
    parts: dict[str, np.ndarray] = field(default_factory=dict)  # Rows that a test judges apart.
    places: tuple[int, ...] = ()  # The columns that a test swaps.

    def turned(self) -> Self:
        side = np.where(self.side < 0, -1, 1 - self.side)
        amount = None if self.amount is None else -self.amount
        return replace(self, side=side, subjects=self.subjects[::-1], amount=amount)


class Link(NamedTuple):
    """For each column of a table, its class, and its correlations with that and with the model.

    The second is within the classes. Each has a z-score that allows for the clusters.
    """

    label: np.ndarray
    with_label: np.ndarray
    with_model: np.ndarray
    z_label: np.ndarray
    z_model: np.ndarray

    @property
    def score(self) -> np.ndarray:
        return _score(self.with_label, self.with_model)


class Links:
    """Correlations in which the classes count equally. `scores` are the model's, if it has any."""

    def __init__(self, data: Data, scores: np.ndarray | None) -> None:
        self.y, n_rows, n_classes = data.y, len(data), data.n_classes
        self.weight, counts = class_weights(self.y), np.bincount(self.y, minlength=n_classes)
        self.is_common = counts >= min(_MIN_ROWS_OF_SIDE, np.sort(counts)[-2])
        self._of_class = sparse.csr_array((1 / counts[self.y], (self.y, np.arange(n_rows))))
        units = np.arange(n_rows) if data.split_groups is None else data.split_groups
        self.of_unit = sparse.csr_array((np.ones(n_rows), (units, np.arange(n_rows))))
        shares = np.bincount(self.y, self.weight, n_classes)
        self._labels = (self.y[:, None] == np.arange(n_classes)) - shares
        self._scores = None if scores is None else self.within_classes(scores)

    def within_classes(self, values: np.ndarray) -> np.ndarray:
        return values - (self._of_class @ values)[self.y]

    def of(self, table: Any) -> Link:
        table = sparse.csc_array(table, dtype=np.float64)
        with_label = self._correlations(table, self._labels)
        with_model = np.ones_like(with_label)
        if self._scores is not None:
            with_model = self._correlations(table, self._scores)
        if with_label.shape[1] == 2:
            label = np.ones(len(with_label), dtype=np.int64)
        else:
            # A class that has the thing is easier to understand than one that lacks it.
            is_for = np.where(abs(with_label) > _LEAST_LINK, with_label, with_model) > 0
            scores = _score(with_label, with_model) * (1 + is_for)
            label = np.where(self.is_common, scores, -1).argmax(axis=1)
        own = np.arange(len(label)), label
        z_model = np.zeros(len(label))
        if self._scores is not None:
            z_model = self._z(table, self._scores, label)
        z_label = self._z(table, self._labels, label)
        return Link(label, with_label[own], with_model[own], z_label, z_model)

    def of_sides(self, sides: Sequence[np.ndarray]) -> Link:
        return self.of(np.column_stack(list(map(self.as_number, sides))))

    def scores(self, candidates: Sequence[Candidate], link: Link) -> np.ndarray:
        """With many classes, each category may point to one of its own."""
        scores = link.score
        for place, each in enumerate(candidates):
            if each.levels is not None and self.y.max() > 1:
                by_level = np.sort(self.of(indicators(each.levels)).score)[-self.y.max() :]
                scores[place] = max(scores[place], np.linalg.norm(by_level))
        return scores

    def as_number(self, side: np.ndarray) -> np.ndarray:
        """A row on neither side gets the average."""
        return np.where(side < 0, self.weight @ (side == 1) / (self.weight @ (side >= 0)), side)

    def _correlations(self, table: Any, targets: np.ndarray) -> np.ndarray:
        variances = self.weight @ table.power(2) - np.square(self.weight @ table)
        scales = np.sqrt(np.outer(variances.clip(min=0), self.weight @ np.square(targets)))
        return table.T @ (self.weight[:, None] * targets) / np.where(scales > 1e-9, scales, np.inf)

    def _z(self, table: Any, targets: np.ndarray, label: np.ndarray) -> np.ndarray:
        """Divide each covariance by the root of the sum of squares of the clusters' parts in it."""
        weighted, mean, parts = self.weight[:, None] * targets, self.weight @ table, table.copy()
        parts.data *= weighted[parts.indices, np.repeat(label, np.diff(parts.indptr))]
        parts, of_units = sparse.csc_array(self.of_unit @ parts), self.of_unit @ weighted
        crossed = parts.copy()
        crossed.data *= of_units[parts.indices, np.repeat(label, np.diff(parts.indptr))]
        squares = parts.power(2).sum(axis=0) - 2 * mean * crossed.sum(axis=0)
        squares += np.square(mean) * np.square(of_units).sum(axis=0)[label]
        return parts.sum(axis=0) / np.where(squares > 1e-24, np.sqrt(abs(squares)), np.inf)


def class_weights(y: np.ndarray) -> np.ndarray:
    """Return weights that add up to 1. The classes count equally, but stray labels for little."""
    weight = 1 / np.maximum(np.bincount(y), _ROWS_FOR_FULL_SAY)[y]
    return weight / weight.sum()


def indicators(codes: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _score(with_label: np.ndarray, with_model: np.ndarray) -> np.ndarray:
    # What coincides with the label cannot vary within a class, and rounding must not rank it.
    return (abs(with_label) + _LEAST_LINK) * np.maximum(abs(with_model), 1e-3)


class Source(ABC):
    """The candidates in one kind of input, and the features of a plain model of it.

    Candidates whose correlation within the classes reaches `alike` pick the same rows. `notes` are
    for the reader of the audit. `n_tried` counts what was looked at and gave no candidate.
    """

    alike: float
    n_tried = 0
    # If so, one that goes with the label only through another is joined to it too.
    joins_side_effects = False
    is_complete = True  # If not, a model cannot be cleared as a whole.

    def __init__(self) -> None:
        self.notes: list[str] = []

    @abstractmethod
    def plain_features(self) -> tuple[str, Any, Callable[[Any], Any] | None]:
        """Return what the features are, their table, and how to make them for altered rows."""

    @abstractmethod
    def candidates(self, links: Links, named: Sequence[tuple]) -> list[Candidate]:
        """`named` are the keys of the things to include whatever the rows show."""

    def may_join(self, first: Candidate, other: Candidate) -> bool:
        """Tell whether a verdict on the first could speak for both."""
        return True

    def join(self, group: list[Candidate]) -> Candidate:
        """Make one of those that pick the same rows. The first gives the name."""
        return replace(group[0], also=[each.name for each in group[1:]])

    def divided(self, candidate: Candidate, model: Predicted) -> list[Candidate]:
        """Set apart whatever part of a candidate the model does not read."""
        return [candidate]

    def signs(self, candidate: Candidate) -> np.ndarray | None:
        """Return 1 where `altered` takes the thing away, -1 where it does the opposite, or 0."""
        return None

    def altered(self, candidate: Candidate, rows: np.ndarray, rng: np.random.Generator) -> Any:
        """Return the `rows` as if they were on the other side, or None if that cannot be done."""
        return None

    def examples(self, suspects: list[Suspect]) -> Block | None:
        """Return what a notebook shows of the suspects' rows."""
        return None


def natural_cut(numbers: np.ndarray) -> tuple[float, float]:
    """Return Otsu's threshold, and the share of the variance that it explains."""
    cuts, _, explained = _cuts(numbers)
    return float(cuts[explained.argmax()]), float(explained.max())


def of_numbers(numbers: np.ndarray, links: Links, **fields: Any) -> list[Candidate]:
    """Cut a measurement where its values part, unless the label shows a much better place."""
    cuts, order, explained = _cuts(numbers)
    n_below = np.arange(1, len(numbers))
    is_cut = (explained > 0) & (np.minimum(n_below, n_below[::-1]) >= _MIN_ROWS_OF_SIDE)
    if not is_cut.any():
        return []
    y, weight = links.y[order], links.weight[order]
    below, totals = weight.cumsum()[:-1], np.bincount(y, weight)
    ties = np.zeros(len(cuts))
    for label in np.flatnonzero(links.is_common):
        lead = (weight * (y == label)).cumsum()[:-1] - totals[label] * below
        ties = np.maximum(ties, abs(lead) / np.sqrt(below * (1 - below)))
    natural, best = (np.where(is_cut, each, -1).argmax() for each in (explained, ties))
    are_two_kinds, merit = explained[natural] >= _TWO_KINDS, explained[natural] / _TWO_KINDS
    if are_two_kinds:
        # Otsu's threshold cuts into the wider kind, so it moves to where the values are sparsest.
        reach = len(cuts) // 100
        padded = np.pad(numbers[order].astype(np.float64), reach, "edge")
        gaps = padded[2 * reach + 1 :] - padded[: len(cuts)]
        natural = np.where(
            is_cut & (explained >= _NEAR_BEST * explained[natural]), gaps, -1
        ).argmax()
    place = best if ties[best] > _BETTER_CUT * ties[natural] else natural
    if are_two_kinds and place == natural:
        fields["measure"] = Above(fields["measure"], float(cuts[place]))
    side, freedom = (
        (numbers > cuts[place]).astype(np.int8),
        1 if place == natural else _FREEDOM_OF_CUT,
    )
    merit *= fields.pop("merit", 1)
    return [Candidate(side=side, amount=numbers, freedom=freedom, merit=merit, **fields)]


def of_column(
    column: Column, what: str, links: Links, data: Data, **fields: Any
) -> list[Candidate]:
    """Divide the values that are not missing in the way that goes best with the label."""
    known = np.flatnonzero(column.levels)
    if len(known) < 2 * _MIN_ROWS_OF_SIDE or len(np.unique(data.y[known])) < 2:
        return []
    column, units = column[known], None if data.split_groups is None else data.split_groups[known]
    splits = column.splits(pooled := column.pooled(units), data.y[known])[0]
    if column.numbers is None and len(splits) > 1:
        fields["levels"] = np.zeros(len(data), dtype=np.int64)
        fields["levels"][known] = pooled
    if not (
        splits := [s for s in splits if np.bincount(s.side, minlength=2).min() >= _MIN_ROWS_OF_SIDE]
    ):
        return []
    sides = np.full((len(splits), len(data)), -1, dtype=np.int8)
    sides[:, known] = [each.side for each in splits]
    link, freedom = links.of_sides(list(sides)), np.array([each.freedom for each in splits])
    # A quantity is best described by a cut. Where the label shows nothing, the model chooses.
    worth = np.where((freedom > 1) & (column.numbers is not None), 0.4, 1)
    by_label, by_model = (worth * np.square(z) - 3 * freedom for z in (link.z_label, link.z_model))
    best = (by_label if by_label.max() > 9 else by_model).argmax()
    names = splits[best].names
    if column.numbers is None and len(np.unique(column.levels)) > _MAX_NAMED_VALUES:
        names = "one of the other values", "one of certain values"
    low, high = (f"{what} is {name}" for name in names)
    fields["freedom"] = max(splits[best].freedom, min(len(splits), 3))
    return [Candidate(side=sides[best], subjects=(low, high), **fields)]


@dataclass(frozen=True)
class Above:
    measure: Callable[[Any], np.ndarray]
    cut: float

    def __call__(self, X: Any) -> np.ndarray:
        return self.measure(X) > self.cut


def _cuts(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the cuts between neighbours, the rows' order, and the variance that each explains."""
    ranked = numbers[order := np.argsort(numbers, kind="stable")].astype(np.float64)
    n_below = np.arange(1, len(ranked))
    between = np.square((ranked - ranked.mean()).cumsum()[:-1]) / (n_below * n_below[::-1])
    is_gap = np.diff(ranked) > 1e-6 * abs(ranked[1:])
    return (ranked[:-1] + ranked[1:]) / 2, order, is_gap * between / (ranked.var() or 1)
