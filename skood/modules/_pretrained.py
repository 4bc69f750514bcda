"""Hugging Face models as networks that take skood's batches, and as files that a pickle holds."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from skood._utils.backends import backend_of
from skood._utils.device import resolve_device
from skood._utils.extras import require
from skood._utils.kept_files import give_usual_permissions
from skood._utils.seeding import forked_rng
from skood._utils.transformers_versions import opening_stored
from skood.modules._adapters import without_adapters
from skood.modules._image_processor import save_image_processor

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


class PretrainedNetwork(nn.Module):
    """`model` is the transformers model. `trusted` says whether its repository's code may run."""

    kind: ClassVar[str]
    auto_class: ClassVar[str]

    def __init__(self, model: Any, trusted: bool) -> None:
        super().__init__()
        self.model = model
        self.trusted = trusted

    def save_pretrained(self, folder: str | os.PathLike) -> None:
        """Save the model, its label names and its preprocessing, for plain transformers to load.

        Adapters are merged into the saved weights.
        """
        if os.path.isfile(folder):
            raise NotADirectoryError(f"'{folder}' is a file. Pass a folder.")
        self._export(folder)
        for weights in Path(folder).glob("model*.safetensors"):
            give_usual_permissions(weights)

    def _export(self, folder: str | os.PathLike) -> None:
        self._save(folder)

    def _describe(self) -> str:
        """Return all that the output depends on, beside the tensors."""
        config = json.loads(self.model.config.to_json_string())
        return self.kind + str({k: v for k, v in config.items() if k not in _NAMES_ONLY})

    def _tensors_in_use(self) -> dict[str, torch.Tensor]:
        return dict(self.state_dict())

    def _save(self, folder: str | os.PathLike) -> None:
        with quiet_transformers():
            without_adapters(self.model).save_pretrained(folder)

    def _settings(self) -> dict[str, Any]:
        """Return what to store beside the files. Older pickles lack these keys."""
        return {}

    def _to_files(self) -> dict[str, Any]:
        """Return plain data. The files are the form that later versions of transformers read."""
        with TemporaryDirectory() as folder:
            self._save(folder)
            paths = [path for path in Path(folder).rglob("*") if path.is_file()]
            files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        own = {k: v for k, v in self.state_dict().items() if not k.startswith("model.")}
        arrays = {name: tensor.numpy(force=True) for name, tensor in own.items()}
        return {"files": files, "arrays": arrays, "trusted": self.trusted} | self._settings()

    @classmethod
    def _from_files(cls, stored: dict[str, Any]) -> Self:
        with (
            TemporaryDirectory(ignore_cleanup_errors=True) as folder,
            quiet_transformers() as transformers,
            forked_rng(),
            opening_stored(json.loads(stored["files"]["config.json"])),
        ):
            for name, content in stored["files"].items():
                Path(folder, name).parent.mkdir(exist_ok=True, parents=True)
                Path(folder, name).write_bytes(content)
            auto = getattr(transformers, cls.auto_class)
            model = auto.from_pretrained(folder, trust_remote_code=stored["trusted"], **AS_WRITTEN)
            network = cls._around(detach_from_files(model), folder, stored)
        own = {name: torch.tensor(array) for name, array in stored["arrays"].items()}
        network.load_state_dict(own, strict=False)
        return network

    @classmethod
    def _around(cls, model: Any, folder: str, stored: dict[str, Any]) -> Self:
        raise NotImplementedError


class ImageNetwork(PretrainedNetwork):
    """Takes (n, c, h, w) pixels from 0 to 1, and normalises them as `matrix @ pixel + offset`."""

    kind = "image"
    auto_class = "AutoModelForImageClassification"

    matrix: torch.Tensor
    offset: torch.Tensor
    size: tuple[int, int] | None = None  # Of the training images. Older pickles do not say.

    def __init__(self, model: Any, trusted: bool, matrix: np.ndarray, offset: np.ndarray) -> None:
        super().__init__(model, trusted)
        self.register_buffer("matrix", torch.tensor(matrix, dtype=torch.float32))
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float32))
        self.is_convolutional = any(isinstance(m, nn.BatchNorm2d) for m in model.modules())

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=self._normalised(pixels)).logits

    def _normalised(self, pixels: torch.Tensor) -> torch.Tensor:
        pixels = pixels.expand(-1, len(self.offset), -1, -1)  # Grey fills each channel.
        # This leaves the channels last in memory, where convolutions are fastest.
        pixels = F.linear(pixels.permute(0, 2, 3, 1), self.matrix, self.offset).permute(0, 3, 1, 2)
        stays = self.is_convolutional and backend_of(self.matrix.device).trains_channels_last
        return pixels if stays else pixels.contiguous()

    def _export(self, folder: str | os.PathLike) -> None:
        self._export_model(folder)
        matrix, offset = self.matrix.numpy(force=True), self.offset.numpy(force=True)
        save_image_processor(folder, matrix, offset, self.size)

    def _export_model(self, folder: str | os.PathLike) -> None:
        self._save(folder)

    def _settings(self) -> dict[str, Any]:
        return {"size": self.size}

    @classmethod
    def _around(cls, model: Any, folder: str, stored: dict[str, Any]) -> Self:
        arrays = stored["arrays"]
        network = cls(model, stored["trusted"], arrays["matrix"], arrays["offset"])
        network.size = stored.get("size")
        return network


def save_with_code(
    folder: str | os.PathLike, kind: Any, auto_class: str, backbone: Any, head: Any, **settings: Any
) -> None:
    """Save `backbone` and `head` as a model of a `kind` that transformers lacks, with its file."""
    config = backbone.config
    names = {"id2label": config.id2label, "label2id": config.label2id}
    with quiet_transformers(), forked_rng():
        exported = kind(kind.config_class(backbone=config.to_dict(), **names, **settings))
        # Some classes add a pooler that their classifiers lack. The head does not use it.
        exported.backbone.load_state_dict(without_adapters(backbone).state_dict(), strict=False)
        exported.head.load_state_dict(head.state_dict())
        kind.config_class.register_for_auto_class()
        kind.register_for_auto_class(auto_class)
        exported.save_pretrained(folder)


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
