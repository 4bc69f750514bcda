"""Turn each column of a frame into one column of numbers, in the same way for all later frames.

There is no one-hot encoding here: a corruption knows a column by its position, so that must stay.
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self

import narwhals.stable.v2 as nw
import numpy as np

from skood._inputs.containers import (
    columns_of,
    has_categorical_column,
    is_frame,
    is_missing,
    list_rows,
)
from skood._utils.warnings import warn_caller

Kind = Literal["numbers", "dates", "durations", "categories"]

# What a category that training never saw becomes.
NEW_CATEGORY = -1

_DAY = np.timedelta64(1, "D")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Column:
    """What a training column held. A missing value of any kind becomes NaN.

    A category becomes its position in `categories`. A duration becomes days, and a date days since
    1970 less `origin`, which keeps its hours and minutes within float32's precision.
    """

    kind: Kind = "numbers"
    categories: list | None = None
    origin: float = 0.0

    @classmethod
    def of(cls, cells: "Cells") -> Self:
        if cells.kind == "categories":
            _warn_of_doubtful_categories(cells)
            return cls("categories", sorted(set(map(_plain, cells.distinct)), key=str))
        if cells.kind == "dates":
            days = cells.numbers()
            return cls("dates", origin=float(np.floor(np.nanmedian(days))))
        return cls(cells.kind or "numbers")

    def encode(self, cells: "Cells") -> np.ndarray:
        if cells.kind is None:
            return np.full(len(cells), np.nan)
        if self.categories is not None:
            return self._positions(cells, self.categories)
        if cells.kind_of_values != self.kind:
            raise ValueError(
                f"{cells.where} holds {cells.example()!r}, but in training it held {self.kind}. "
                "Convert it, and leave a missing value empty."
            )
        return cells.numbers() - self.origin

    def _positions(self, cells: "Cells", categories: list) -> np.ndarray:
        values = list(map(_plain, cells.distinct))
        kinds, trained = ({isinstance(v, str) for v in each} for each in (values, categories))
        if not kinds <= trained:
            stray = next(value for value in values if isinstance(value, str) not in trained)
            raise ValueError(
                f"{cells.where} holds {stray!r}, but its categories in training were of another "
                f"type, such as {categories[0]!r}. Convert it to that type."
            )
        position = {category: place for place, category in enumerate(categories)}
        return cells.spread([position.get(value, NEW_CATEGORY) for value in values])


class Cells:
    """The values of a series or an array. `where` names it in messages."""

    def __init__(self, column: Any, where: str) -> None:
        self.column = column
        self.where = where
        self.is_declared = has_categorical_column(column)
        self._array = None if self.is_declared else _typed_array(column)

    def __len__(self) -> int:
        return len(self.column)

    @cached_property
    def kind(self) -> Kind | None:
        """What the column holds, or None if every value is missing."""
        found = self.kind_of_values
        return "categories" if self.is_declared and found else found

    @cached_property
    def kind_of_values(self) -> Kind | None:
        """The same, if it were not declared categorical."""
        if (array := self._array) is not None:
            kinds: dict[str, Kind] = {"M": "dates", "m": "durations"}
            return kinds.get(array.dtype.kind, "numbers") if (array == array).any() else None
        examples = {_kind_of(value): value for value in self.distinct}
        if len(examples) < 2:
            return next(iter(examples), None)
        if self.is_declared or all(isinstance(value, str) for value in self.distinct):
            return "categories"
        first, second = list(examples.values())[:2]
        raise ValueError(
            f"{self.where} mixes kinds of value, such as {first!r} and {second!r}. Convert it to "
            "numbers, or to categories with astype('category'), and leave a missing value empty."
        )

    @property
    def distinct(self) -> list:
        """The values that are not missing, once each."""
        return self._factorized[1]

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self._factorized[0] + 1, minlength=len(self.distinct) + 1)[1:]

    def numbers(self) -> np.ndarray:
        if (array := self._array) is None:
            return self.spread(list(map(_as_number, self.distinct)))
        if array.dtype.kind == "M":
            array = array - np.datetime64(0, "s")
        return array / _DAY if array.dtype.kind == "m" else array.astype(np.float64)

    def spread(self, numbers: list) -> np.ndarray:
        """Give each row the number of its value, from one for each of `distinct`."""
        return np.array([*numbers, np.nan], dtype=np.float64)[self._factorized[0]]

    def example(self) -> Any:
        """Return a value that is no number, if there is one."""
        return next((v for v in self.distinct if _kind_of(v) != "numbers"), self.distinct[0])

    @cached_property
    def _factorized(self) -> tuple[np.ndarray, list]:
        try:
            if hasattr(self.column, "factorize"):  # pandas does this ten times as fast.
                codes, distinct = self.column.factorize()
                return codes, distinct.tolist()
            values = list_rows(self.column)
            distinct = [value for value in dict.fromkeys(values) if not is_missing(value)]
        except (TypeError, NotImplementedError) as error:
            raise ValueError(
                f"{self.where} holds several values in a cell, such as lists or arrays. Give each "
                "value a column of its own."
            ) from error
        code_of = {value: code for code, value in enumerate(distinct)}
        return np.array([code_of.get(value, -1) for value in values], dtype=np.intp), distinct


def cells_by_column(X: Any, name: str) -> list[Cells]:
    """Split a frame, or rows in any other container."""
    if is_frame(X):
        labelled = zip(X.columns, columns_of(X), strict=True)
    else:
        labelled = enumerate(np.asarray(X, dtype=object).T)  # type: ignore[assignment]
    return [Cells(column, f"Column {label!r} of {name}") for label, column in labelled]


def _typed_array(column: Any) -> np.ndarray | None:
    """Return numbers, dates or durations, if the column's dtype says that it holds them."""
    if isinstance(column, np.ndarray):
        return None
    series = nw.from_native(column, series_only=True)
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        return series.cast(nw.Float64).to_numpy()
    if series.dtype in (nw.Date, nw.Datetime, nw.Duration):
        array = series.to_numpy()  # A time zone becomes UTC.
        return array if array.dtype.kind in "mM" else None
    return None


def _kind_of(value: Any) -> Kind:
    if isinstance(value, date | np.datetime64):
        return "dates"
    if isinstance(value, timedelta | np.timedelta64):
        return "durations"
    if isinstance(value, complex):
        raise ValueError(f"Complex data not supported, such as {value}. Pass real numbers.")
    if isinstance(value, Real | Decimal | np.bool_):
        return "numbers"
    if isinstance(value, tuple | list | dict | set | np.ndarray):
        raise ValueError(f"A cell holds several values, {value!r}. Give each a column of its own.")
    return "numbers" if isinstance(value, str) and _spells_a_number(value) else "categories"


def _spells_a_number(text: str) -> bool:
    try:
        return "_" not in text and not np.isinf(float(text))
    except ValueError:
        return False


def _as_number(value: Any) -> float:
    if isinstance(value, datetime) and value.tzinfo:
        return (value - _EPOCH) / timedelta(days=1)
    if isinstance(value, date | np.datetime64):
        return float((np.array(value, "M8[us]") - np.datetime64(0, "us")) / _DAY)
    if isinstance(value, timedelta | np.timedelta64):
        return float(np.timedelta64(value) / _DAY)
    return float(value)


def _plain(value: Any) -> Any:
    """Return what opens under any version of pandas or numpy, for a stored list of categories."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if type(value) in (str, int, float, bool) else str(value)


def _warn_of_doubtful_categories(cells: Cells) -> None:
    """Strings are categories by default, which is of no use for numbers, dates, ids or notes."""
    if cells.is_declared or len(cells.distinct) <= 20:
        return
    others = [value for value in cells.distinct if _kind_of(value) != "numbers"]
    if len(others) <= 3 and len(cells.distinct) > 10 * len(others):
        warn_caller(
            f"{cells.where} holds numbers but for {', '.join(map(repr, others))}, so it is read as "
            "categories, with no order. If those mean a missing value, read the file with "
            "na_values. If it does hold categories, say so with astype('category')."
        )
    elif 2 * np.count_nonzero(cells.counts == 1) > cells.counts.sum():
        warn_caller(
            f"{cells.where} is read as categories, but most of its values occur once, so next to "
            "nothing can be learned from it. Drop an id, parse dates, and give text or paths of "
            "images to FrozenFeatures."
        )
