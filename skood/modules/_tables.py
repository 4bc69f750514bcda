"""The default networks for tables. What a given `config` builds is part of the stored format."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy import sparse
from torch import nn
from torch.nn import functional as F

from skood._inputs.rows import Rows
from skood._inputs.tables.rows import SparseRows
from skood.modules._networks import MLP, dense_layers
from skood.modules._table_features import TableFeatures

_MIN_WIDTH = 64
# A sparse row's values are small and few, and so is each one's gradient.
_SPARSE_GAIN = 30
# A column's values may be this many times the table's usual size, and a value its column's.
_COLUMN_LIMIT, _VALUE_LIMIT = 3, 10


class TableNetwork(nn.Module):
    """A multilayer perceptron on `TableFeatures` of the given `sizes`."""

    def __init__(
        self,
        sizes: tuple[int, int],
        n_classes: int,
        *,
        hidden_layer_sizes: Sequence[int] | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if hidden_layer_sizes is None:
            hidden_layer_sizes = [max(_MIN_WIDTH, 2 * n_classes)] * 2
        self.features = TableFeatures(*sizes)
        self.layers = nn.Sequential(
            *dense_layers(sum(sizes), hidden_layer_sizes, n_classes, dropout)
        )
        self.config = {
            "sizes": tuple(sizes),
            "n_classes": n_classes,
            "hidden_layer_sizes": tuple(hidden_layer_sizes),
            "dropout": dropout,
        }

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        return self.layers(self.features(X))

    def _table(self, rows: Rows) -> torch.Tensor:
        """Return the input of the first layer."""
        parts, device = rows.chunks(np.arange(len(rows))), self.features.centre.device
        return torch.cat([self.features(rows.batch(part, device)) for part in parts]).contiguous()

    def _set_layer(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        self.layers[0].load_state_dict({"weight": weight, "bias": bias})


class GapTolerantMLP(MLP):
    """Trains on a table with no missing value. Validation rows may have some all the same."""

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        return super().forward(X.where(~X.isnan(), self.mean))


class SparseNetwork(nn.Module):
    """A linear model, unless it is given hidden layers, of a batch of `SparseRows`."""

    scale: torch.Tensor
    limit: torch.Tensor

    def __init__(
        self,
        n_columns: int,
        n_classes: int,
        *,
        hidden_layer_sizes: Sequence[int] | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        widths = () if hidden_layer_sizes is None else hidden_layer_sizes
        self.layers = nn.Sequential(*dense_layers(1, widths, n_classes, dropout)[1:])
        self.weight = nn.Parameter(torch.zeros(n_columns, (*widths, n_classes)[0]))
        self.bias = nn.Parameter(torch.zeros(self.weight.shape[1]))
        if widths:
            nn.init.normal_(self.weight, std=0.1)
        self.gain = 1 if widths else _SPARSE_GAIN
        self.register_buffer("scale", torch.zeros(n_columns, 1))
        self.register_buffer("limit", torch.zeros(n_columns, 1))
        self.config = {
            "n_columns": n_columns,
            "n_classes": n_classes,
            "hidden_layer_sizes": tuple(widths),
            "dropout": dropout,
        }

    @property
    def adam_eps(self) -> float:
        """Adam would move a rare word's weight as far as a common one's. A large eps stops that."""
        return 1e-8 if self.config["hidden_layer_sizes"] else 0.3

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        column, value = batch[:, 0].long(), batch[:, 1, :, None]
        limit = F.embedding(column, self.limit)
        scaled = value.minimum(limit).maximum(-limit) * F.embedding(column, self.scale)
        total = (scaled * F.embedding(column, self.weight)).sum(dim=1)
        return self.layers(self.gain * (total + self.bias))

    def _table(self, rows: SparseRows) -> sparse.csr_array:
        """Return the values as `forward` scales them, without the columns that training lacks."""
        scale, limit = (each.numpy(force=True).ravel() for each in (self.scale, self.limit))
        table = sparse.csr_array(rows.table, dtype=np.float32, copy=True)
        limits = limit[table.indices]
        table.data = np.nan_to_num(table.data).clip(-limits, limits) * scale[table.indices]
        return table[:, np.flatnonzero(scale)]

    @torch.no_grad()
    def _set_layer(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        self.weight[self.scale.flatten() > 0] = weight.T.to(self.weight.device) / self.gain
        self.bias.copy_(bias / self.gain)

    def scale_to(self, batches: Iterable[torch.Tensor]) -> None:
        """Bring a usual row to a length of about 1, and keep the proportions of a TF-IDF."""
        counts, logs = torch.zeros(2, len(self.scale), dtype=torch.float64)
        n_rows = 0
        for batch in batches:
            is_filled = batch[:, 1] != 0
            column, value = batch[:, 0][is_filled].long(), batch[:, 1][is_filled].double()
            counts.index_add_(0, column, torch.ones_like(value))
            logs.index_add_(0, column, value.abs().log())
            n_rows += len(batch)
        # Geometric means, which one wild value hardly moves.
        of_column = (logs / counts.clamp(min=1)).exp()
        of_table = (logs.sum() / counts.sum().clamp(min=1)).exp()
        size = of_column.clamp(of_table / _COLUMN_LIMIT, of_table * _COLUMN_LIMIT) / of_column
        length = (counts.sum() / n_rows).clamp(min=1).sqrt()
        self.scale.copy_(((counts > 0) * size / of_table / length)[:, None])
        self.limit.copy_(_VALUE_LIMIT * of_column[:, None])
