"""Candidates in a table: each column, and whether it is missing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from scipy import sparse

from skood._fitting.settings import Settings
from skood._inputs.cells import Cells
from skood._inputs.containers import (
    as_container,
    as_numpy,
    columns_of,
    dtypes_of,
    has_index,
    is_frame,
    with_columns,
)
from skood._inputs.data import Data
from skood._inputs.formats import read_rows
from skood._inputs.tables.rows import SparseRows
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import take_rows
from skood.inspection._findings import MIN_ROWS
from skood.inspection._metadata import Column, read_column
from skood.inspection._suspects.candidates import Candidate, Links, Source, of_column

# A wider table's columns of numbers are first narrowed down, by correlations alone.
_MAX_COLUMNS, _N_KEPT = 100, 40
_FEW_VALUES = 10


@dataclass(frozen=True)
class ColumnValues:
    """The column at `place` in a table of this `width`. In a frame it goes by its `label`.

    In an array, its `_outline` must be `like` the audited one, as a Pipeline may move columns.
    """

    place: int
    width: int
    label: Any
    is_missing: bool = False
    like: tuple[int, float, float] | None = None

    def __call__(self, X: Any) -> np.ndarray:
        X, place = _as_table(X), self.place
        if self.label is not None:
            # A Pipeline may have moved the columns, so a position would not do.
            if self.label not in (labels := list(X.columns) if is_frame(X) else []):
                raise ValueError(
                    f"The suspect is the column {self.label!r}, which X lacks. Pass a frame that "
                    "has it or, in a Pipeline, pass suspect.transform(X) of the original rows."
                )
            place = place if labels[place : place + 1] == [self.label] else labels.index(self.label)
        elif X.shape[1:] != (self.width,):
            raise ValueError(
                f"The suspect is a column of a table with {self.width} columns, but X has shape "
                f"{X.shape}. In a Pipeline, pass suspect.transform(X) of the original rows."
            )
        column = _column(X, place)
        if self.like and len(column) >= 10 * _FEW_VALUES and (found := _outline(column)):
            count, low, high = self.like
            fewer, more = sorted([count, found[0]])
            if fewer <= _FEW_VALUES < more / 5 or found[1] > high or found[2] < low:
                raise ValueError(
                    f"The suspect is column {place}, but in X that has other kinds of value than "
                    "in the audit. In a Pipeline, pass suspect.transform(X) of the original rows."
                )
        if self.is_missing:
            return read_column(column, "X").levels == 0
        return column if isinstance(column, np.ndarray) else column.to_numpy()


class Table(Source):
    alike = 0.8

    def __init__(self, X: Any, data: Data, seed: Seed) -> None:
        super().__init__()
        self.X, self.data, self.seed = _as_table(X), data, seed
        self.tensor = X if isinstance(X, torch.Tensor) else None
        # By column, where it is missing, and a row whose value can fill the gaps.
        self.gaps: dict[int, tuple[np.ndarray, int]] = {}

    def plain_features(self) -> tuple[str, Any, Callable[[Any], Any]]:
        rows, found = read_rows(self.X)
        settings = Settings(device="cpu", skorch_params={"module__hidden_layer_sizes": ()})
        trainer = settings.make_trainer(rows, self.data.classes)
        network = cast(Any, trainer.build_module(rows, np.arange(len(rows)), self.seed))

        @torch.no_grad()
        def table_of(own: Any) -> Any:
            return (
                network._table(own) if isinstance(own, SparseRows) else network._table(own).numpy()
            )

        return "the columns", table_of(rows), lambda X: table_of(found.read(X))

    def candidates(self, links: Links, named: Sequence[tuple]) -> list[Candidate]:
        if len(self.X.shape) != 2:  # Volumes and sequences have no columns.
            return []
        width = self.X.shape[1]
        labels = list(self.X.columns) if is_frame(self.X) else [None] * width
        titles = [repr(place if label is None else label) for place, label in enumerate(labels)]
        wanted = {key[1] for key in named}
        places = {*self._promising(links), *(k for k, t in enumerate(titles) if t in wanted)}
        self.n_tried = width - len(places)
        found: list[Candidate] = []
        skipped = []
        for place in sorted(places):
            values = ColumnValues(place, width, labels[place])
            try:
                column = read_column(given := _column(self.X, place), titles[place])
            except ValueError:
                skipped.append(titles[place])
                continue
            # Texts and identifiers have no values that recur, though a model may read them.
            is_rare = (column.pooled(None) > column.levels.max()) & (column.numbers is None)
            skipped += [titles[place]] * bool(is_rare[column.levels > 0].sum() > len(is_rare) / 2)
            values = values if is_frame(self.X) else replace(values, like=_outline(given))
            found += self._of_column(column, values, titles[place], links)
        if skipped:
            self.notes.append(
                "These columns of X could not be examined, as they hold texts, identifiers or "
                f"other values that seldom recur: {', '.join(skipped[:8])}."
            )
        self.is_complete = not (skipped or self.n_tried)
        return [replace(each, is_named=each.key in named) for each in found]

    def may_join(self, first: Candidate, other: Candidate) -> bool:
        return first.kind == other.kind and not first.is_named

    def join(self, group: list[Candidate]) -> Candidate:
        """The model may read any of them, so all are swapped together."""
        places = tuple(place for each in group for place in each.places)
        return replace(super().join(group), places=places)

    def signs(self, candidate: Candidate) -> np.ndarray:
        """Taking a value away would also take its real signal, so gaps are only ever filled."""
        side = candidate.side
        return side if candidate.kind == "missing" else np.where(side < 0, 0, 2 * side - 1)

    def altered(self, candidate: Candidate, rows: np.ndarray, rng: np.random.Generator) -> Any:
        """Give each row the values of a random row on the other side, or a gap a neutral value."""
        low, high = (rng.choice(np.flatnonzero(candidate.side == k), len(rows)) for k in (0, 1))
        table, donors = take_rows(self.X, rows), np.where(candidate.side[rows] == 1, low, high)
        for place in candidate.places:
            if candidate.kind == "missing":
                is_gap, neutral = self.gaps[place]
                donors = np.where(is_gap[rows], neutral, rows)
            table = _with_column_of(table, take_rows(self.X, donors), place)
        return table if self.tensor is None else self.tensor.new_tensor(table)

    def _of_column(
        self, column: Column, values: ColumnValues, title: str, links: Links
    ) -> list[Candidate]:
        name, is_gap = f"column {title}", column.levels == 0
        is_narrow = self.X.shape[1] <= _MAX_COLUMNS
        shared: dict[str, Any] = {"places": (values.place,), "is_always_tested": is_narrow}
        own = {"name": name, "kind": "column", "key": ("column", title), "measure": values}
        found = of_column(column, name, links, self.data, **own, **shared)
        if np.bincount(is_gap, minlength=2).min() < 2 * MIN_ROWS:
            return found
        self.gaps[values.place] = is_gap, _neutral_row(column, self.data.y)
        missing = Candidate(
            name=f"whether {name} is missing",
            kind="missing",
            key=("missing", title),
            measure=replace(values, is_missing=True),
            side=is_gap.astype(np.int8),
            subjects=(f"{name} has a value", f"{name} is missing"),
            **shared,
        )
        return [*found, missing]

    def _promising(self, links: Links) -> list[int]:
        X, places = self.X, np.arange(self.X.shape[1])
        if len(places) <= _MAX_COLUMNS:
            return places.tolist()
        if sparse.issparse(X):
            numeric, scores = places, np.nan_to_num(links.of(X).score)
        else:
            dtypes = dtypes_of(X) if is_frame(X) else [X.dtype] * len(places)
            numeric = places[[_is_number(each) for each in dtypes]]
            if not len(numeric):
                return places.tolist()
            table = np.column_stack(
                [Cells(_column(X, k), "X").quantities("numbers").values for k in numeric]
            )
            is_gap = ~np.isfinite(table)
            table[is_gap] = 0
            table += is_gap * table.sum(axis=0) / np.maximum((~is_gap).sum(axis=0), 1)
            scores = np.maximum(links.of(table).score, links.of(is_gap).score)
        dropped = numeric[np.argsort(-scores, kind="stable")[_N_KEPT:]]
        return np.setdiff1d(places, dropped).tolist()


def _is_number(dtype: Any) -> bool:
    """It may be numpy's, one of pandas' own, or narwhals'."""
    return dtype.is_numeric() if hasattr(dtype, "is_numeric") else dtype.kind in "buif"


def _neutral_row(column: Column, y: np.ndarray) -> int:
    """Return a row whose value favours no class: a median, or the category that is most even."""
    known = np.flatnonzero(column.levels)
    y, levels = y[known], column.levels[known]
    weight = 1 / np.bincount(y)[y]
    if column.numbers is not None:
        order = np.argsort(column.numbers[known])
        return int(known[order[weight[order].cumsum().searchsorted(weight.sum() / 2)]])
    shares = sparse.csr_array((weight, (levels, y)))
    unevenness = shares.power(2).sum(axis=1)[levels] / np.square(shares.sum(axis=1)[levels])
    return int(known[unevenness.argmin()])


def _with_column_of(table: Any, other: Any, place: int) -> Any:
    if is_frame(table):
        other = other.set_axis(table.index) if has_index(table) else other
        return with_columns(table, [place], columns_of(other, [place]))
    is_swapped = np.arange(table.shape[1]) == place
    if sparse.issparse(table):
        return type(table)(table.multiply(~is_swapped) + other.multiply(is_swapped))
    return np.where(is_swapped, other, table)


def _as_table(X: Any) -> Any:
    X = as_numpy(as_container(X, "X"))
    if is_frame(X) or isinstance(X, np.ndarray) or sparse.issparse(X):
        return X.tocsr() if sparse.issparse(X) else X
    array = np.asarray(X)
    return array if array.dtype.kind in "buif" else np.asarray(X, dtype=object)


def _outline(column: np.ndarray) -> tuple[int, float, float] | None:
    """Return how many values some numbers have, and a range that gives no row away."""
    if column.dtype.kind not in "buif" or not len(known := column[np.isfinite(column)] * 1.0):
        return None
    low, high = np.quantile(known, [0.05, 0.95]).tolist()
    return len(np.unique(known)), low, high


def _column(X: Any, place: int) -> Any:
    if is_frame(X):
        return columns_of(X, [place])[0]
    return X[:, [place]].toarray().ravel() if sparse.issparse(X) else X[:, place]
