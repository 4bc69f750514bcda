"""Tell whether `module` is a Hugging Face model or names one, and which kind the rows need."""

import os
from typing import Any

import numpy as np

from skood._inputs.images.rows import ImageRows
from skood._inputs.rows import Rows
from skood._inputs.text.rows import TextRows
from skood._utils.device import CPU
from skood._utils.seeding import Seed
from skood.modules._loading.base import Pretrained
from skood.modules._loading.images import PretrainedImages
from skood.modules._loading.loaded import LoadedModel, is_loaded_model
from skood.modules._loading.source import NamedModel
from skood.modules._loading.text import DEFAULT_ENCODER, PretrainedText
from skood.modules._pretrained import quiet_transformers


def find_pretrained(
    module: Any, params: dict[str, Any], rows: Rows, classes: np.ndarray, is_frozen: bool
) -> Pretrained | None:
    """Read `module`, or return None if it is a plain torch module or the default one."""
    is_name = isinstance(module, str | os.PathLike)
    is_pretrained = is_name or is_loaded_model(module)
    if isinstance(rows, TextRows):
        if not (is_pretrained or module is None):
            raise ValueError(
                "X holds text, so module must be None, the name or folder of a Hugging Face "
                "encoder, or a loaded model of one of transformers' own classes, with or without "
                "peft. For a torch module, put a vectorizer before the estimator in a Pipeline."
            )
        if module is None and _are_categories(rows.texts):
            raise ValueError(
                "X must hold numbers or text, but its strings look like a few categories. Encode "
                "them first, for example with a OneHotEncoder in a Pipeline. If they are text, set "
                f"module='{DEFAULT_ENCODER}'."
            )
        module = DEFAULT_ENCODER if module is None else module
    elif not is_pretrained:
        return None
    elif not isinstance(rows, ImageRows):
        shown = f"'{module}'" if is_name else f"{type(module).__name__}(...)"
        raise ValueError(f"module={shown} is for images or text, but X is a table.")

    kind = LoadedModel if is_loaded_model(module) else NamedModel
    source = kind(module, params, "text" if isinstance(rows, TextRows) else "images", is_frozen)
    # Layers that the files lack, such as a pooler, are the same in every fit.
    with quiet_transformers(), Seed(0).seeding_torch(CPU):
        try:
            if isinstance(rows, TextRows):
                return PretrainedText(source, classes, rows.texts)
            return PretrainedImages(source, classes)
        except ImportError as error:
            # transformers' own message names the package, but not the model that needs it.
            cause = " ".join(str(error).split())
            raise ImportError(
                f"{source.label} needs a package that skood does not install. {cause}"
            ) from error


def _are_categories(texts: np.ndarray) -> bool:
    distinct = set(texts.flat)
    return 10 * len(distinct) <= len(texts) and all(len(text.split()) < 2 for text in distinct)
