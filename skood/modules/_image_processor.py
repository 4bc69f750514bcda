"""Write the settings of an image processor that prepares images as a network's were."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from skood._utils.warnings import warn_caller

_BILINEAR = 2


def save_image_processor(
    folder: str | os.PathLike, matrix: np.ndarray, offset: np.ndarray, size: tuple[int, int] | None
) -> None:
    """Stretch to `size`, and turn a pixel from 0 to 1 into `matrix @ pixel + offset`.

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
