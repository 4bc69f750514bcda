"""Hugging Face models as networks that take skood's batches, and as files that a pickle holds."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import getsource
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from skood._compat.networks import opening_stored, with_later_settings
from skood._inputs.text.tokens import restore_files, saved_files
from skood._utils.device import backend_of, resolve_device
from skood._utils.fast_linear import fast_linear_layers
from skood._utils.kept_files import give_usual_permissions
from skood._utils.messages import require
from skood._utils.seeding import forked_rng
from skood.modules import _pooling
from skood.modules._adapters import without_adapters
from skood.modules._image_processor import save_processor

_NAMES_ONLY = ("architectures", "dtype", "id2label", "label2id")
# On a GPU, transformers would otherwise fetch compiled layers, which cannot run on the CPU.
AS_WRITTEN = {"use_kernels": False}


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Yield transformers, without the progress bars and the report that a new head sets off."""
    transformers = require("transformers", extra="pretrained")
    logging = transformers.utils.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def from_transformers(name: str) -> Any:
    return getattr(require("transformers", extra="pretrained"), name)


class PretrainedNetwork(nn.Module):
    """`model` is the transformers model. `trusted` says whether its repository's code may run."""

    kind: ClassVar[str]
    auto_class: ClassVar[str]

    def __init__(self, model: Any, trusted: bool) -> None:
        super().__init__()
        self.model = model
        self.trusted = trusted

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with fast_linear_layers(args[0] if args else None):
            return super().__call__(*args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(with_later_settings(self.kind, state))

    def save_pretrained(self, folder: str | os.PathLike) -> None:
        """Save the model, its label names and its preprocessing, for plain transformers to load.

        Adapters are merged into the saved weights.
        """
        Path(folder).mkdir(parents=True, exist_ok=True)
        with quiet_transformers(), forked_rng():
            self._save_preprocessing(folder)
            self._save_model(folder)
        for weights in Path(folder).glob("model*.safetensors"):
            give_usual_permissions(weights)

    def _save_preprocessing(self, folder: str | os.PathLike) -> None:
        raise NotImplementedError

    def _save_model(self, folder: str | os.PathLike) -> None:
        without_adapters(self.model).save_pretrained(folder)

    def _describe(self) -> str:
        """Return all that the output depends on, beside the tensors."""
        config = json.loads(self.model.config.to_json_string())
        return self.kind + str({k: v for k, v in config.items() if k not in _NAMES_ONLY})

    def _tensors_in_use(self) -> dict[str, torch.Tensor]:
        """Return them by name, as the configuration alone decides the order of the layers."""
        return dict(sorted(self.state_dict().items()))

    def _own_tensors(self) -> dict[str, torch.Tensor]:
        return {k: v for k, v in self.state_dict().items() if not k.startswith("model.")}

    def _to_files(self) -> dict[str, Any]:
        """Return plain data. The files are the form that later versions of transformers read."""
        with quiet_transformers():
            files = saved_files(without_adapters(self.model))
        arrays = {name: tensor.numpy(force=True) for name, tensor in self._own_tensors().items()}
        return {"files": files, "arrays": arrays, "trusted": self.trusted}

    @classmethod
    def _from_files(cls, stored: dict[str, Any]) -> Self:
        stored = with_later_settings(cls.kind, stored)
        with (
            TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            quiet_transformers(),
            forked_rng(),
            opening_stored(json.loads(stored["files"]["config.json"])),
        ):
            restore_files(stored["files"], folder)
            auto = from_transformers(cls.auto_class)
            model = auto.from_pretrained(folder, trust_remote_code=stored["trusted"], **AS_WRITTEN)
            network = cls._around(detach_from_files(model), folder, stored)
        own = {name: torch.tensor(array) for name, array in stored["arrays"].items()}
        network.load_state_dict(own, strict=False)
        return network

    @classmethod
    def _around(cls, model: Any, folder: str, stored: dict[str, Any]) -> Self:
        raise NotImplementedError


class ImageNetwork(PretrainedNetwork):
    """Takes (n, c, h, w) pixels from 0 to 1, and normalises them as `matrix @ pixel + offset`.

    `size` is that of the training images, for the image processor that it saves.
    """

    kind = "image"
    auto_class = "AutoModelForImageClassification"

    matrix: torch.Tensor
    offset: torch.Tensor

    def __init__(
        self, model: Any, trusted: bool, matrix: np.ndarray, offset: np.ndarray, size: tuple | None
    ) -> None:
        super().__init__(model, trusted)
        self.register_buffer("matrix", torch.tensor(matrix, dtype=torch.float32))
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float32))
        self.size = size
        self.is_convolutional = any(isinstance(m, nn.BatchNorm2d) for m in model.modules())

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=self._normalised(pixels)).logits

    def _normalised(self, pixels: torch.Tensor) -> torch.Tensor:
        pixels = pixels.expand(-1, len(self.offset), -1, -1)  # Grey fills each channel.
        # This leaves the channels last in memory, where convolutions are fastest.
        pixels = F.linear(pixels.permute(0, 2, 3, 1), self.matrix, self.offset).permute(0, 3, 1, 2)
        stays = self.is_convolutional and backend_of(self.matrix.device).trains_channels_last
        return pixels if stays else pixels.contiguous()

    def _save_preprocessing(self, folder: str | os.PathLike) -> None:
        matrix, offset = self.matrix.numpy(force=True), self.offset.numpy(force=True)
        save_processor(folder, matrix, offset, self.size)

    def _to_files(self) -> dict[str, Any]:
        return super()._to_files() | {"size": self.size}

    @classmethod
    def _around(cls, model: Any, folder: str, stored: dict[str, Any]) -> Self:
        arrays = stored["arrays"]
        return cls(model, stored["trusted"], arrays["matrix"], arrays["offset"], stored["size"])


class PooledImageNetwork(ImageNetwork):
    """A linear head on a backbone that transformers has no classifier for, such as DINOv3."""

    kind = "pooled image"
    auto_class = "AutoModel"

    def __init__(self, model: Any, *args: Any) -> None:
        super().__init__(model, *args)
        width = getattr(model.config, "hidden_size", None) or model.config.hidden_sizes[-1]
        self.head = nn.Linear(width, model.config.num_labels)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.head(self.model(pixel_values=self._normalised(pixels)).pooler_output)

    def _save_model(self, folder: str | os.PathLike) -> None:
        from skood.modules._heads import ImageClassifier

        save_with_code(folder, ImageClassifier, self.model, self.head, width=self.head.in_features)


def save_with_code(
    folder: str | os.PathLike, kind: Any, backbone: Any, head: nn.Module, **settings: Any
) -> None:
    """Save `backbone` and `head` as a model of a `kind` in `_heads.py`, with that file."""
    config = backbone.config
    names = {"id2label": config.id2label, "label2id": config.label2id}
    model = kind(kind.config_class(backbone=config.to_dict(), **names, **settings))
    # Some classes add a pooler that their classifiers lack. The head does not use it.
    model.backbone.load_state_dict(without_adapters(backbone).state_dict(), strict=False)
    model.head.load_state_dict(head.state_dict())
    model.save_pretrained(folder)
    # One file that needs nothing else loads wherever transformers keeps its copy.
    code = Path(folder, "_heads.py")
    before, rest = code.read_text("utf-8").split(f"from {_pooling.__name__} import (")
    code.write_text(before + getsource(_pooling) + rest.partition(")")[2], "utf-8")


def device_for(network: nn.Module, device: str | torch.device) -> torch.device:
    """Return where a fitted `network` predicts, given the `device` parameter."""
    return resolve_device(device, for_pretrained=isinstance(network, PretrainedNetwork))


def drop_hub_kernels(network: nn.Module) -> None:
    """Do what `AS_WRITTEN` does, for the models that a user has loaded within `network`."""
    layer: Any
    for layer in network.modules():
        if hasattr(layer, "set_use_kernels") and layer.use_kernels:
            layer.set_use_kernels(False)


def detach_from_files(model: nn.Module) -> Any:
    """Copy weights that may be mapped from a file, which could be overwritten or deleted."""
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()
    return model
