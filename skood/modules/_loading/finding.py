"""Tell whether `module` is a Hugging Face model or names one, and which kind the rows need."""

import os
from typing import Any

import numpy as np

from skood._inputs.images.rows import ImageRows
from skood._inputs.rows import Rows
from skood._inputs.text.rows import TextRows
from skood.modules._loading.base import Pretrained
from skood.modules._loading.images import PretrainedImages
from skood.modules._loading.loaded import is_loaded_model
from skood.modules._loading.text import DEFAULT_ENCODER, PretrainedText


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
        return PretrainedText(module, params, classes, is_frozen, rows.texts)
    if not is_pretrained:
        return None
    if not isinstance(rows, ImageRows):
        shown = f"'{module}'" if is_name else f"{type(module).__name__}(...)"
        raise ValueError(f"module={shown} is for images or text, but X is a table.")
    return PretrainedImages(module, params, classes, is_frozen)


def _are_categories(texts: np.ndarray) -> bool:
    distinct = set(texts.flat)
    return 10 * len(distinct) <= len(texts) and all(len(text.split()) < 2 for text in distinct)
