"""Take a user's loaded model apart, by reading alone, into plain layers and their adapters."""

from collections import Counter
from typing import Any

import torch
from torch import nn

from skood._utils.torch_private import registered_children
from skood.modules._adapters import is_adapter, is_from_peft, merged_layer

# These add to a layer's weights. Others change the input or the flow, which a stored model loses.
_ADAPTER_TYPES = ("LORA", "IA3", "LOHA", "LOKR")


class Parts:
    """`layers` and `tensors` have the names that they would have without peft."""

    def __init__(self, model: Any, label: str) -> None:
        self.label = label
        self.layers: dict[str, nn.Module] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.adapters: dict[str, Any] = {}
        self._visit("", model)
        uses = Counter(map(id, self.tensors.values()))
        for name in self.adapters:
            if uses[id(self.tensors.get(f"{name}.weight"))] > 1:
                raise self._refusal(f"an adapter on {name}, whose weight other layers share")

    def _visit(self, name: str, layer: Any) -> None:
        if type(layer).__name__ == "ModulesToSaveWrapper":
            active = [each for each in layer.active_adapters if each in layer.modules_to_save]
            is_off = layer.disable_adapters or not active
            layer = layer.original_module if is_off else layer.modules_to_save[active[0]]
        if is_adapter(layer):
            self._check_adapter(name, layer)
            self.adapters[name], layer = layer, layer.get_base_layer()
        if is_from_peft(layer):
            raise self._refusal(f"a {type(layer).__name__} at {name}")
        self.layers[name] = layer
        prefix = f"{name}." if name else ""
        own = layer.state_dict(keep_vars=True)
        self.tensors |= {prefix + key: tensor for key, tensor in own.items() if "." not in key}
        for key, child in registered_children(layer).items():
            if child is not None:
                self._visit(prefix + key, child)

    def _check_adapter(self, name: str, adapter: Any) -> None:
        if adapter.merged or adapter.disable_adapters:
            raise ValueError(
                f"The adapters of {self.label} are {'merged' if adapter.merged else 'disabled'}. "
                "Switch them back on, or pass the result of merge_and_unload() or unload()."
            )
        if type(adapter).__name__ == "ParamWrapper":
            raise self._refusal(f"an adapter on a bare parameter of {name}")
        try:
            merged_layer(adapter)
        except (NotImplementedError, RuntimeError, ValueError) as error:
            raise self._refusal(f"an adapter on {name} that cannot be merged ({error})") from error

    def _refusal(self, what: str) -> ValueError:
        return _refusal(self.label, what)


def check_adapter_types(module: Any, label: str) -> None:
    for config in getattr(module, "peft_config", {}).values():
        if (kind := getattr(config.peft_type, "value", config.peft_type)) not in _ADAPTER_TYPES:
            raise _refusal(label, f"adapters of the type {kind}")


def _refusal(label: str, what: str) -> ValueError:
    return ValueError(
        f"{label} has {what}. skood stores a model with its adapters merged into the weights, so "
        "it takes LoRA, IA3, LoHa and LoKr adapters on whole layers."
    )
