"""A Hugging Face model that is read once for a fit, and the networks that are built from it."""

import copy
from functools import cached_property
from typing import Any, Literal

from torch import nn

from skood.modules._adapters import adapters_in
from skood.modules._pretrained import PretrainedNetwork


class Pretrained:
    """Each network is a copy of `network`, with `new_layers` drawn anew."""

    def __init__(self, label: str, network: PretrainedNetwork, new_layers: list) -> None:
        self.label, self.network, self.new_layers = label, network, new_layers
        self.model = network.model

    @property
    def tower(self) -> Any:
        return tower_of(self.model.config)

    @cached_property
    def trains(self) -> Literal["weights", "adapters", "head"]:
        """The most delicate part that trains, which bounds the learning rate."""
        adapters = [adapter for _, adapter in adapters_in(self.model)]
        plain = {p for adapter in adapters for p in adapter.get_base_layer().parameters()}
        added = {p for adapter in adapters for p in adapter.parameters()} - plain
        # Beside adapters, it is usual to train biases and norms at their rate. A pooler may be new.
        if any(
            p.requires_grad and p.ndim > 1 and p not in added and "pooler" not in name
            for name, p in self.model.base_model.named_parameters()
            if not name.startswith("classifier")
        ):
            return "weights"
        return "adapters" if any(p.requires_grad for p in added) else "head"

    def build(self) -> PretrainedNetwork:
        tokenizer = getattr(self.network, "tokenizer", None)  # It is large, and never changes.
        network, layers = copy.deepcopy((self.network, self.new_layers), {id(tokenizer): tokenizer})
        for layer in layers:
            nn.init.normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        return network

    def build_for_features(self) -> PretrainedNetwork:
        """Return a new network whose last layer takes the features that a frozen fit uses."""
        return self.build()

    @property
    def fingerprint(self) -> tuple:
        tensors = dict(self.network.state_dict())
        trainable = [name for name, p in self.model.named_parameters() if p.requires_grad]
        # An adapter's scale and dropout are in neither the configuration nor the tensors.
        adapters = dict(adapters_in(self.model))
        return self.network._describe(), tensors, trainable, len(self.new_layers), adapters


def tower_of(config: Any) -> Any:
    """Return the configuration of the network itself, which CLIP and its like nest."""
    return getattr(config, "vision_config", config)
