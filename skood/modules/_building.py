"""Build a new network from the `module` parameter, and check that it suits the data."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from skood._inputs.nuisance import NuisanceRows
from skood._inputs.rows import Rows
from skood._inputs.tables.rows import SparseRows, TableRows
from skood._inputs.text.rows import TextRows
from skood._utils.device import is_out_of_memory
from skood._utils.seeding import forked_rng
from skood.modules import MLP, BagOfWords, ConvNet
from skood.modules._loading.models import Pretrained
from skood.modules._networks import DefaultNetwork, HashedWords, LinearHead
from skood.modules._pretrained import drop_hub_kernels
from skood.modules._table_features import TableFeatures
from skood.modules._tables import GapTolerantMLP, SparseNetwork, TableNetwork

# Where a pass over the rows is costly, about this many of them set a network's scaling.
_ROWS_FOR_SCALING = 512


def is_default(module: Any) -> bool:
    """Tell whether `module` asks for a network that is sized from the data."""
    return module in (None, MLP, ConvNet, BagOfWords)


def gets_table_network(rows: Rows, module: Any) -> TypeGuard[TableRows]:
    """Tell the user's own table from nuisance values, which are encoded already and get an MLP."""
    return module is None and isinstance(rows, TableRows) and not isinstance(rows, NuisanceRows)


def as_logits(output: Any, n_rows: int) -> torch.Tensor:
    """Return a module's output in float32 or better, with a column for each class.

    A single logit is that of the second of two classes against the first.
    """
    if not isinstance(output, torch.Tensor):
        raise ValueError(
            f"The module must return one tensor of logits, but in training mode it returned "
            f"{type(output).__name__}. Turn off its auxiliary outputs, or wrap it."
        )
    # A module that ends with squeeze() loses an axis.
    logits = output if output.ndim == 2 else output.reshape(n_rows, -1)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def build_module(
    module: Any,
    params: dict[str, Any],
    rows: Rows,
    positions: np.ndarray,
    n_classes: int,
    device: torch.device,
    *,
    keeps_head: bool = True,
    is_plain: bool = False,
) -> nn.Module:
    """Return a network that shares nothing with `module`, for the rows at `positions`.

    Unless it `keeps_head`, it may have any number of outputs. A default network for tables that
    `is_plain` has no piecewise-linear encoding. That gives a column of measurements many inputs
    where a flag has one, and so would change which of them is the easiest to learn.
    """
    if isinstance(module, nn.Module):
        if params:
            raise ValueError(
                f"module__{next(iter(params))} cannot change a module that is already built. "
                "Pass the module's class, with all of its arguments as module__ parameters."
            )
        network = _copy(module)
    elif isinstance(module, Pretrained):
        network = module.build() if keeps_head else module.build_for_features()
    elif module is BagOfWords:
        assert isinstance(rows, TextRows)
        network = BagOfWords._for(rows, positions, n_classes)
    elif module is None and isinstance(rows, TextRows):
        network = HashedWords(n_classes)
    elif gets_table_network(rows, module):
        network = _table_network(params, rows, positions, n_classes, is_plain)
    elif is_default(module) or module is LinearHead:
        kind = module or (ConvNet if len(rows.shape) == 3 else MLP)
        network = _instantiate(kind, {"input_shape": rows.shape, "n_classes": n_classes} | params)
    else:
        network = _instantiate(module, copy.deepcopy(params))
    drop_hub_kernels(network)
    network.to(device)
    tried = positions[: 1 if isinstance(module, Pretrained) else 4]  # Its rows are slow.
    output = _try_on(network, rows.batch(tried, device))
    if keeps_head:
        _check_logits(output, len(tried), n_classes)
    # A default network that has been trained before keeps the scaling that it was trained with.
    if isinstance(network, DefaultNetwork | HashedWords) and not network._is_standardized():
        if not rows.in_memory:
            positions = positions[:: max(1, len(positions) // _ROWS_FOR_SCALING)]
        network._standardize_to(map(rows.batch, rows.chunks(positions)))
    return network


def ends_in_probabilities(network: nn.Module, rows: Rows, device: torch.device) -> bool:
    """Tell whether the last operation is a sigmoid, or a softmax over any axis."""
    with forked_rng(device):
        last = network(rows.batch(np.arange(2), device)).grad_fn
    while last is not None and last.name().startswith(("Squeeze", "View", "Select")):
        last = last.next_functions[0][0]
    return last is not None and last.name().startswith(("SigmoidBackward", "SoftmaxBackward"))


@contextmanager
def explaining_batch_norm() -> Iterator[None]:
    """Name a fault that a module shows only as it trains, and so not in `build_module`."""
    try:
        yield
    except ValueError as error:
        if not str(error).startswith("Expected more than 1 value per channel"):
            raise
        raise ValueError(
            "The module normalises over a single value, as BatchNorm does on a batch of one row. "
            "Set batch_size to 2 or more, or use LayerNorm or GroupNorm."
        ) from error


def _table_network(
    params: dict[str, Any], rows: TableRows, positions: np.ndarray, n_classes: int, is_plain: bool
) -> nn.Module:
    batches = map(rows.batch, rows.chunks(positions))
    if isinstance(rows, SparseRows):
        sizes: dict[str, Any] = {"n_columns": rows.shape[0], "n_classes": n_classes}
        network = _instantiate(SparseNetwork, sizes | params)
        network.scale_to(batches)
        return network
    if is_plain and not (rows.categorical or rows.has_gaps.any()):
        return _instantiate(
            GapTolerantMLP, {"input_shape": rows.shape, "n_classes": n_classes} | params
        )
    features = TableFeatures.fitted(batches, len(positions), rows.categorical, bends=not is_plain)
    network = _instantiate(TableNetwork, {"sizes": features.sizes, "n_classes": n_classes} | params)
    network.features = features
    return network


def _instantiate(kind: Any, params: dict[str, Any]) -> Any:
    name = getattr(kind, "__name__", repr(kind))
    try:
        network = kind(**params)
    except TypeError as error:
        raise ValueError(
            f"Cannot build the module {name}: {error}. Its arguments are set as module__<name>."
        ) from error
    if not isinstance(network, nn.Module):
        raise ValueError(f"module must be a torch module or its class, but {name} is neither.")
    return network


def _copy(module: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(module)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(
            f"Each fit trains a copy of module, but this one cannot be copied: {error} Pass its "
            "class, or any function that builds it, with the arguments as module__ parameters."
        ) from error


def _try_on(network: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    """Run the network on a few rows. This also gives lazy layers their shapes."""
    network.eval()
    try:
        with torch.no_grad():
            output = network(batch)
    except (RuntimeError, TypeError) as error:
        if is_out_of_memory(error):
            raise
        raise ValueError(
            f"The module failed on a float32 batch of shape {tuple(batch.shape)}: {error}. Tables "
            "reach it as (n, n_features), and images as (n, c, h, w)."
        ) from error
    if not isinstance(output, torch.Tensor):
        raise ValueError(
            f"The module must return a tensor of logits. It returned {type(output).__name__}. Wrap "
            "it in a module that returns the logits alone."
        )
    return output


def _check_logits(output: torch.Tensor, n_rows: int, n_classes: int) -> None:
    if n_classes == 2 and output.shape in ((n_rows,), (n_rows, 1)):
        return
    if output.shape != (expected := (n_rows, n_classes)):
        raise ValueError(
            f"The module must return one logit for each of the {n_classes} classes: a tensor of "
            f"shape {expected} for {n_rows} rows. It returned {tuple(output.shape)}."
        )
    totals = output.cpu().double().sum(1)
    if (output >= 0).all() and torch.allclose(totals, torch.ones_like(totals), atol=1e-5):
        raise ValueError("The module returns probabilities, not logits. Drop its softmax.")
