"""What `predict` does to a table, without a branch on the input."""

from itertools import chain
from math import nan
from typing import Any

import torch

from skood._inputs.cells import key_of
from skood._inputs.formats import InputFormat, MixedTableFormat
from skood._inputs.tables.columns import NEW_CATEGORY, Column
from skood._utils.torch_private import pin_dtype_in_graph, require_in_graph

ONE_MODEL = "Calibrate with ensemble=False, or calibrate one fitted model in a FrozenEstimator."


def all_categories(formats: list[MixedTableFormat], names: list[str]) -> dict[int, list]:
    """Return the categories that any fold saw, by the position of their column."""
    categories = {}
    for j, columns in enumerate(zip(*map(_columns_of, formats), strict=True)):
        lists = [column.categories for column in columns if column.categories is not None]
        if 0 < len(lists) < len(columns):
            raise ValueError(
                f"Cannot export the folds' models as one, as only some of them read the column "
                f"{names[j] if names else j!r} as categories. {ONE_MODEL}"
            )
        if lists:
            categories[j] = sorted(dict.fromkeys(chain(*lists)), key=str)
    return categories


def table_batch(X: torch.Tensor, form: InputFormat, categories: dict[int, list]) -> torch.Tensor:
    """Turn rows of any real dtype, with positions in `categories`, into a network's batch."""
    require_shape(X, form.shape)
    if not isinstance(form, MixedTableFormat):
        return as_floats(X)
    columns = _columns_of(form)
    if any(origins := [column.origin for column in columns]):
        # Dates and large numbers are counted from there while their last digits are intact.
        X = X - torch.tensor(origins, dtype=torch.float64)
    codes = [_codes(column, categories.get(j, [])) for j, column in enumerate(columns)]
    X = _recoded(as_floats(X), codes)
    if not form.is_sparse:
        return X
    # Every cell is listed with its column, as `SparseRows` list the filled ones.
    return torch.stack([torch.zeros_like(X) + torch.arange(len(columns)), X.nan_to_num()], dim=1)


def require_shape(X: torch.Tensor, shape: tuple[int, ...]) -> None:
    message = f"X must have shape (n, {', '.join(map(str, shape))}), as the training rows had."
    require_in_graph(X.shape[1:] == tuple(map(int, shape)), message)


def as_floats(X: torch.Tensor) -> torch.Tensor:
    require_in_graph(torch.sym_not(X.is_complex()), "X is complex. Pass real numbers.")
    pin_dtype_in_graph(X)
    # A copy, since a user's module may work in place.
    return X.to(torch.float32, copy=True, memory_format=torch.contiguous_format)


def _columns_of(form: MixedTableFormat) -> list[Column]:
    return form.encoding or [Column()] * form.shape[0]


def _recoded(X: torch.Tensor, codes: list[list]) -> torch.Tensor:
    """Replace each position in a column's list of `codes` with the code that is there."""
    if all(each == list(range(len(each))) for each in codes):
        return X
    sizes = torch.tensor(list(map(len, codes)))
    is_listed = (X >= 0) & (sizes > X)
    places = torch.where(is_listed, X.long() + (sizes.cumsum(0) - sizes), 0)
    return torch.where(is_listed, torch.tensor([*chain(*codes)], dtype=torch.float32)[places], X)


def _codes(column: Column, listed: list) -> list[Any]:
    """Return what the network knows each of the `listed` categories as."""
    own = {v: nan if column.is_blank(v) else j for j, v in enumerate(column.categories or ())}
    # Folds may differ in which spelling of a category is the commonest.
    by_key = {key_of(value): code for value, code in own.items()}
    return [own.get(value, by_key.get(key_of(value), NEW_CATEGORY)) for value in listed]
