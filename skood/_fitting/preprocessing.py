"""Prepare rows for a network: resize or tokenize them, and set their augmentation."""

import copy
from dataclasses import astuple, dataclass, replace
from numbers import Integral
from typing import Any

import torch
from torch import nn

from skood._inputs.formats import ImageFormat, InputFormat
from skood._inputs.images.rows import ImageRows
from skood._inputs.images.scale import Scale
from skood._inputs.rows import PlainRows
from skood._inputs.text.rows import TextRows
from skood._inputs.text.tokens import Tokenizer
from skood._training.trainer import Trainer
from skood.corruptions._corruption import augmentation_transforms
from skood.modules import BagOfWords
from skood.modules._encoders import TextNetwork
from skood.modules._loading.models import PretrainedImages, PretrainedText


@dataclass(frozen=True)
class Preprocessor:
    """Prepares later input as the training rows were prepared."""

    input_format: InputFormat
    tokenizer: Tokenizer | None = None

    def __call__(self, X: Any, name: str = "X") -> PlainRows:
        rows = self.input_format.read(X, name)
        if self.tokenizer and isinstance(rows, TextRows):
            return rows.tokenized(self.tokenizer, name)
        return rows


def prepare_for_module(
    rows: PlainRows, input_format: InputFormat, trainer: Trainer, image_size: Any, augment: Any
) -> tuple[PlainRows, Preprocessor]:
    """Return the training rows as the module takes them, and the preprocessor of later ones."""
    module = trainer.module
    tokenizer = trainer.module_params["tokenizer"] if module is BagOfWords else None
    if isinstance(module, PretrainedText):
        tokenizer = module.tokenizer
    if tokenizer:
        assert isinstance(rows, TextRows)
        rows = rows.tokenized(tokenizer, "X")
    elif isinstance(input_format, ImageFormat):
        assert isinstance(rows, ImageRows)
        size = None if isinstance(image_size, str) else _as_size(image_size)
        if isinstance(module, PretrainedImages):
            scale = module.adapt_to(rows, input_format.pixels, input_format.scale)
            input_format = replace(input_format, measured=astuple(scale))
            size = module.size_for(rows, size)
        elif isinstance(module, nn.Module):
            _refuse_normalising_twice(module, input_format.scale)
        if size:
            rows = rows.with_shape((rows.shape[0], *size))
            input_format = replace(input_format, shape=rows.shape, resizes=True)
    if augment is not None:
        rows = copy.copy(rows)
        rows.augmentation = augmentation_transforms(augment, rows)
    return rows, Preprocessor(input_format, tokenizer)


def _refuse_normalising_twice(module: nn.Module, scale: Scale) -> None:
    """Go by name, since torchvision, whose `Normalize` this looks for, may not be installed."""
    for layer in module.modules():
        if type(layer).__name__ == "Normalize" and hasattr(layer, "mean") and not scale.is_unit:
            mean = torch.as_tensor(layer.mean)
            # Such a mean is that of pixels from 0 to 1.
            if ((mean > 0.1) & (mean < 1)).all():
                raise ValueError(
                    "module has a Normalize layer for pixels from 0 to 1, but those of X are on "
                    f"another scale, {scale}. Bring them to that range, and normalise them once."
                )


def _as_size(image_size: Any) -> tuple[int, int]:
    sides = [image_size] * 2 if isinstance(image_size, Integral) else list(image_size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        raise ValueError(
            f"image_size must be 'auto', a side or (height, width), in pixels. Got {image_size!r}."
        )
    return int(sides[0]), int(sides[1])


def preprocessor_of(input_format: InputFormat, network: Any) -> Preprocessor:
    """Return the preprocessor of a trained network, which for text has its own tokenizer."""
    return Preprocessor(
        input_format, network.tokenizer if isinstance(network, TextNetwork | BagOfWords) else None
    )
