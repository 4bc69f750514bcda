"""Columns of metadata as codes, and the ways to split the rows in two by each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from skood._inputs.cells import Cells, has_plain_dtype
from skood._inputs.containers import as_container, columns_of, has_categorical_column, is_frame

_BINS = 10
# Values with fewer rows are examined together.
_RARE = 10
OTHER_VALUES = "anything else"
# Of more values or classes than this, only the most unusual ones give a split.
_MAX_SPLITS = 12
_VALUES_NAMED, _CHARACTERS_OF_VALUE = 3, 30


class Split(NamedTuple):
    """Each row's side, which is 0, 1, or -1 for neither, and the two sides in words.

    It was chosen by the labels with so many degrees of `freedom`.
    """

    side: np.ndarray
    names: tuple[str, str]
    freedom: int = 1

    def turned(self) -> "Split":
        side = np.where(self.side < 0, -1, 1 - self.side)
        return self._replace(side=side, names=self.names[::-1])


@dataclass(frozen=True)
class Column:
    """A level for each row's value, where missing is 0, and the values as numbers if they are."""

    code: str  # The expression that picks it out of `metadata`.
    values: np.ndarray
    levels: np.ndarray
    numbers: np.ndarray | None = None
    is_binned: bool = False

    @classmethod
    def read(cls, column: Any, code: str) -> Self:
        """Many-valued numbers and dates are cut into tenths."""
        values = column.tolist() if hasattr(column, "tolist") else list(column)
        given, is_declared = np.fromiter(values, object), has_categorical_column(column)
        if not has_plain_dtype(column):
            several = list | tuple | dict | set | np.ndarray
            column = np.fromiter((repr(v) if isinstance(v, several) else v for v in values), object)
        cells = Cells(column, code)
        if is_declared or (kind := cells.kind) in ("categories", None):
            usual = np.append(cells.usual, -1)[cells.codes]
            given[usual >= 0] = np.fromiter(cells.distinct, dtype=object)[usual[usual >= 0]]
            return cls(code, given, _levels(usual, usual >= 0))
        numbers = cells.quantities(kind).values
        codes = _levels(numbers, known := ~np.isnan(numbers))
        if codes.max() <= _BINS:
            return cls(code, given, codes)
        # Whole numbers that recur may be ids, such as hospitals', whose order means nothing.
        are_whole = kind == "numbers" and (numbers[known] == numbers[known].round()).all()
        if is_binned := not are_whole or np.median(np.bincount(codes)[codes[known]]) < _RARE:
            codes[known] = 1 + _bins(numbers[known])
        return cls(code, given, codes, numbers, is_binned)

    def __getitem__(self, rows: np.ndarray) -> Self:
        numbers = None if self.numbers is None else self.numbers[rows]
        return replace(self, values=self.values[rows], levels=self.levels[rows], numbers=numbers)

    def pooled(self, clusters: np.ndarray | None) -> np.ndarray:
        """Return the levels, where those that are rare or in one cluster share a new code."""
        counts = np.bincount(self.levels)
        is_rare = counts < _RARE
        if clusters is not None:
            is_rare |= np.bincount(np.unique(np.c_[self.levels, clusters], axis=0)[:, 0]) < 2
        return np.where(is_rare[self.levels], len(counts), self.levels)

    def splits(
        self, pooled: np.ndarray, y: np.ndarray, right: np.ndarray | None = None
    ) -> tuple[list[Split], int]:
        """Return the splits to try, and the number of others that they were picked from.

        Whether the model is `right` only picks among many single values.
        """
        levels, first = np.unique(pooled, return_index=True)
        if len(levels) < 2:
            return [], 0

        def name(level: Any) -> str:
            return self._name(level, first[levels.searchsorted(level)])

        if len(levels) == 2:
            low, high = sorted(levels, key=name)
            return [Split((pooled == high).astype(np.int8), (name(low), name(high)))], 0
        singles = tried = levels[levels == 0] if self.is_binned else levels
        if len(singles) > 2 * _MAX_SPLITS:
            tried = _most_unusual(pooled, y, right)
        found = [Split((pooled == k).astype(np.int8), (OTHER_VALUES, name(k))) for k in tried]
        found += self._cuts()
        sizes, totals = np.bincount(pooled), np.bincount(y)
        for label in [1] if len(totals) == 2 else np.argsort(-totals, kind="stable")[:_MAX_SPLITS]:
            is_usual = np.bincount(pooled, y == label) > sizes * totals[label] / len(y)
            if 1 < is_usual.sum() < len(levels) - 1:
                largest = sorted(np.flatnonzero(is_usual), key=lambda level: -sizes[level])
                named = "one of " + ", ".join(map(name, largest[:_VALUES_NAMED]))
                more = f" and {n} more" if (n := len(largest[_VALUES_NAMED:])) else ""
                names = OTHER_VALUES, named + more
                found.append(Split(is_usual[pooled].astype(np.int8), names, len(levels) - 1))
        return found, len(singles) - len(tried)

    def _cuts(self) -> Iterator[Split]:
        """Cut above each tenth, and below one that many rows share."""
        if self.numbers is None:
            return
        is_known = self.levels > 0
        for edge in np.unique(_tenths(self.numbers[is_known])):
            is_edge = self.numbers == edge
            shown = _show(self.values[is_edge.argmax()]).strip("'")
            cuts = [(self.numbers > edge, f"up to {shown}", f"above {shown}")]
            if _is_common(is_edge.sum(), is_known.sum()):
                cuts.append((self.numbers >= edge, f"below {shown}", f"at least {shown}"))
            for is_high, low, high in cuts:
                if np.ptp(is_high[is_known].astype(int)):
                    yield Split(np.where(is_known, is_high, -1), (low, high))

    def as_nuisance(self, split: Split) -> str:
        """Return code for what `split` is about, in a form that `nuisance=` learns from."""
        if any(np.array_equal(split.side == side, self.levels == 0) for side in (0, 1)):
            # `nuisance` would take these values for unknown, and infer them.
            return f"pandas.Series({self.code}).isna()"
        # It also refuses infinity.
        is_infinite = self.numbers is not None and np.isinf(self.numbers).any()
        return f"pandas.Series({self.code}).rank(pct=True)" if is_infinite else self.code

    def _name(self, level: int, row: int) -> str:
        if level > self.levels.max():
            return "a rare value"
        if level == 0 or not self.is_binned:
            return _show(self.values[row]) if level else "missing"
        assert self.numbers is not None
        values, numbers = (each[self.levels == level] for each in (self.values, self.numbers))
        ends = (_show(values[place]) for place in (numbers.argmin(), numbers.argmax()))
        return " to ".join(dict.fromkeys(ends))


def read_metadata(metadata: Any, n_rows: int) -> dict[str, Column]:
    if (metadata := as_container(metadata, "metadata")) is None:
        return {}
    if is_frame(metadata) or isinstance(metadata, Mapping):
        columns = columns_of(metadata) if is_frame(metadata) else metadata.values()
        keys = metadata.columns if is_frame(metadata) else metadata
        named = [(str(k), c, f"metadata[{k!r}]") for k, c in zip(keys, columns, strict=True)]
    else:
        named = [(str(getattr(metadata, "name", None) or "metadata"), metadata, "metadata")]
    read = {}
    for name, column, expression in named:
        column = as_container(column, expression)
        shape = getattr(column, "shape", None) or np.shape(np.asarray(column, dtype=object))
        if tuple(shape) != (n_rows,):
            raise ValueError(
                f"Column {name!r} of metadata has shape {tuple(shape)}, but there are {n_rows} "
                "rows. Pass a frame, or a dict of columns with one value for each row."
            )
        if name in read:
            raise ValueError(f"metadata has two columns named {name!r}. Rename one.")
        read[name] = read_column(column, expression)
    return read


def read_column(column: Any, code: str) -> Column:
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM":
        # Python has no nanoseconds, for which numpy would give a bare count.
        column = column.astype(f"{column.dtype.kind}8[us]")
    return Column.read(column, code)


def _levels(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Number the `known` values from 1, in the order in which they first occur."""
    _, first, codes = np.unique(values[known], return_index=True, return_inverse=True)
    levels = np.zeros(len(values), dtype=np.int64)
    levels[known] = 1 + first.argsort().argsort()[codes]
    return levels


def _tenths(numbers: np.ndarray) -> np.ndarray:
    return np.quantile(numbers, np.arange(1, _BINS) / _BINS, method="lower")


def _is_common(count: Any, n_rows: int) -> Any:
    return count >= max(_RARE, n_rows / (2 * _BINS))


def _bins(numbers: np.ndarray) -> np.ndarray:
    """Number the tenths. A value that many rows share has a bin to itself."""
    edges = np.unique(_tenths(numbers))
    common = edges[_is_common((numbers[:, None] == edges).sum(axis=0), len(numbers))]
    return edges.searchsorted(numbers) + common.searchsorted(numbers, side="right")


def _most_unusual(levels: np.ndarray, y: np.ndarray, right: np.ndarray | None) -> np.ndarray:
    """Return the levels that have most rows, or errors, beyond what is usual in some class."""
    totals = np.bincount(y)
    cells, cell, counts = np.unique(
        levels * len(totals) + y, return_inverse=True, return_counts=True
    )
    level, label = np.divmod(cells, len(totals))
    pairs = [(counts, np.bincount(levels)[level] * totals[label] / len(y))]
    if right is not None:
        pairs.append((np.bincount(cell, ~right), counts * (np.bincount(y, ~right) / totals)[label]))
    orders = (np.argsort(-abs(np.sqrt(seen + 1) - np.sqrt(usual + 1))) for seen, usual in pairs)
    return np.unique([list(dict.fromkeys(level[order].tolist()))[:_MAX_SPLITS] for order in orders])


def _show(value: Any) -> str:
    if isinstance(value, str):
        is_long = len(value) > _CHARACTERS_OF_VALUE
        return repr(str(value[:_CHARACTERS_OF_VALUE]) + "..." * is_long)
    return f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
