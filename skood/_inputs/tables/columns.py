"""Turn each column of a frame into one column of numbers, in the same way for all later frames.

There is no one-hot encoding here: a corruption knows a column by its position, so that must stay.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from skood._inputs.cells import Cells, key_of, number_in
from skood._inputs.containers import spread
from skood._inputs.spelling import BLANKS, MIN_ROWS, Kind, fold

# What a category becomes if training saw it in too few rows, or in none.
NEW_CATEGORY = -1

# float32 has seven digits, of which a column that varies less than this would waste four.
_LEAST_RANGE = 1e-4
# Smaller ranges than this are rounding error in a constant column.
_ROUNDING = 1e-12
# More unknown remarks than this are no slip, in a column that had none or some in training.
_SHARE_OF_FIRST_MARKERS, _SHARE_OF_MARKERS = 0.1, 0.5


@dataclass(frozen=True)
class Column:
    """How a training column was read. A missing value of any kind becomes NaN.

    A category becomes its position in `categories`, which `counts` rows held. A duration becomes
    days, and a date days since 1970. Taking off `origin` keeps the last digits within float32's
    precision. `convention` says how to read "1,234" or "01/02/2024". `markers` are the common
    remarks among the numbers, or None if there were no remarks. An "empty" column is ignored.

    The fields are stored. A model that has no `counts` knows each category by one exact spelling.
    """

    kind: Kind | Literal["empty"] = "numbers"
    categories: list | None = None
    origin: float = 0.0
    counts: list[int] | None = None
    ignores_case: bool = False
    convention: str | None = None
    markers: list[str] | None = None

    @classmethod
    def of(cls, cells: Cells, kind: Kind | None) -> Self:
        if kind is None:
            return cls("empty")
        if kind == "categories":
            return cls._of_categories(cells)
        values, markers, convention = cells.quantities(kind)
        if kind == "dates":
            origin = np.floor(np.nanmedian(values))
        else:
            origin = origins_of(values[:, None])[0]
        common = sorted(marker for marker, count in markers.items() if count >= MIN_ROWS)
        return cls(
            kind, origin=float(origin), convention=convention, markers=common if markers else None
        )

    @classmethod
    def _of_categories(cls, cells: Cells) -> Self:
        totals = np.bincount(cells.usual, cells.counts, minlength=len(cells.distinct))
        kept = np.flatnonzero((totals > 0) & (cells.counts >= MIN_ROWS)).tolist()
        kept.sort(key=lambda place: (cells.keys[place], str(cells.distinct[place])))
        values = [_plain(cells.distinct[place]) for place in kept]
        if cells.has_strings:  # read_csv may leave numbers among a long column's codes.
            values = [v if isinstance(v, str) else key_of(v) for v in values]
        counts = totals[kept].astype(int).tolist()
        return cls("categories", values, counts=counts, ignores_case=cells.ignores_case)

    @property
    def is_plain(self) -> bool:
        """Whether all that there is to do to typed numbers is to take off `origin`."""
        return self.kind in ("numbers", "empty") and self.convention is self.markers is None

    def encode(self, cells: Cells) -> np.ndarray:
        if self.kind == "empty":
            return np.full(len(cells), np.nan)
        if self.kind == "categories":
            return cells.spread(self.positions(cells))
        values, markers, _ = cells.quantities(self.kind, self.convention)
        unknown = {text: n for text, n in markers.items() if text not in (self.markers or ())}
        most = _SHARE_OF_FIRST_MARKERS * len(cells)
        if self.markers is not None:
            most = max(_SHARE_OF_MARKERS * len(cells), MIN_ROWS)
        if sum(unknown.values()) > most:
            example = next(v for v in cells.distinct if key_of(v) in unknown)
            raise cells.not_of_kind(self.kind, example)
        return values - self.origin

    def positions(self, cells: Cells) -> list[float]:
        """Return the position in `categories` of each distinct value, or NaN for a blank."""
        values = list(map(_plain, cells.distinct))
        found: dict[Any, float] = {each: j for j, each in enumerate(self.categories or ())}
        found |= {value: np.nan for value in values if self.is_blank(value)}
        if others := [value for value in values if value not in found]:
            found |= zip(others, self._positions_of_others(others, cells.where), strict=True)
        return [found[value] for value in values]

    def is_blank(self, value: Any) -> bool:
        """A common blank, such as "?", is among the `categories` for an export to list it."""
        return self.counts is not None and isinstance(value, str) and fold(value) in BLANKS

    def _positions_of_others(self, values: list, where: str) -> Iterator[int]:
        categories = self.categories or []
        key = key_of if self.ignores_case else lambda value: str(value).strip()
        by_key = {key(each): j for j, each in enumerate(categories) if self.counts is not None}
        # A batch that holds only 02139 or 250.83 comes from read_csv as numbers.
        by_number = {number_in(each): j for j, each in enumerate(categories)}
        by_number.pop(None, None)
        has_strings = any(isinstance(each, str) for each in categories)
        for value in values:
            if key(value) in by_key or not categories or (has_strings and isinstance(value, str)):
                yield by_key.get(key(value), NEW_CATEGORY)
            elif by_number and number_in(value) is not None:
                yield by_number.get(number_in(value), NEW_CATEGORY)
            else:
                raise ValueError(
                    f"{where} holds {value!r}, but its categories in training were of another "
                    f"type, such as {categories[0]!r}. Convert it to that type."
                )

    def commonest(self, most: int) -> np.ndarray:
        """Return the positions of at most this many categories, in order."""
        if self.counts is None:
            return np.arange(len(self.categories or ()))
        return np.sort(np.argsort(np.negative(self.counts), kind="stable")[:most])


def origins_of(table: np.ndarray) -> np.ndarray:
    """Return the middle of each column that varies too little for its size, and 0 for the rest."""
    origins = middles_of_narrow(table, _LEAST_RANGE)
    # The middle half of a sample shows it too where a code such as -999 widens the range.
    sample = np.sort(table[spread(len(table))], axis=0)
    quartiles = np.outer([1, 3], (sample == sample).sum(axis=0)) // 4
    inner = middles_of_narrow(np.take_along_axis(sample, quartiles, axis=0), _LEAST_RANGE)
    return np.where(origins == 0, inner, origins)


def middles_of_narrow(table: np.ndarray, least_range: float) -> np.ndarray:
    if table.dtype.itemsize <= 2 or table.dtype == np.float32:
        return np.zeros(table.shape[1])
    low, high = (each.reduce(table).astype(np.float64) for each in (np.fmin, np.fmax))
    with np.errstate(invalid="ignore", over="ignore"):
        span, size = high - low, np.abs(high)
        return np.where((span > _ROUNDING * size) & (span < least_range * size), low + span / 2, 0)


def _plain(value: Any) -> Any:
    """Return what opens under any version of pandas or numpy, for a stored list of categories."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if type(value) in (str, int, float, bool) else str(value)
