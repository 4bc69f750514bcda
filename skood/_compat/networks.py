"""Open the Hugging Face networks of earlier releases, and those of another transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from skood._utils.messages import require

# For each kind of network, the settings that it has gained, as it behaved without them. Images of
# an unknown size are not resized by a saved processor, and "words" pools without [CLS] and [SEP].
_BEFORE: dict[str, dict[str, Any]] = {
    "image": {"size": None},
    "pooled image": {"size": None},
    "frozen text": {"pooling": "words", "sentence": None},
    "frozen pairs": {"pooling": "words", "sentence": None},
}


def with_later_settings(kind: str, state: dict[str, Any]) -> dict[str, Any]:
    """Complete a network's stored form, or the attributes of one that was pickled alone."""
    return _BEFORE.get(kind, {}) | state


@contextmanager
def opening_stored(config: dict[str, Any]) -> Iterator[None]:
    """Name the versions where transformers 4 fails on a later one's model, or would misread it."""
    installed = require("transformers", extra="pretrained").__version__
    saved = str(config.get("transformers_version", installed))
    if not installed.startswith("4.") or saved.startswith("4."):
        yield
        return
    cause = f"This {config.get('model_type')} model was stored with transformers {saved}"
    advice = "Upgrade transformers to open it."
    if _has_rope(config):
        raise ValueError(
            f"{cause}. Version {installed} would ignore its rope_parameters, and may predict "
            f"otherwise. {advice}"
        )
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{cause}, and version {installed} cannot read it. {advice}") from error


def _has_rope(config: Any) -> bool:
    return isinstance(config, dict) and (
        bool(config.get("rope_parameters")) or any(map(_has_rope, config.values()))
    )
