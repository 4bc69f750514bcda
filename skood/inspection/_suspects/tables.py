"""Candidates in a table: each column, and whether it is missing."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import torch
from scipy import sparse

from skood._fitting.settings import Settings
from skood._inputs.containers import (
    as_container,
    as_numpy,
    columns_of,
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
from skood.inspection._metadata import read_column
from skood.inspection._suspects.candidates import Candidate, Links, Source, of_column

# A wider table of numbers is first narrowed down, by correlations alone.
_MAX_COLUMNS, _N_KEPT = 100, 40
# In a table that is no wider than this, every column is tested.
_FEW_COLUMNS = 30


@dataclass(frozen=True)
class ColumnValues:
    """The column at `place` in a table of this `width`. In a frame it goes by its `label`."""

    place: int
    width: int
    label: Any
    is_missing: bool = False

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
        if self.is_missing:
            return read_column(column, "X").levels == 0
        return column if isinstance(column, np.ndarray) else column.to_numpy()


class Table(Source):
    alike = 0.8

    def __init__(self, X: Any, data: Data, seed: Seed) -> None:
        super().__init__()
        self.X, self.data, self.seed = _as_table(X), data, seed
        self.tensor = X if isinstance(X, torch.Tensor) else None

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
        self.n_tried, found, skipped = width - len(places), [], []
        for place in sorted(places):
            try:
                column = read_column(_column(self.X, place), titles[place])
            except ValueError:
                skipped.append(titles[place])
                continue
            name, values = f"column {titles[place]}", ColumnValues(place, width, labels[place])
            shared: dict[str, Any] = {"places": (place,), "is_always_tested": width <= _FEW_COLUMNS}
            own = {"name": name, "kind": "column", "key": ("column", titles[place]), **shared}
            found += of_column(column, name, links, self.data, measure=values, **own)
            if np.bincount(is_missing := column.levels == 0, minlength=2).min() >= 2 * MIN_ROWS:
                found.append(
                    Candidate(
                        name=f"whether {name} is missing",
                        kind="missing",
                        key=("missing", titles[place]),
                        measure=replace(values, is_missing=True),
                        side=is_missing.astype(np.int8),
                        subjects=(f"{name} has a value", f"{name} is missing"),
                        **shared,
                    )
                )
        if skipped:
            self.notes.append(f"These columns of X could not be read: {', '.join(skipped[:8])}.")
        return [replace(each, is_named=each.key in named) for each in found]

    def join(self, group: list[Candidate]) -> Candidate:
        """The model may read any of them, so all are swapped together."""
        places = tuple(dict.fromkeys(place for each in group for place in each.places))
        return replace(super().join(group), places=places)

    def signs(self, candidate: Candidate) -> np.ndarray:
        return np.where(candidate.side < 0, 0, 2 * candidate.side - 1)

    def altered(self, candidate: Candidate, rows: np.ndarray, rng: np.random.Generator) -> Any:
        """Give each row the values of a random row on the other side."""
        low, high = (rng.choice(np.flatnonzero(candidate.side == k), len(rows)) for k in (0, 1))
        own, places = take_rows(self.X, rows), list(candidate.places)
        other = take_rows(self.X, np.where(candidate.side[rows] == 1, low, high))
        if is_frame(own):
            other = other.set_axis(own.index) if has_index(own) else other
            return with_columns(own, places, columns_of(other, places))
        is_swapped = np.isin(np.arange(own.shape[1]), places)
        if sparse.issparse(own):
            return type(own)(own.multiply(~is_swapped) + other.multiply(is_swapped))
        swapped = np.where(is_swapped, other, own)
        return swapped if self.tensor is None else self.tensor.new_tensor(swapped)

    def _promising(self, links: Links) -> list[int]:
        X = self.X
        if X.shape[1] > _MAX_COLUMNS:
            with suppress(TypeError, ValueError):  # It has columns that are not numbers.
                scores = links.of(X if sparse.issparse(X) else np.asarray(X, np.float32)).score
                # A column with missing values has no correlation, and is kept.
                best = np.argsort(-np.nan_to_num(scores, nan=-1), kind="stable")[:_N_KEPT]
                return [*best.tolist(), *np.flatnonzero(np.isnan(scores)).tolist()]
        return list(range(X.shape[1]))


def _as_table(X: Any) -> Any:
    X = as_numpy(as_container(X, "X"))
    if is_frame(X) or isinstance(X, np.ndarray) or sparse.issparse(X):
        return X.tocsr() if sparse.issparse(X) else X
    array = np.asarray(X)
    return array if array.dtype.kind in "buif" else np.asarray(X, dtype=object)


def _column(X: Any, place: int) -> Any:
    if is_frame(X):
        return columns_of(X, [place])[0]
    return X[:, [place]].toarray().ravel() if sparse.issparse(X) else X[:, place]
