"""peft's adapter layers, such as LoRA's, and the plain layers that they amount to.

They are known by what they offer, so that nothing here needs peft to be installed.
"""

import copy
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from skood._utils.torch_private import registered_children

# These add to a layer's weights. Others change the input or the flow, which a stored model loses.
_ADAPTER_TYPES = ("LORA", "IA3", "LOHA", "LOKR")


def without_wrapper(module: Any) -> Any:
    """peft puts its layers into the model itself, which runs them without the wrapper."""
    return module.get_base_model() if _offers(module, "get_base_model") else module


def adapters_in(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """Yield the layers that wrap one of the model's own, and add to what that one gives."""
    return ((name, m) for name, m in model.named_modules() if _offers(m, "get_base_layer"))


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


class Parts:
    """A model's plain `layers`, `tensors` and `adapters`, by their names without peft."""

    def __init__(self, model: nn.Module) -> None:
        self.layers: dict[str, nn.Module] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.adapters: dict[str, Any] = {}
        self._visit("", model)

    def _visit(self, prefix: str, parent: nn.Module) -> None:
        own = parent.state_dict(keep_vars=True)
        self.tensors |= {prefix + key: tensor for key, tensor in own.items() if "." not in key}
        layer: Any
        for key, layer in registered_children(parent).items():
            if type(layer).__name__ == "ModulesToSaveWrapper":
                active = [each for each in layer.active_adapters if each in layer.modules_to_save]
                is_off = layer.disable_adapters or not active
                layer = layer.original_module if is_off else layer.modules_to_save[active[0]]
            if _offers(layer, "get_base_layer"):
                self.adapters[prefix + key], layer = layer, layer.get_base_layer()
            if layer is not None:
                self.layers[prefix + key] = layer
                self._visit(f"{prefix}{key}.", layer)


def check_adapters(module: nn.Module, label: str) -> None:
    """Refuse whatever of peft's `without_adapters` would lose."""
    if fault := next(_unmergeable(module), None):
        raise ValueError(
            f"{label} has {fault}. skood stores a model with its adapters merged into the weights, "
            "so it takes LoRA, IA3, LoHa and LoKr adapters on whole layers, switched on."
        )


def _unmergeable(module: nn.Module) -> Iterator[str]:
    for config in getattr(module, "peft_config", {}).values():
        if (kind := getattr(config.peft_type, "value", config.peft_type)) not in _ADAPTER_TYPES:
            yield f"adapters of the type {kind}"
    parts = Parts(without_wrapper(module))
    for name, layer in parts.layers.items():
        if _is_from_peft(layer):
            yield f"a {type(layer).__name__} at {name}"
    uses = Counter(map(id, parts.tensors.values()))
    for name, adapter in parts.adapters.items():
        if adapter.merged:
            yield "adapters that are merged (pass the result of merge_and_unload() instead)"
        if adapter.disable_adapters:
            yield "adapters that are disabled (unload() removes them)"
        if type(adapter).__name__ == "ParamWrapper":
            yield f"an adapter on a bare parameter of {name}"
        if uses[id(parts.tensors.get(f"{name}.weight"))] > 1:
            yield f"an adapter on {name}, whose weight other layers share"
        try:
            merged_layer(adapter)
        except (NotImplementedError, RuntimeError, ValueError) as error:
            yield f"an adapter on {name} that cannot be merged ({error})"


def _is_from_peft(layer: Any) -> bool:
    return type(layer).__module__.startswith("peft.")


def _offers(layer: Any, method: str) -> bool:
    return _is_from_peft(layer) and hasattr(type(layer), method)
