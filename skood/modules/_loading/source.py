"""Where a Hugging Face model comes from, and loading one by its name or folder."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from skood._utils.messages import warn_caller
from skood.modules._pooling import encoder_of
from skood.modules._pretrained import AS_WRITTEN, detach_from_files, from_transformers

_HUB_PARAMS = ("revision", "subfolder", "cache_dir", "local_files_only", "trust_remote_code")
_OWN_PARAMS = {"text": ("max_length", "tokenizer"), "images": ("image_processor",)}
# A head for other classes is left out, and the report says what else was.
LOADING = {"dtype": torch.float32, "ignore_mismatched_sizes": True, "output_loading_info": True}


class Source(ABC):
    """A model for rows that it `takes`, "text" or "images". `params` are the `module__*` ones.

    `label` stands for the model in messages. `location` is the name or folder of its files, if it
    has one, and `hub` says how to fetch from there. `has_head` tells, once the model is read,
    whether the layers that lead up to its logits are the user's own.
    """

    label: str
    location: str
    has_head = False

    def __init__(self, params: dict[str, Any], takes: str, is_frozen: bool) -> None:
        self.params, self.takes, self.is_frozen = params, takes, is_frozen
        # Left at None, transformers would ask at the terminal whether to run a repository's code.
        self.trusted = bool(params.get("trust_remote_code"))
        self.hub = {key: params[key] for key in _HUB_PARAMS if key in params}
        self.hub["trust_remote_code"] = self.trusted

    def config_for(self, classes: np.ndarray) -> Any:
        """Return the model's configuration, with the user's settings and these classes."""
        config, others = self._read_config(), (*_OWN_PARAMS[self.takes], *_HUB_PARAMS)
        for key in (key for key in self.params if key not in others):
            if not hasattr(config, key):
                raise ValueError(
                    f"module__{key} is not in the configuration of {self.label}. For {self.takes}, "
                    f"the other choices are {', '.join(others)}."
                )
            setattr(config, key, self.params[key])
        config.id2label = {i: str(label) for i, label in enumerate(classes.tolist())}
        config.label2id = {label: i for i, label in config.id2label.items()}
        config.problem_type = "single_label_classification"
        config.return_dict = True
        return config

    @abstractmethod
    def _read_config(self) -> Any:
        """Return a configuration that may be changed."""

    @abstractmethod
    def read_model(self, auto_class: str, config: Any) -> tuple[Any, list[nn.Module]]:
        """Return a float32 model on the CPU, and its layers that each network draws anew."""

    def read_preprocessor(self, param: str, load: Callable[..., Any]) -> Any:
        """Return the "tokenizer" or "image_processor" that `param` names, or the model's own."""
        location, hub, what = self.location, self.hub, param.replace("_", " ")
        advice = f"Pass one, or its name or folder, as module__{param}."
        if (given := self.params.get(param)) is not None:
            location = os.path.expanduser(given)
            hub = {key: hub[key] for key in hub.keys() - {"revision", "subfolder"}}
        if not location:
            raise ValueError(f"{self.label} has no name or folder, and so no {what}. {advice}")
        try:
            return load(location, **hub)
        except (OSError, ValueError, TypeError) as error:
            raise ValueError(f"Cannot load the {what} of '{location}': {error} {advice}") from error

    def unsuitable(self, config: Any, cause: str = "") -> ValueError:
        usual = f"it is a {config.model_type} model, for which transformers has no such classifier."
        return ValueError(
            f"X holds {self.takes}, and {self.label} cannot be loaded for it: {cause or usual}"
        )


class NamedModel(Source):
    """Its head is new even if it happens to have as many classes, since its classes are others."""

    def __init__(self, name: str | os.PathLike, *args: Any) -> None:
        super().__init__(*args)
        self.location = path = os.path.expanduser(name)
        self.label = f"module='{path}'"
        is_path = isinstance(name, os.PathLike) or os.path.isabs(path) or path.startswith(".")
        if is_path and not os.path.isdir(path):
            raise FileNotFoundError(f"module='{name}' is not a folder.")

    def _read_config(self) -> Any:
        try:
            return from_transformers("AutoConfig").from_pretrained(self.location, **self.hub)
        except (OSError, ValueError) as error:
            if "trust_remote_code" in str(error):
                raise ValueError(
                    f"{self.label} needs code from its own repository, which skood does not run "
                    "unasked. If you trust it, set module__trust_remote_code=True."
                ) from error
            raise ValueError(
                f"Cannot load {self.label}, which must be the name of a Hugging Face model or a "
                f"folder that one is saved in: {error}"
            ) from error

    def read_model(self, auto_class: str, config: Any) -> tuple[Any, list[nn.Module]]:
        try:
            model, report = from_transformers(auto_class).from_pretrained(
                self.location, config=config, **LOADING, **AS_WRITTEN, **self.hub
            )
        except (OSError, ValueError) as error:
            cause = "" if "Unrecognized config" in str(error) else str(error).partition("\n")[0]
            raise self.unsuitable(config, cause) from error
        heads = heads_of(model, auto_class)
        absent = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
        absent = {key for key in absent if layer_of(key) not in heads}
        self._report_absent(model, backbone_of(model, auto_class), sorted(absent))
        return detach_from_files(model), list(heads.values())

    def _report_absent(self, model: Any, backbone: Any, absent: list[str]) -> None:
        """Name the backbone's tensors that the files lack. It is usual for a pooler to be new."""
        # A frozen text model runs only its encoder, which may be saved alone.
        never_trains = self.is_frozen and self.takes == "text"
        used = set((encoder_of(backbone) if never_trains else backbone).modules())
        lost = [k for k in absent if "pooler" not in k and not k.endswith("num_batches_tracked")]
        if lost := [key for key in lost if model.get_submodule(layer_of(key)) in used]:
            fault = f"{self.label} has no weights that fit {len(lost)} tensors, such as {lost[0]}"
            if never_trains:
                raise ValueError(f"{fault}. They would stay random: fine-tune it, or use another.")
            warn_caller(f"{fault}, so they start at random.")


def layer_of(tensor_name: str) -> str:
    return tensor_name.rpartition(".")[0]


def backbone_of(model: Any, auto_class: str) -> Any:
    """The `base_model` of a model without a head may be a mere part of it, as DINOv3's is."""
    return model if auto_class == "AutoModel" else model.base_model


def heads_of(model: Any, auto_class: str) -> dict[str, nn.Module]:
    """Return the layers that give a classifier's logits. A distilled model has two."""
    if auto_class == "AutoModel":
        return {}
    backbone = set() if model.base_model is model else set(model.base_model.modules())
    layers: dict[str, Any] = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d) and len(layer.weight) == model.config.num_labels
    }
    # A hidden layer may happen to be as wide as there are classes.
    last = list(layers.values())[-1:]
    return {
        name: layer
        for name, layer in layers.items()
        if layer in last or (layer not in backbone and layer.weight.shape[1] != len(layer.weight))
    }
