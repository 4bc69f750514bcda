"""Read a Hugging Face model once for a fit, and build networks from it."""

import copy
from functools import cached_property
from typing import Any, Literal

import numpy as np
from torch import nn

from skood._utils.device import CPU
from skood._utils.seeding import Seed, forked_rng
from skood.modules._adapters import adapters_in
from skood.modules._loading.loaded import LoadedModel, is_loaded_model
from skood.modules._loading.named import NamedModel
from skood.modules._loading.source import HUB_PARAMS, Source, Unsuitable
from skood.modules._pretrained import PretrainedNetwork, quiet_transformers


class Pretrained:
    """`module` is a name, a folder or a loaded model.

    `params` set its configuration or how it is fetched, or are among the subclass's `options`.
    """

    network: type[PretrainedNetwork]
    takes: str
    options: tuple[str, ...]

    def __init__(
        self, module: Any, params: dict[str, Any], classes: np.ndarray, is_frozen: bool
    ) -> None:
        hub = {key: value for key, value in params.items() if key in HUB_PARAMS}
        settings = {k: v for k, v in params.items() if k not in (*HUB_PARAMS, *self.options)}
        self.source: Source = (
            LoadedModel(module, hub, is_frozen)
            if is_loaded_model(module)
            else NamedModel(module, hub, is_frozen)
        )
        self.label = self.source.label
        self.trusted = bool(self.source.hub["trust_remote_code"])
        with quiet_transformers() as transformers, Seed(0).seeding_torch(CPU):
            self._read_own_files()
            try:
                config = self._configure(self.source.read_config(transformers), settings, classes)
                self.network = self._network_for(config)
                self.model, self.new_layers = self.source.read_model(
                    transformers, self.network.auto_class, config
                )
            except Unsuitable as error:
                raise ValueError(
                    f"X holds {self.takes}, and {self.label} cannot be loaded for it: {error}"
                ) from error
            except ImportError as error:
                raise missing_package(self.label, error) from error
        self.config = self.model.config

    @property
    def tower(self) -> Any:
        """The configuration of the network itself, which CLIP and its like nest."""
        return getattr(self.config, "vision_config", self.config)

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
        """Return a new network, with the layers that are not pretrained drawn anew."""
        model = copy.deepcopy(self.model)
        for name in self.new_layers:
            layer = model.get_submodule(name)
            nn.init.normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
        return self._wrap(model)

    def build_for_features(self) -> PretrainedNetwork:
        """Return a new network whose last layer takes the features that a frozen fit uses."""
        return self.build()

    @property
    def fingerprint(self) -> tuple:
        with forked_rng():
            network = self._wrap(self.model)
        # A head of skood's own is drawn for each network, and says nothing of the model.
        tensors = {k: v for k, v in network.state_dict().items() if not k.startswith("head.")}
        trainable = [name for name, p in self.model.named_parameters() if p.requires_grad]
        # An adapter's scale and dropout are in neither the configuration nor the tensors.
        adapters = dict(adapters_in(self.model))
        return network._describe(), tensors, trainable, self.new_layers, adapters

    def _read_own_files(self) -> None:
        """Read what must be known before transformers loads the model."""

    def _network_for(self, config: Any) -> type[PretrainedNetwork]:
        return self.network

    def _wrap(self, model: Any) -> PretrainedNetwork:
        raise NotImplementedError

    def _configure(self, config: Any, settings: dict[str, Any], classes: np.ndarray) -> Any:
        for key, value in settings.items():
            if not hasattr(config, key):
                raise ValueError(
                    f"module__{key} is not in the configuration of {self.label}. For {self.takes}, "
                    f"the other choices are {', '.join((*self.options, *HUB_PARAMS))}."
                )
            setattr(config, key, value)
        config.id2label = {i: str(label) for i, label in enumerate(classes.tolist())}
        config.label2id = {label: i for i, label in config.id2label.items()}
        config.problem_type = "single_label_classification"
        config.return_dict = True
        return config


def missing_package(what: str, error: ImportError) -> ImportError:
    """transformers' own message names the package, but not the model that needs it."""
    cause = " ".join(str(error).split())
    return ImportError(f"{what} needs a package that skood does not install. {cause}")
