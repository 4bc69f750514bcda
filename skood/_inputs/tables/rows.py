"""Tables as rows."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse

from skood._inputs.rows import Rows, TensorRows
from skood._inputs.tables.columns import Column
from skood._utils.device import CPU, send
from skood._utils.sklearn_private import take_rows

_SPARSE_ROWS_PER_CHUNK = 512


class TableRows(TensorRows):
    """Dense or sparse rows of numbers. `source` is what scikit-learn objects get in their place.

    `columns` say what the numbers stand for, unless all of them are just numbers.
    """

    def __init__(self, table: Any, source: Any = None, columns: list[Column] | None = None) -> None:
        self.table = table
        self.columns = columns
        self.source = table if source is None else source
        self.shape = table.shape[1:]

    def __len__(self) -> int:
        return self.table.shape[0]

    @property
    def fingerprint(self) -> tuple:
        return self.source, self.columns

    @property
    def categorical(self) -> list[int]:
        """The positions of the columns whose numbers stand for categories."""
        return [j for j, column in enumerate(self.columns or ()) if column.kind == "categories"]

    def suits_same_network(self, rows: Rows) -> bool:
        if isinstance(rows, SparseRows) != isinstance(self, SparseRows):
            return False
        return super().suits_same_network(rows) and getattr(rows, "columns", None) == self.columns

    def load(self, positions: np.ndarray, device: torch.device) -> torch.Tensor:
        values = self.table[positions]
        values = values.toarray() if sparse.issparse(values) else values
        return send(np.ascontiguousarray(values, dtype=np.float32), device)

    def encode(self, raw: torch.Tensor, device: torch.device) -> torch.Tensor:
        return raw

    def take(self, positions: np.ndarray) -> Any:
        return take_rows(self.source, positions)

    def as_table(self, positions: np.ndarray) -> Any:
        return self.take(positions)

    def _summarize(self, batch: torch.Tensor, width: int) -> torch.Tensor:
        """Give each category a column of its own, and each number's absence one too."""
        if not (self.categorical or self.has_gaps.any()):
            return super()._summarize(batch.nan_to_num(), width)
        is_number = np.isin(np.arange(self.shape[0]), self.categorical, invert=True)
        parts = [
            batch[:, torch.tensor(is_number)].nan_to_num(),
            batch[:, torch.tensor(self.has_gaps)].isnan(),
        ]
        for place, column in enumerate(self.columns or ()):
            if column.categories:
                code = batch[:, place, None] % width
                parts.append(code == torch.arange(min(len(column.categories), width)))
        return super()._summarize(torch.cat(parts, dim=1), width)

    @cached_property
    def has_gaps(self) -> np.ndarray:
        return np.isnan(np.ravel(self.table.sum(axis=0, dtype=np.float64)))

    def _keep_only(self, positions: np.ndarray) -> None:
        table = self.table[positions]
        self.source = table if self.source is self.table else self.take(positions)
        self.table = table


class SparseRows(TableRows):
    """A wide table that is mostly zeros. A batch lists each row's other values, and is not dense.

    It has the shape (n, 2, length): the values' columns, and the values, both padded with zeros.
    """

    # Those of TensorRows would make the rows dense.
    fetch, keep_on = Rows.fetch, Rows.keep_on

    def batch(
        self, positions: np.ndarray, device: torch.device = CPU, *, training: bool = False
    ) -> torch.Tensor:
        if self.corruption or (training and self.augmentation):
            return super().batch(positions, device, training=training)
        return _listed(self.table[positions], device)

    def encode(self, raw: torch.Tensor, device: torch.device) -> torch.Tensor:
        return _listed(sparse.csr_array(raw.numpy(force=True)), device)

    def order(self, positions: np.ndarray) -> np.ndarray:
        """A batch is padded to its fullest row. Setting `lengths` would regroup training too."""
        return np.argsort(np.diff(self.table.indptr)[positions], kind="stable")

    def rows_per_chunk(self) -> int:
        return super().rows_per_chunk() if self.corruption else _SPARSE_ROWS_PER_CHUNK

    def _summarize(self, batch: torch.Tensor, width: int) -> torch.Tensor:
        column, value = batch.unbind(dim=1)
        return torch.zeros(len(batch), width).scatter_add_(1, column.long() % width, value)


def _listed(rows: Any, device: torch.device) -> torch.Tensor:
    lengths = np.diff(rows.indptr)
    is_filled = np.arange(max(lengths.max(), 1)) < lengths[:, None]
    batch = np.zeros((2, *is_filled.shape), dtype=np.float32)
    batch[0][is_filled], batch[1][is_filled] = rows.indices, np.nan_to_num(rows.data)
    return send(batch, device).transpose(0, 1)
