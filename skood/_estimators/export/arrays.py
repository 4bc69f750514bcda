"""What `predict` does to a table, without a branch on the input."""

from itertools import chain
from math import isnan, nan

import torch
from torch import nn

from skood._inputs.formats import InputFormat, MixedTableFormat
from skood._utils.torch_private import pin_dtype_in_graph, require_in_graph


class TableInput(nn.Module):
    """Turns rows of any real dtype into float32."""

    def __init__(self, input_format: InputFormat) -> None:
        super().__init__()
        self.shape = tuple(map(int, input_format.shape))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        require_shape(X, self.shape)
        return as_floats(X)


class CentredTableInput(TableInput):
    """Counts dates and large numbers from their origins, while their last digits are intact."""

    origins: torch.Tensor

    def __init__(self, input_format: InputFormat, origins: list[float]) -> None:
        super().__init__(input_format)
        self.register_buffer("origins", torch.tensor(origins, dtype=torch.float64))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        require_shape(X, self.shape)
        return as_floats(X - self.origins)


class SparseTableInput(TableInput):
    """Lists every cell of dense rows with its column, as `SparseRows` list the filled ones."""

    columns: torch.Tensor

    def __init__(self, input_format: InputFormat) -> None:
        super().__init__(input_format)
        self.register_buffer("columns", torch.arange(self.shape[0], dtype=torch.float32))

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        values = super().forward(X).nan_to_num()
        return torch.stack([torch.zeros_like(values) + self.columns, values], dim=1)


class Recoding(nn.Module):
    """Turns a category's position in one list into its position in the network's own.

    `positions` has the new position of each category of each column, and none for other columns.
    """

    positions: torch.Tensor
    sizes: torch.Tensor
    starts: torch.Tensor

    def __init__(self, positions: list[list[float]]) -> None:
        super().__init__()
        sizes = torch.tensor(list(map(len, positions)))
        self.shape = (len(positions),)
        self.register_buffer("positions", torch.tensor([*chain(*positions)], dtype=torch.float32))
        self.register_buffer("sizes", sizes)
        self.register_buffer("starts", sizes.cumsum(0) - sizes)

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        require_shape(X, self.shape)
        codes = as_floats(X)
        is_listed = (codes >= 0) & (codes < self.sizes)
        places = torch.where(is_listed, codes.long() + self.starts, 0)
        return torch.where(is_listed, self.positions[places], X)


def require_shape(X: torch.Tensor, shape: tuple[int, ...]) -> None:
    sizes = ", ".join(map(str, shape))
    require_in_graph(
        X.shape[1:] == shape, f"X must have shape (n, {sizes}), as the training rows had."
    )


def as_floats(X: torch.Tensor) -> torch.Tensor:
    require_in_graph(torch.sym_not(X.is_complex()), "X is complex. Pass real numbers.")
    pin_dtype_in_graph(X)
    # A copy, since a user's module may work in place.
    return X.to(torch.float32, copy=True, memory_format=torch.contiguous_format)


def table_input(input_format: InputFormat) -> nn.Module:
    if not isinstance(input_format, MixedTableFormat):
        return TableInput(input_format)
    if input_format.is_sparse:
        return SparseTableInput(input_format)
    columns = input_format.encoding or []
    origins = [column.origin for column in columns]
    prepare = CentredTableInput(input_format, origins) if any(origins) else TableInput(input_format)
    positions = [
        [nan if column.is_blank(each) else j for j, each in enumerate(column.categories or ())]
        for column in columns
    ]
    has_blanks = any(map(isnan, chain(*positions)))
    return nn.Sequential(prepare, Recoding(positions)) if has_blanks else prepare
