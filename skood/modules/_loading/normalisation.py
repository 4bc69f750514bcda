"""Find what a Hugging Face image processor does to a pixel, so that the device can do it."""

import os
from typing import Any, NamedTuple

import numpy as np

from skood._utils.transformers_versions import pillow_vit_processor
from skood._utils.warnings import warn_caller
from skood.modules._loading.named import NamedModel
from skood.modules._loading.source import Source
from skood.modules._pretrained import quiet_transformers

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = np.array([0.229, 0.224, 0.225])
_USUAL_SIDE = 224
_ADVICE = "Pass one, or its name or folder, as module__image_processor."


class Normalisation(NamedTuple):
    """A pixel from 0 to 1 becomes `matrix @ pixel + offset`. `size` is the model's own."""

    matrix: np.ndarray
    offset: np.ndarray
    size: tuple[int, int]


def find_normalisation(source: Source, given: Any, config: Any) -> Normalisation:
    """`given` is `module__image_processor`, and `config` that of the image tower."""
    channels = getattr(config, "num_channels", 3)
    side = np.broadcast_to(getattr(config, "image_size", None) or _USUAL_SIDE, 2).tolist()
    if not (given is None or isinstance(given, str | os.PathLike)):
        processor = getattr(given, "image_processor", given)  # CLIP's holds a tokenizer too.
        if not hasattr(type(processor), "preprocess"):
            raise ValueError(
                "module__image_processor must be a transformers image processor, or the name or "
                f"folder of one. Got {given!r:.100}."
            )
        return _measure(processor, channels, side, source.label)

    location, hub = source.locate(given)
    if not location:
        raise ValueError(
            f"{source.label} was not loaded from a name or a folder, so it has no image processor. "
            f"{_ADVICE}"
        )
    try:
        processor = _load(location, hub, config)
    except OSError as error:
        if channels != 3 or given is not None or not isinstance(source, NamedModel):
            raise ValueError(
                f"Cannot load the image processor of '{location}': {error} {_ADVICE}"
            ) from error
        warn_caller(
            f"{source.label} has no image processor, so ImageNet's normalisation is assumed. "
            f"{_ADVICE}"
        )
        return Normalisation(
            np.diag(1 / _IMAGENET_STD), -_IMAGENET_MEAN / _IMAGENET_STD, tuple(side)
        )
    return _measure(processor, channels, side, source.label)


def _load(location: str, hub: dict[str, Any], config: Any) -> Any:
    with quiet_transformers() as transformers:
        if config.model_type.startswith("dinov3"):
            # Its own processor needs torchvision, to do what ViT's does with the same settings.
            settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(
                location, **hub
            )
            if settings.get("image_processor_type", "").startswith("DINOv3"):
                defaults = {"image_mean": list(_IMAGENET_MEAN), "image_std": list(_IMAGENET_STD)}
                return pillow_vit_processor().from_dict(defaults | settings)
        return transformers.AutoImageProcessor.from_pretrained(location, **hub)


def _measure(processor: Any, channels: int, side: list[int], label: str) -> Normalisation:
    """Put plain colours through the processor.

    Processors have many settings (scale, mean, a second mean, the channels' order) under many
    names, and together they make one affine map.
    """
    colours = np.r_[np.zeros((1, channels)), np.eye(channels), np.full((1, channels), 0.4)]
    with quiet_transformers():
        outputs = [_process(processor, colour, side) for colour in colours]
    if outputs[0].ndim != 3:
        raise ValueError(
            f"The image processor of {label}, a {type(processor).__name__}, gives patches or "
            "several crops in place of one image. Pass another as module__image_processor."
        )
    height, width = outputs[0].shape[1:]
    black, *primaries, grey = (output[:, height // 2, width // 2] for output in outputs)
    matrix = np.transpose(primaries - black)
    if not np.allclose(matrix @ colours[-1] + black, grey, atol=0.01 * np.abs(matrix).max()):
        raise ValueError(
            f"The image processor of {label} does more than scale and shift pixels. Wrap the "
            "model and its preprocessing in a torch module, and pass that."
        )
    return Normalisation(matrix, black, (height, width))


def _process(processor: Any, colour: np.ndarray, size: list[int]) -> np.ndarray:
    from PIL import Image

    pixels = np.tile((255 * colour).round().astype(np.uint8), (*size, 1))
    image = Image.fromarray(pixels.squeeze()) if len(colour) in (1, 3) else pixels
    options = {} if len(colour) in (1, 3) else {"input_data_format": "channels_last"}
    return processor(images=image, return_tensors="pt", **options)["pixel_values"][0].numpy()
