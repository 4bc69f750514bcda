"""The one decision on what `X` is. It looks at a few rows, so its cost is not in `len(X)`."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from numbers import Number
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
import torch
from PIL.Image import Image
from skorch.helper import SliceDataset
from torch.utils.data import Dataset

from skood._inputs.cells import Cells, cells_by_column, number_in
from skood._inputs.containers import (
    cells_of,
    dtypes_of,
    has_categorical_column,
    has_cells,
    is_array,
    is_frame,
    is_missing,
    list_rows,
    may_hold_objects,
    sample_rows,
)
from skood._utils.messages import warn_caller

# "images" are read one at a time. An "array" has more than two axes, and most often holds images.
Kind = Literal["table", "text", "images", "array"]

# What a cell may hold, as a message names it.
STRING, PIL, FILE = "a string", "a PIL image", "a dict of an image file"
ARRAY, NUMBER = "an image array", "a number"

_EXTENSION = re.compile(
    r"\.(jpe?g|jpe|jfif|a?png|tiff?|bmp|gif|webp|avif|hei[cf]|jp2|j2k|p[bgpn]m|tga|dcm|dicom)\s*\Z",
    re.IGNORECASE,
)
URL = re.compile(r"[a-z][a-z0-9+.-]+://\S+", re.IGNORECASE)
LONGEST_PATH = 4096

# A column of text has longer values than categories do, or repeats them less.
_MAX_WORDS_OF_CATEGORY = 3
_MIN_ROWS_OF_CATEGORY = 10
_MAX_WORDS_OF_DATE = 7


def kind_of(X: Any, name: str = "X") -> Kind:
    """Tell what `X` is, even if it is faulty. Its reader then names the row that is at fault.

    >>> kind_of(["a fine film", None]), kind_of(["a.png"]), kind_of([["red", 1.5], ["blue", 2.0]])
    ('text', 'images', 'table')
    """
    if isinstance(X, Dataset | SliceDataset):
        return "table" if _is_sliced_table(X) else "images"
    if (content := content_of(X)) in (STRING, PIL, FILE):
        single = "string or path" if content == STRING else "image"
        raise ValueError(
            f"{name} is a single {single}. Pass it in a list. For a directory, pass its images in "
            "a list, such as sorted(pathlib.Path(directory).rglob('*.png'))."
        )
    if not may_hold_objects(X):
        return "array" if len(getattr(X, "shape", ())) > 2 else "table"

    rows = list(map(cells_of, sample := sample_rows(X)))
    columns = list(zip_longest(*rows))
    if 2 * sum(len(row) == 1 for row in rows) >= len(rows) > 0 and _holds_images(X, columns[0]):
        return "images"
    if len(columns) == 2:
        _refuse_paths_in_pairs(columns, name)
    if strings := [cell for row in rows for cell in row if isinstance(cell, str | bytes)]:
        are_numbers = all(number_in(string) is not None for string in strings)
        return "table" if are_numbers or NUMBER in map(usual_content, columns) else "text"
    if all(map(_is_string_dtype, dtypes_of(X))):
        return "text"  # It is empty, or the values that were looked at are all missing.
    return "array" if len(getattr(X, "shape", ())) < 2 < _depth(sample) else "table"


def is_raw_table(X: Any) -> bool:
    """Tell a table that a classifier could take as it is, even if all its columns are strings."""
    if isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple):
        return all(isinstance(cell, Number) for cell in X[0])
    if isinstance(X, torch.Tensor) or len(getattr(X, "shape", ())) != 2:
        return False
    return X.shape[1] > 2 or has_categorical_column(X) or kind_of(X) == "table"


def content_of(value: Any) -> str | None:
    if is_array(value):
        return ARRAY if value.ndim in (2, 3) else None
    if isinstance(value, str | bytes | os.PathLike):
        return STRING
    if isinstance(value, Number | np.bool_):
        return None if is_missing(value) else NUMBER
    # A cell of a Hugging Face image column has a file's bytes, its path, or both.
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:
        return FILE if isinstance(value["bytes"], bytes) or isinstance(value["path"], str) else None
    return PIL if isinstance(value, Image) else None


def usual_content(values: Iterable) -> str | None:
    """A column belongs to its majority, so that one stray value is reported as the fault."""
    counts = Counter(map(content_of, values))
    usual = max((STRING, PIL, ARRAY, FILE, NUMBER), key=counts.__getitem__)
    return usual if counts[usual] else None


def describe(value: Any) -> str:
    if is_missing(value):
        return f"a missing value ({value})"
    if is_array(value):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, str | Image):
        return STRING if isinstance(value, str) else PIL
    return f"a number ({value})" if content_of(value) == NUMBER else f"a {type(value).__name__}"


def looks_like_a_path(value: Any) -> bool:
    """Accept URLs, so that they are refused by name, but not folders, which words may name."""
    if isinstance(value, str) and len(value) <= LONGEST_PATH:
        return bool(_EXTENSION.search(value) or URL.fullmatch(value)) or os.path.isfile(value)
    return isinstance(value, os.PathLike) or content_of(value) == FILE


def image_items(X: Any) -> list:
    """Return each row's only cell. In nested lists, an array is no cell, but an image's channel."""
    rows = list_rows(X)
    cells = [row[0] if has_cells(row) and len(row) == 1 else row for row in rows]
    return rows if isinstance(X, list | tuple) and any(map(is_array, cells)) else cells


def is_frame_of_categories(X: Any, *, takes_text: bool) -> bool:
    """Tell a table of strings from one or two columns of text. This reads every row.

    Phrases that repeat may be either, and are text for a model that `takes_text`.
    """
    if not is_frame(X) or not len(X):
        return False
    if X.shape[1] > 2:
        return True
    flat = _flat_columns(X, "X")
    short = [each for each in flat if _has_words(each, _MAX_WORDS_OF_DATE)]
    quantities = [each for each in short if each.kind not in ("categories", None)]
    if any(each.kind != "numbers" for each in quantities):
        return True
    # Beside a long text, numbers may be the other half of a pair: a question's answers.
    if quantities and all(e in quantities or _has_words(e, _MAX_WORDS_OF_CATEGORY) for e in flat):
        return True
    if any(each.is_declared and (_repeats(each) or _has_words(each, 1)) for each in flat):
        return True
    n_values = len({value for each in flat for value in each.distinct})
    most = 1 if takes_text else _MAX_WORDS_OF_CATEGORY
    are_words = len(flat) == X.shape[1] and all(_has_words(each, most) for each in flat)
    return are_words and _MIN_ROWS_OF_CATEGORY * n_values <= len(X)


def warn_of_categories_among_texts(X: Any, name: str) -> None:
    for cells in _flat_columns(X, name) if is_frame(X) else []:
        is_few = len(cells.distinct) > 1 and _repeats(cells)
        if is_few and not cells.is_declared and _has_words(cells, _MAX_WORDS_OF_CATEGORY):
            warn_caller(
                f"{cells.where} has only {len(cells.distinct)} distinct values, but is read as "
                "text, as one or two columns of strings are. To make it a category and the frame a "
                "table, use astype('category') in pandas, or cast(polars.Categorical)."
            )


def _is_sliced_table(X: Any) -> bool:
    if not isinstance(X, SliceDataset) or not len(X) or content_of(X.dataset[int(X.indices_[0])]):
        return False
    return is_array(row := X[0]) and row.ndim == 1


def _holds_images(X: Any, sample: tuple) -> bool:
    """Tell from a `sample` of its only column whether `X` holds images that make no one array."""
    if (content := usual_content(sample)) == STRING:
        strings = [value for value in sample if content_of(value) == STRING]
        return 2 * sum(map(looks_like_a_path, strings)) > len(strings)
    if content != ARRAY:
        return content in (PIL, FILE)
    arrays = image_items(X)
    if any(isinstance(array, list | tuple) for array in arrays):
        return False
    # Among floats, uint8 would lose the dtype by which it is divided.
    dtypes = str({getattr(array, "dtype", None) for array in arrays})
    is_mixed = "uint8" in dtypes and "float" in dtypes
    return is_mixed or len({getattr(array, "shape", None) for array in arrays}) > 1


def _refuse_paths_in_pairs(columns: list[tuple], name: str) -> None:
    """A frame of paths and labels would otherwise be trained on as pairs of texts."""
    for j, column in enumerate(columns):
        # Beside a text, a URL or the name of some other file is a text too.
        named = [
            v for v in column if not isinstance(v, str) or _EXTENSION.search(v[-LONGEST_PATH:])
        ]
        if 2 * sum(map(looks_like_a_path, named)) > len(column):
            raise ValueError(
                f"{name} has two columns, and column {j} holds paths of images, or their files. "
                "Pass that column alone."
            )


def _is_string_dtype(dtype: Any) -> bool:
    return isinstance(dtype, nw.String) or issubclass(getattr(dtype, "type", object), str)


def _depth(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_depth(value[0]) if value else 0)
    return len(getattr(value, "shape", ()))


def _flat_columns(frame: Any, name: str) -> list[Cells]:
    """A frame's only column may hold whole pairs of texts."""
    columns = cells_by_column(frame, name)
    return [each for each in columns if not any(map(has_cells, sample_rows(each.column)))]


def _repeats(cells: Cells) -> bool:
    return _MIN_ROWS_OF_CATEGORY * len(cells.distinct) <= len(cells)


def _has_words(cells: Cells, most: int) -> bool:
    return all(len(str(value).split()) <= most for value in cells.distinct)
