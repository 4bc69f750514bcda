"""All that differs between the versions of transformers that skood supports."""

from typing import Any

from skood._utils.extras import require


def auto_image_processor() -> Any:
    """From 5.4 to 5.17, the name at the top of the package asks for torchvision without need."""
    module = require("transformers.models.auto.image_processing_auto", extra="pretrained")
    return module.AutoImageProcessor


def pillow_vit_processor() -> Any:
    """Return the class of ViT's image processor that needs no torchvision. 5.4 renamed it."""
    transformers = require("transformers", extra="pretrained")
    return getattr(transformers, "ViTImageProcessorPil", None) or transformers.ViTImageProcessor
