"""The one reader of a column. It says whether that holds numbers, dates, durations or categories.

`X`, `y`, `groups`, `nuisance`, weights and metadata all come here, in whatever container.
"""

from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from skood._inputs.containers import (
    columns_of,
    has_categorical_column,
    is_frame,
    is_missing,
    list_rows,
)
from skood._inputs.spelling import (
    ABBREVIATIONS,
    GAPS,
    Kind,
    Spelling,
    case_matters,
    days_since_1970,
    fold,
)

_DAY = np.timedelta64(1, "D")


class Quantities(NamedTuple):
    """Each row's number, or NaN. Dates are days since 1970, and durations are days.

    `markers` are the folded remarks that stood for numbers, such as "haemolysed", with their rows.
    """

    values: np.ndarray
    markers: dict[str, int]
    convention: str | None = None


class Cells:
    """The values of a series or an array. `where` names it in messages.

    With a mask of the rows that are `counted`, no other row makes a value common.
    """

    def __init__(self, column: Any, where: str, counted: np.ndarray | None = None) -> None:
        self.column = column
        self.where = where
        self.counted = counted
        self.is_declared = has_categorical_column(column)
        self._array = None if self.is_declared else _typed_array(column)
        self.is_typed = self._array is not None  # Its dtype says numbers, dates or durations.

    def __len__(self) -> int:
        return len(self.column)

    @cached_property
    def kind(self) -> Kind | None:
        """What the column holds, or None if every value is missing."""
        if self.is_declared:
            return "categories" if self.distinct else None
        return self.kind_of_values

    @cached_property
    def kind_of_values(self) -> Kind | None:
        """The same, if it were not declared categorical."""
        if len(self._types) > 1:
            first, second = list(self._types.values())[:2]
            raise ValueError(
                f"{self.where} mixes kinds of value, such as {first!r} and {second!r}. Convert it "
                "to one kind, or to categories with astype('category')."
            )
        if not self.has_strings:
            return next(iter(self._types), None)
        return self._spelling.kind(self._count(self.codes))

    @property
    def has_strings(self) -> bool:
        return not self.is_typed and any(isinstance(value, str) for value in self.distinct)

    @property
    def distinct(self) -> list:
        """The values that are not missing, once each."""
        return self._factorized[1]

    @property
    def codes(self) -> np.ndarray:
        """Each row's position in `distinct`, or -1 if it is missing."""
        return self._factorized[0]

    @cached_property
    def counts(self) -> np.ndarray:
        return self._count(self.codes if self.counted is None else self.codes[self.counted])

    @cached_property
    def keys(self) -> list[str]:
        return list(map(key_of, self.distinct))

    @cached_property
    def ignores_case(self) -> bool:
        folded, written = set(self.keys), [str(value).strip() for value in self.distinct]
        if len(folded) == len(set(written)):
            return True
        # A slip would be rare, or would touch every letter. So A, a and b are three values.
        least = self.counts.sum() / (2 * len(written))
        common = {text for text, n in zip(written, self.counts, strict=True) if n >= least}
        is_doubled = {text.swapcase() in common for text in common}
        are_letters = (
            all(len(t) == 1 and t.isalpha() for t in folded) and not folded & ABBREVIATIONS
        )
        is_deliberate = (
            are_letters and is_doubled == {True, False} and len(written) < 2 * len(folded)
        )
        return not (is_deliberate or case_matters(folded))

    @cached_property
    def usual(self) -> np.ndarray:
        """For each of `distinct`, the position of the commonest spelling of the same category."""
        keys = self.keys if self.ignores_case else [str(value).strip() for value in self.distinct]
        if len(set(keys)) == len(keys):
            return np.arange(len(keys))
        # Ties do not go by the order of the rows, so that two samples agree more often.
        ranks = list(zip(self.counts.tolist(), map(str, self.distinct), strict=True))
        best = {keys[place]: place for place in sorted(range(len(keys)), key=ranks.__getitem__)}
        return np.array([best[key] for key in keys])

    def quantities(self, kind: Kind, convention: str | None = None) -> Quantities:
        """Read the values as this `kind`, which may be the one that the training rows had."""
        if other := self._types.keys() - {kind}:
            raise self.not_of_kind(kind, self._types[other.pop()])
        if (array := self._array) is not None:
            if array.dtype.kind == "M":
                array = array - np.datetime64(0, "s")
            return Quantities(array / _DAY if array.dtype.kind == "m" else array.astype(float), {})
        numbers = np.array([np.nan if isinstance(v, str) else _as_number(v) for v in self.distinct])
        if not self.has_strings:
            return Quantities(self.spread(numbers), {})
        parsed, convention = self._spelling.parse(kind, convention)
        numbers = np.where(np.isnan(numbers), parsed, numbers)
        markers: Counter[str] = Counter()
        for place in np.flatnonzero(np.isnan(numbers)):
            if self.keys[place] not in GAPS:
                markers[self.keys[place]] += int(self.counts[place])
        return Quantities(self.spread(numbers), markers, convention)

    def spread(self, numbers: Iterable) -> np.ndarray:
        """Give each row the number of its value, from one for each of `distinct`."""
        return np.array([*numbers, np.nan], dtype=np.float64)[self.codes]

    def not_of_kind(self, kind: str, value: Any) -> ValueError:
        return ValueError(
            f"{self.where} holds {value!r}, but in training it held {kind}. Convert it, and leave "
            "a missing value empty."
        )

    def _count(self, codes: np.ndarray) -> np.ndarray:
        return np.bincount(codes + 1, minlength=len(self.distinct) + 1)[1:]

    @cached_property
    def _spelling(self) -> Spelling:
        return Spelling(self.keys, self.where)

    @cached_property
    def _types(self) -> dict[Kind, Any]:
        """An example of each kind among the values that are not strings."""
        if (array := self._array) is None:
            return {_kind_of(v, self.where): v for v in self.distinct if not isinstance(v, str)}
        first = array[np.flatnonzero(array == array)[:1]]
        is_time = array.dtype.kind in "mM"
        return {_kind_of(v, self.where): str(v) if is_time else v.item() for v in first}

    @cached_property
    def _factorized(self) -> tuple[np.ndarray, list]:
        try:
            if hasattr(self.column, "factorize"):  # pandas does this ten times as fast.
                codes, distinct = self.column.factorize()
                if not any(map(is_missing, distinct := distinct.tolist())):
                    return codes, distinct
            values = list_rows(self.column)
            distinct = [value for value in dict.fromkeys(values) if not is_missing(value)]
        except (TypeError, NotImplementedError) as error:
            raise _several_values(self.where) from error
        code_of = {value: code for code, value in enumerate(distinct)}
        return np.array([code_of.get(value, -1) for value in values], dtype=np.intp), distinct


def cells_by_column(X: Any, name: str, counted: np.ndarray | None = None) -> list[Cells]:
    """Split a frame, or rows in any other container."""
    if is_frame(X):
        labelled = zip(X.columns, columns_of(X), strict=True)
    else:
        labelled = enumerate(np.asarray(X, dtype=object).T)  # type: ignore[assignment]
    return [Cells(column, f"Column {label!r} of {name}", counted) for label, column in labelled]


def key_of(value: Any) -> str:
    """Return what a category is known by. One file's 7 is another's 7.0, or "7"."""
    is_whole = isinstance(value, float) and value.is_integer()
    return fold(str(int(value) if is_whole else value))


def number_in(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None


def respelled(labels: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """Give each string the spelling that it has in `like`, or else its commonest."""
    if labels.dtype.kind not in "OUT" or labels.ndim != 1:
        return labels
    distinct = set(labels.tolist())
    if not all(isinstance(value, str) for value in distinct):
        return labels
    if like is not None:
        known = {value for value in like.tolist() if isinstance(value, str)}
        folded = set(map(fold, known))
        has_case = len(folded) < len(known) or (len(folded) > 1 and case_matters(folded))
        key = str.strip if has_case else fold
        by_key = {key(value): value for value in known}
        spellings = {value: by_key.get(key(value), value) for value in distinct - known}
    elif len(set(map(fold, distinct))) < len(distinct):
        cells = Cells(labels, "A column of labels")
        spellings = {v: cells.distinct[p] for v, p in zip(cells.distinct, cells.usual, strict=True)}
        usual = sorted(set(spellings.values()))
        n_merged = len({new for old, new in spellings.items() if old != new})
        if n_merged > 1 and cells.ignores_case and usual != sorted(usual, key=fold):
            # "Yes" sorts before "no", which would swap the positive class.
            spellings = {value: fold(value) for value in spellings}
    else:
        return labels
    if all(old == new for old, new in spellings.items()):
        return labels
    values = [spellings.get(value, value) for value in labels.tolist()]
    return np.array(values, dtype=str if labels.dtype.kind == "U" else object)


def has_plain_dtype(column: Any) -> bool:
    """Tell an array, or a pandas series, of numpy's real numbers."""
    return isinstance(dtype := getattr(column, "dtype", None), np.dtype) and dtype.kind in "buif"


def _typed_array(column: Any) -> np.ndarray | None:
    """Return numbers, dates or durations, if the column's dtype says that it holds them."""
    if isinstance(column, np.ndarray):
        return column if column.dtype.kind in "buifmM" else None
    if has_plain_dtype(column):  # This is ten times as fast for a few rows.
        return np.asarray(column, dtype=np.float64)
    series = nw.from_native(column, series_only=True)
    if series.dtype.is_numeric() or series.dtype == nw.Boolean:
        return series.cast(nw.Float64).to_numpy()
    if series.dtype in (nw.Date, nw.Datetime, nw.Duration):
        array = series.to_numpy()  # A time zone becomes UTC.
        return array if array.dtype.kind in "mM" else None
    return None


def _kind_of(value: Any, where: str) -> Kind:
    if isinstance(value, date | np.datetime64) or _is_period(value):
        return "dates"
    if isinstance(value, timedelta | time | np.timedelta64):
        return "durations"
    if isinstance(value, complex):
        raise ValueError(f"Complex data not supported, such as {value}. Pass real numbers.")
    if isinstance(value, tuple | list | dict | set | np.ndarray):
        raise _several_values(where)
    return "numbers" if isinstance(value, Real | Decimal | np.bool_) else "categories"


def _is_period(value: Any) -> bool:
    return type(value).__name__ == "Period"


def _as_number(value: Any) -> float:
    value = value.start_time if _is_period(value) else value
    if isinstance(value, datetime):
        return days_since_1970(value)
    if isinstance(value, date | np.datetime64):
        return float((np.array(value, "M8[us]") - np.datetime64(0, "us")) / _DAY)
    if isinstance(value, time):
        value = datetime.combine(date.min, value, tzinfo=None) - datetime.min
    if isinstance(value, timedelta | np.timedelta64):
        return float(np.timedelta64(value) / _DAY)
    return float(value)


def _several_values(where: str) -> ValueError:
    return ValueError(
        f"{where} holds several values in a cell, such as lists or arrays. Give each value a "
        "column of its own."
    )
