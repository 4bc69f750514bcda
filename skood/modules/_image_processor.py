"""An image processor as one map of a pixel from 0 to 1, `matrix @ pixel + offset`, and back.

Processors have many settings (scale, mean, a second mean, the channels' order) under many names,
and together they make that map. A network can then apply it on its device, and in an export.
"""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from skood._utils.messages import warn_caller

_BILINEAR = 2
_USUAL_SIDE = 224


def measure_processor(processor: Any, config: Any) -> tuple[np.ndarray, np.ndarray, tuple]:
    """Put plain colours through `processor`, and return its matrix, its offset and its size."""
    from PIL import Image

    channels, name = getattr(config, "num_channels", 3), type(processor).__name__
    size = np.broadcast_to(getattr(config, "image_size", None) or _USUAL_SIDE, 2)
    colours = np.r_[np.zeros((1, channels)), np.eye(channels), np.full((1, channels), 0.4)]
    images: list = [np.tile((255 * each).round().astype(np.uint8), (*size, 1)) for each in colours]
    options = {"input_data_format": "channels_last"}
    if channels in (1, 3):
        images, options = [Image.fromarray(each.squeeze()) for each in images], {}
    outputs = processor(images=images, return_tensors="pt", **options)["pixel_values"].numpy()
    if outputs.ndim != 4 or len(outputs) != len(images):
        raise ValueError(
            f"The image processor, a {name}, gives patches or several crops in place of one "
            "image. Pass another as module__image_processor."
        )
    height, width = outputs.shape[2:]
    black, *primaries, grey = outputs[:, :, height // 2, width // 2]
    matrix = np.transpose(primaries - black)
    if not np.allclose(matrix @ colours[-1] + black, grey, atol=0.01 * np.abs(matrix).max()):
        raise ValueError(
            f"The image processor, a {name}, does more than scale and shift pixels. Wrap the "
            "model and its preprocessing in a torch module, and pass that."
        )
    return matrix, black, (height, width)


def save_processor(
    folder: str | os.PathLike, matrix: np.ndarray, offset: np.ndarray, size: tuple | None
) -> None:
    """Write the settings of a processor that stretches images to `size`, and applies the map.

    The model's own processor would not do: it may crop, and to a size that the fit never saw.
    """
    scale = np.diag(matrix).astype(float)
    settings: dict[str, Any]
    if np.allclose(matrix, np.diag(scale), atol=1e-5):
        settings = {"image_processor_type": "ViTImageProcessor", "do_normalize": True}
        settings |= {"image_mean": (-offset / scale).tolist(), "image_std": (1 / scale).tolist()}
    elif np.allclose(np.c_[matrix[::-1], offset], np.eye(len(scale), len(scale) + 1), atol=1e-5):
        settings = {"image_processor_type": "MobileViTImageProcessor"}
        settings |= {"do_flip_channel_order": True, "do_center_crop": False}
    else:
        warn_caller(
            "No image processor was saved, as this model's own mixes the channels. Use that one."
        )
        return
    settings |= {"do_rescale": True, "rescale_factor": 1 / 255, "do_convert_rgb": len(scale) == 3}
    settings |= {"do_resize": size is not None, "resample": _BILINEAR}
    if size is None:
        warn_caller(
            "The saved image processor does not resize, as this model was stored without the size "
            "that it was fitted at. Give it images of that size."
        )
    else:
        settings["size"] = {"height": size[0], "width": size[1]}
    Path(folder, "preprocessor_config.json").write_text(json.dumps(settings, indent=2), "utf-8")
