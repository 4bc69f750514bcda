"""All that differs between the versions of transformers that skood supports."""

from typing import Any

from skood._utils.extras import require


def pillow_vit_processor() -> Any:
    """Return the class of ViT's image processor that needs no torchvision. 5.4 renamed it."""
    transformers = require("transformers", extra="pretrained")
    return getattr(transformers, "ViTImageProcessorPil", None) or transformers.ViTImageProcessor


def check_can_read(config: dict[str, Any]) -> None:
    """Refuse a stored configuration of version 5 whose rotary positions version 4 would ignore."""
    installed = require("transformers", extra="pretrained").__version__
    saved = str(config.get("transformers_version", installed))
    if installed.startswith("4.") and not saved.startswith("4.") and _has_rope(config):
        raise ValueError(
            f"This {config.get('model_type')} model was stored with transformers {saved}. Version "
            f"{installed} would ignore its rope_parameters, and may predict otherwise. Upgrade "
            "transformers to open it."
        )


def _has_rope(config: Any) -> bool:
    return isinstance(config, dict) and (
        bool(config.get("rope_parameters")) or any(map(_has_rope, config.values()))
    )
