"""Store the transformers objects among a fitted estimator's parameters apart from the rest.

Their pickles open only under some versions of transformers and peft. The fitted network does not
need them, so a failure to open one must cost only the next `fit`.
"""

import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle

from skood._utils.messages import warn_caller
from skood.modules._loading.loaded import is_loaded_model

_KEY = "sealed pickle"


@dataclass(repr=False)
class Unopened:
    """Stands in for a parameter, and is stored again as it came."""

    stored: dict[str, Any]

    def __repr__(self) -> str:
        return f"<a stored {self.stored['class']} that could not be opened>"


def seal(params: dict[str, Any]) -> dict[str, Any]:
    return {name: _seal(name, value) for name, value in params.items()}


def unseal(params: dict[str, Any]) -> dict[str, Any]:
    return {name: _unseal(name, value) for name, value in params.items()}


def _seal(name: str, value: Any) -> Any:
    if isinstance(value, Unopened):
        return value.stored
    is_processor = name in ("module__tokenizer", "module__image_processor")
    if is_loaded_model(value) or (is_processor and hasattr(value, "save_pretrained")):
        # transformers hooks local functions into a model, which plain pickle refuses.
        return {_KEY: cloudpickle.dumps(value), "class": type(value).__name__}
    return value


def _unseal(name: str, value: Any) -> Any:
    if not (isinstance(value, dict) and _KEY in value):
        return value
    try:
        return pickle.loads(value[_KEY])
    except Exception as error:  # Another library's __setstate__ may raise anything.
        warn_caller(
            f"The {value['class']} that was passed as {name} cannot be opened here ({error}). The "
            f"estimator predicts as it did. To fit it again, set {name} first."
        )
        return Unopened(value)
