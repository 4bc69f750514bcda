"""All that skood takes from torch's private names. Training does without any that have gone."""

from typing import Any

import torch
from torch import nn


def foreach(operation: str, tensors: list[torch.Tensor], *args: Any, **kwargs: Any) -> Any:
    """Apply a tensor's method to all `tensors` in one call. A list in `args` pairs up with them."""
    if together := getattr(torch, f"_foreach_{operation}", None):
        return together(tensors, *args, **kwargs)
    columns = [each if isinstance(each, list | tuple) else [each] * len(tensors) for each in args]
    return [
        getattr(tensor, operation)(*own, **kwargs)
        for tensor, *own in zip(tensors, *columns, strict=True)
    ]


def fused_adamw(parameters: list, states: list[dict], group: dict[str, Any]) -> None:
    """Take a step of AdamW with the settings of an optimizer's `group`."""
    means, squares, steps = (
        [state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step")
    )
    # Given a number, torch would make a tensor of it for each parameter.
    foreach("add_", steps, [torch.ones_like(steps[0])] * len(steps))
    torch._fused_adamw_(
        parameters,
        [each.grad for each in parameters],
        means,
        squares,
        [],
        steps,
        lr=group["lr"],
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        weight_decay=group["weight_decay"],
        eps=group["eps"],
        amsgrad=False,
        maximize=group["maximize"],
    )


def has_fused_adamw() -> bool:
    """Tell whether `fused_adamw` works with this version of torch, by taking a step."""
    parameter = torch.zeros(1)
    parameter.grad = torch.ones(1)
    state = {"exp_avg": torch.zeros(1), "exp_avg_sq": torch.zeros(1), "step": torch.zeros(())}
    group = {"lr": 0.1, "betas": (0.9, 0.9), "weight_decay": 0.0, "eps": 1e-8, "maximize": False}
    try:
        fused_adamw([parameter], [state], group)
    except (AttributeError, TypeError, RuntimeError):
        return False
    return True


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
