"""Keep attention's dropout on a device whose kernel for inference lacks it.

torch takes that kernel whenever no gradient is needed, which happens in training too: in frozen
layers, and in the shallow models of BLOOD as published.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from skood._utils.device import backend_of


def keeping_attention_dropout(device: torch.device) -> AbstractContextManager:
    return nullcontext() if backend_of(device).drops_attention_without_gradients else _Redirect()


class _Redirect(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        return (_attend if func is F.scaled_dot_product_attention else func)(*args, **kwargs or {})


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    *args: Any,
    **kwargs: Any,
) -> torch.Tensor:
    def attend(query: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, *args, **kwargs
        )

    if not dropout_p:
        return attend(query)
    needs_gradient = torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (query, key, value, attn_mask)
    )
    with torch.enable_grad():
        output = attend(query if query.requires_grad else query.detach().requires_grad_())
    return output if needs_gradient else output.detach()
