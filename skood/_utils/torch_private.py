"""All that skood takes from torch's private names, so that a change there is one here."""

from typing import Any

import torch
from torch import nn


def foreach(operation: str, tensors: list[torch.Tensor], *args: Any, **kwargs: Any) -> Any:
    """Apply a tensor's method to all `tensors` in one call. A list in `args` pairs up with them."""
    return getattr(torch, f"_foreach_{operation}")(tensors, *args, **kwargs)


def registered_children(module: nn.Module) -> dict[str, nn.Module | None]:
    """Unlike `named_children`, keep the second name of a module that has two."""
    return module._modules


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def drop_local_loading_hooks(module: nn.Module) -> None:
    """`weight_norm` leaves a local function, for reading the state of an older torch."""
    hooks = module._load_state_dict_pre_hooks
    for key, wrapped in list(hooks.items()):
        if getattr(getattr(wrapped, "hook", wrapped), "__qualname__", "").startswith(
            "weight_norm.<locals>"
        ):
            del hooks[key]


def require_in_graph(condition: Any, message: str) -> None:
    """Check the input's dtype or shape at each call of a traced module."""
    torch._assert(condition, message)


def require_all_in_graph(conditions: torch.Tensor, message: str) -> None:
    """Check the input's values at each call, in a way that torch.export keeps."""
    # On a GPU, a failed assertion would leave the device unusable.
    torch._assert_async(conditions.all().cpu(), message)


def pin_dtype_in_graph(X: torch.Tensor) -> None:
    """Have a program refuse any dtype but its example's, which torch 2.6 would let through."""
    torch.ops.aten._assert_tensor_metadata.default(X, dtype=X.dtype)
