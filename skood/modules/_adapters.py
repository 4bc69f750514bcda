"""peft's adapter layers, such as LoRA's, and the plain layers that they amount to.

They are known by what they offer, so that nothing here needs peft to be installed.
"""

import copy
from collections.abc import Iterator
from typing import Any

from torch import nn


def is_from_peft(layer: nn.Module) -> bool:
    return type(layer).__module__.startswith("peft.")


def is_adapter(layer: nn.Module) -> bool:
    """Tell whether `layer` wraps one of the model's own, and adds to what that one gives."""
    return is_from_peft(layer) and hasattr(type(layer), "get_base_layer")


def adapters_in(model: nn.Module) -> Iterator[tuple[str, Any]]:
    return ((name, layer) for name, layer in model.named_modules() if is_adapter(layer))


def merged_layer(adapter: Any) -> nn.Module:
    """Return a new plain layer that gives what `adapter` does in eval mode."""
    adapter = copy.deepcopy(adapter).eval()
    adapter.merge()
    return adapter.get_base_layer()


def without_adapters(model: nn.Module) -> Any:
    """Return `model` if it has no adapters, and else a merged copy that shares its other tensors.

    Unlike adapters, that opens with transformers alone, and without the weights it started from.
    """
    merged = {id(adapter): merged_layer(adapter) for _, adapter in adapters_in(model)}
    if not merged:
        return model
    shared = {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())}
    return copy.deepcopy(model, shared | merged)
