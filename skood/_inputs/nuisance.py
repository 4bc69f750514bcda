"""Nuisance values, categorical or numeric: as the user gave them, and as rows for a model."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress
from statistics import fmean
from typing import Any, Self

import numpy as np
from scipy import sparse

from skood._inputs.cells import Cells, respelled
from skood._inputs.containers import (
    as_container,
    columns_of,
    has_categorical_column,
    is_frame,
    series_like,
    with_columns,
)
from skood._inputs.groups import as_columns_with_gaps, encode_groups
from skood._inputs.spelling import BLANKS
from skood._inputs.tables.columns import Column, origins_of
from skood._inputs.tables.rows import TableRows
from skood._utils.messages import warn_caller
from skood._utils.sklearn_private import take_rows

_MIN_ROWS_FOR_AN_ID = 5
_MAX_DENSE_COLUMNS = 256
# More distinct whole numbers than this are amounts, such as ages, more than they are ids.
_MAX_IDS = 20
# So few dates do not come in more spellings than this.
_MAX_SPELLINGS = 5 * _MAX_IDS
_PLACEHOLDERS = {"-", "-1", "-1.0", "na", "none", "unknown"}


class Named(ABC):
    """A nuisance that is computed from the rows, as an audit's suspect is.

    `_key` is plain data, by which another audit finds it again. That of words ends with them.
    `_reliability` is the share of its values' variance that is not the error of their measurement.
    """

    name: str
    _key: tuple
    _reliability: float

    @abstractmethod
    def transform(self, X: Any) -> np.ndarray: ...


class NuisanceRows(TableRows):
    """Encoded values for a classifier, and the values as given for a Pipeline to encode."""

    def as_table(self, positions: np.ndarray) -> Any:
        return self.table[positions]


@dataclass(frozen=True)
class Nuisance:
    """Each row's values, by column. Where `unknown[column, row]` is set, the value means nothing.

    `frame` holds the same values, if the user gave a frame or a series. `readings` say how each
    column of dates or of strings became numbers, and are None for the other columns. `titles`,
    `keys` and the mean `reliability` are those of the suspects that the columns were computed by.
    """

    columns: list[np.ndarray]
    unknown: np.ndarray
    frame: Any = None
    readings: tuple[Column | None, ...] = ()
    titles: tuple[str, ...] = ()
    keys: tuple[tuple, ...] = ()
    reliability: float = 1

    @classmethod
    def of_suspects(
        cls, suspects: list[Named], X: Any, n_rows: int, like: "Nuisance | None" = None
    ) -> Self:
        parts = [
            cls.read(each.transform(X), n_rows, each.name, like and like._only(place))
            for place, each in enumerate(suspects)
        ]
        return cls(
            [each.columns[0] for each in parts],
            np.concatenate([each.unknown for each in parts]),
            readings=tuple(each.readings[0] for each in parts),
            titles=tuple(each.name for each in suspects),
            keys=tuple(each._key for each in suspects),
            reliability=fmean(each._reliability for each in suspects),
        )

    def _only(self, place: int) -> "Nuisance":
        one = slice(place, place + 1)
        return Nuisance(self.columns[one], self.unknown[one], readings=self.readings[one])

    @classmethod
    def read(cls, given: Any, n_rows: int, name: str, like: "Nuisance | None" = None) -> Self:
        """Read the values, in the same way as those of `like` if that has as many columns."""
        given = as_container(given, name)
        columns, unknown = as_columns_with_gaps(given, n_rows=n_rows, name=name)
        parts = columns_of(given) if is_frame(given) else [given]
        if len(parts) != len(columns):
            parts = [given] * len(columns)
        if hasattr(given, "to_frame") and len(given.shape) == 1:
            given = given.to_frame()
        frame, readings = given if hasattr(given, "columns") else None, []
        like = like if like and len(like.columns) == len(columns) else None
        for place, column in enumerate(columns):
            label = getattr(parts[place], "name", None)
            where = f"Column {label!r} of {name}" if label else name
            model = like.columns[place] if like else column[:0]
            is_declared = has_categorical_column(parts[place])
            cells = Cells(column[~unknown[place]], where)
            if not is_declared and (spelled := _dates_respelled(column, cells, model)) is not None:
                column, cells = spelled, Cells(spelled[~unknown[place]], where)
            reading = like.readings[place] if like else None if is_declared else _reading_of(cells)
            column, unknown[place] = _values(column, unknown[place], cells, reading)
            columns[place] = respelled(column, model) if like else column
            if is_frame(frame) and cells.has_strings and (not reading or reading.kind == "numbers"):
                frame = _with_column(frame, place, columns[place])
            readings.append(reading)
        if any(_is_numeric(column) and np.isinf(column).any() for column in columns):
            raise ValueError(f"{name} contains infinity. Replace it with a finite value.")
        return cls(columns, unknown, frame, tuple(readings))

    @property
    def names(self) -> list:
        return list(self.titles) if self.frame is None else list(self.frame.columns)

    @property
    def words(self) -> list[str]:
        """The words that the suspects consist of."""
        return [word for key in self.keys if key[0] == "words" for word in key[-1]]

    def title_of(self, place: int) -> str:
        """Return what a table of results calls a column."""
        if self.names and isinstance(name := self.names[place], str) and name:
            return name
        return "nuisance" if len(self.columns) == 1 else f"nuisance[{place}]"

    def name_of(self, place: int) -> str:
        """Return how a message refers to a column."""
        if self.titles:
            return f"the suspect {self.titles[place]!r}"
        if len(self.columns) == 1:
            return "nuisance"
        return f"column {(self.names[place] if self.names else place)!r} of nuisance"

    def is_categorical(self, place: int) -> bool:
        column = self.columns[place][~self.unknown[place]]
        if not _is_numeric(column):
            return True
        count = len(np.unique(column))
        return count <= 2 or (_is_whole(column) and count <= _MAX_IDS)

    def subset(self, positions: np.ndarray) -> Self:
        frame = None if self.frame is None else take_rows(self.frame, positions)
        columns = [column[positions] for column in self.columns]
        return replace(self, columns=columns, unknown=self.unknown[:, positions], frame=frame)

    def filled(self, place: int, values: np.ndarray) -> Self:
        """Return these values, with `values` in the gaps of one column."""
        columns, unknown, frame = list(self.columns), self.unknown.copy(), self.frame
        columns[place], unknown[place] = np.where(unknown[place], values, columns[place]), False
        if is_frame(frame):
            frame = _with_column(frame, place, columns[place])
        return replace(self, columns=columns, unknown=unknown, frame=frame)

    def as_rows(self, training: "Nuisance") -> NuisanceRows:
        """Encode the values, by the categories that the `training` values have."""
        assert not self.unknown.any()
        blocks = []
        for column, of_training in zip(self.columns, training.columns, strict=True):
            if _is_numeric(column):
                blocks.append(sparse.csr_matrix(column[:, None] - origins_of(of_training[:, None])))
            # Whole numbers may be amounts (ages) or ids (scanners), so they are given both ways.
            if of_training.dtype.kind != "b" and _is_whole(of_training):
                blocks.append(_indicators(column, of_training))
        table, given = sparse.hstack(blocks, format="csr"), self.frame
        if given is None:
            dtype = None if all(map(_is_numeric, self.columns)) else object
            given = np.stack([np.asarray(column, dtype=dtype) for column in self.columns], axis=1)
        is_narrow = table.shape[1] <= _MAX_DENSE_COLUMNS
        return NuisanceRows(table.toarray() if is_narrow else table, given)


def suspects_in(nuisance: Any) -> list[Named]:
    """Return the suspects that `nuisance` is or lists, or none if it holds values."""
    given = list(nuisance) if isinstance(nuisance, list | tuple) else [nuisance]
    if not given:
        raise ValueError("nuisance is empty. If the audit found no suspect, leave it out.")
    if 0 < len(suspects := [each for each in given if isinstance(each, Named)]) < len(given):
        raise ValueError(
            "nuisance mixes suspects with values. Pass a frame, in which suspect.transform(X) is "
            "one of the columns."
        )
    return list(dict.fromkeys(suspects))


def read_nuisance(
    nuisance: Any, X: Any, n_rows: int, nuisance_val: Any, X_val: Any, n_validation_rows: int | None
) -> tuple[Nuisance | None, Nuisance | None]:
    """Check the values of the training rows, and those of the validation rows if there are any."""
    if nuisance is None:
        if nuisance_val is not None:
            raise ValueError("nuisance_val was given without nuisance. Pass both, or neither.")
        return None, None
    if suspects := suspects_in(nuisance):
        training = Nuisance.of_suspects(suspects, X, n_rows)
    else:
        training = Nuisance.read(nuisance, n_rows, "nuisance")
    for place, (column, unknown) in enumerate(zip(training.columns, training.unknown, strict=True)):
        _check_known_values(column[~unknown], n_rows, training.name_of(place))
    if n_validation_rows is None:
        return training, None

    if suspects and (nuisance_val is None or suspects_in(nuisance_val) == suspects):
        return training, Nuisance.of_suspects(suspects, X_val, n_validation_rows, training)
    if nuisance_val is None:
        if not training.unknown.any(axis=1).all():
            raise ValueError(
                "nuisance and X_val were given without nuisance_val, so the choice of epoch would "
                "reward the shortcut. Pass the nuisance values of the validation rows too."
            )
        validation = training.subset(np.zeros(n_validation_rows, dtype=int))
        return training, replace(validation, unknown=np.ones_like(validation.unknown))
    validation = Nuisance.read(nuisance_val, n_validation_rows, "nuisance_val", training)
    if len(validation.columns) == len(training.columns):
        # A column with no known value has no kind of its own.
        pairs = zip(training.columns, validation.columns, validation.unknown, strict=True)
        columns = [t[:1].repeat(len(v)) if unknown.all() else v for t, v, unknown in pairs]
        validation = replace(validation, columns=columns)
    kinds, kinds_val = (list(map(_is_numeric, each.columns)) for each in (training, validation))
    names, names_val = training.names, validation.names
    if kinds != kinds_val or (names and names_val and names != names_val and not suspects):
        raise ValueError(
            "nuisance_val must have the columns of nuisance, in the same order and of the same "
            "kinds (numbers or categories)."
        )
    return training, validation


def _with_column(frame: Any, place: int, values: np.ndarray) -> Any:
    (old,) = columns_of(frame, [place])
    new = series_like(old, values.tolist(), keep_dtype=has_categorical_column(old))
    return with_columns(frame, [place], [new])


def _dates_respelled(column: np.ndarray, cells: Cells, like: np.ndarray) -> np.ndarray | None:
    """Give each of a few dates one spelling: the first that it has in `like`, or else here."""
    if like.dtype.kind in "OU" and cells.has_strings and len(cells.distinct) <= _MAX_SPELLINGS:
        # Dates whose order is in doubt still name batches, just as they are written.
        with suppress(ValueError):
            if cells.kind in ("dates", "durations"):
                both = np.concatenate([like, column], dtype=object)
                days = Cells(both, cells.where).quantities(cells.kind).values
                _, first, codes = np.unique(days, return_index=True, return_inverse=True)
                return np.where(np.isnan(days), both, both[first[codes]])[len(like) :]
    return None


def _reading_of(cells: Cells) -> Column | None:
    """A few dates are batches, which a report should name. Many are a quantity."""
    if _is_numeric(cells.column) or cells.kind in ("categories", None):
        return None
    if cells.kind != "numbers" and len(cells.distinct) <= _MAX_IDS:
        return None
    return replace(Column.of(cells, cells.kind), origin=0.0)


def _values(
    column: np.ndarray, unknown: np.ndarray, cells: Cells, reading: Column | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the column as `reading` says, and its gaps. `cells` are its known values."""
    known, unknown = np.flatnonzero(~unknown), unknown.copy()
    if reading:
        column = np.full(len(column), np.nan)
        column[known] = reading.encode(cells)
        unknown = np.isnan(column)
    elif cells.has_strings:
        is_blank = np.array([key in BLANKS for key in cells.keys])
        # Beside one other value, a blank means "none", and is a category like any other.
        if np.count_nonzero(~is_blank) > 1:
            unknown[known] = is_blank[cells.codes]
    column = column[np.where(unknown, unknown.argmin(), np.arange(len(column)))]
    is_whole = reading and _is_whole(column) and np.abs(column).max() < 2**53
    return column.astype(np.int64) if is_whole else column, unknown


def _check_known_values(column: np.ndarray, n_rows: int, name: str) -> None:
    if not len(column):
        raise ValueError(f"{name} is missing for every row. Label some rows, or leave it out.")
    codes, values = encode_groups(column, n_rows=len(column), name=name)
    if len(column) < n_rows and len(values) == 1:
        raise ValueError(
            f"{name} is {column.tolist()[0]!r} wherever it is not missing, so the missing values "
            "cannot be inferred. Label some rows with another value. If missing means 'none', "
            "fill those rows with a value of their own."
        )
    counts = np.bincount(codes)
    most_common = values[counts.argmax()]
    # Beside one other value, it is a category like any other.
    is_placeholder = len(values) > 2 and str(most_common).strip().lower() in _PLACEHOLDERS
    if is_placeholder and counts.max() > len(column) / 2:
        warn_caller(
            f"{name} is {most_common!r} in {counts.max():,} of {len(column):,} rows, and that "
            "counts as a value like any other. If it means unknown, replace it with None or NaN, "
            "and those rows' values will be inferred."
        )
    elif not _is_numeric(column) and len(values) > max(_MAX_IDS, len(column) / 2):
        warn_caller(
            f"{name} has {len(values):,} distinct values in {len(column):,} rows. Each counts as a "
            "category, and is too rare to learn from. Group them, or give numbers."
        )


def _is_numeric(column: np.ndarray) -> bool:
    return column.dtype.kind in "buif"


def _is_whole(column: np.ndarray) -> bool:
    return column.dtype.kind != "f" or bool((column == column.round()).all())


def _indicators(column: np.ndarray, of_training: np.ndarray) -> sparse.csr_matrix:
    """One-hot encode `column`. A value that training lacks, or a rare number, gets only zeros."""
    codes, labels = encode_groups(of_training, n_rows=len(of_training), name="nuisance")
    is_known = np.bincount(codes) >= (_MIN_ROWS_FOR_AN_ID if _is_numeric(of_training) else 1)
    place_of = {label: place for place, label in enumerate(compress(labels, is_known))}
    codes, labels = encode_groups(column, n_rows=len(column), name="nuisance")
    places = np.array([place_of.get(label, -1) for label in labels])
    return sparse.eye(len(place_of) + 1, len(place_of), format="csr")[places[codes]]
