"""Tell whether the training rows are a table, images or text, and read them."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from skood._inputs.containers import as_container, dtypes_of, is_frame
from skood._inputs.formats import (
    ArrayFormat,
    InputFormat,
    MixedTableFormat,
    RawTableFormat,
    TableFormat,
)
from skood._inputs.images.arrays import (
    MAX_USUAL_CHANNELS,
    find_channel_axis,
    to_array,
)
from skood._inputs.images.detection import as_image_source, holds_image_arrays
from skood._inputs.images.format import read_image_array, read_image_source
from skood._inputs.labelling import odd_labels
from skood._inputs.rows import PlainRows
from skood._inputs.tables.or_text import is_frame_of_categories, warn_of_categories_among_texts
from skood._inputs.tables.reading import (
    ClassifierRows,
    as_sparse_rows,
    has_plain_numbers,
    is_raw_table,
    is_wide_and_sparse,
    read_array,
    read_mixed_table,
    read_raw_table,
    read_table,
)
from skood._inputs.text.format import TextFormat
from skood._inputs.text.rows import TextRows
from skood._inputs.text.strings import holds_text, read_texts

# What the rows are for: a module of the user's, a default network, a scikit-learn classifier, or
# one that takes them raw.
Target = Literal["module", "default", "classifier", "raw"]


def read_rows(
    X: Any,
    *,
    channel_axis: int | str = "auto",
    name: str = "X",
    target: Target = "default",
    counted: np.ndarray | None = None,
) -> tuple[PlainRows, InputFormat]:
    """Check training rows, and describe them. The `target` decides what a table may hold.

    With a mask of the rows that are `counted`, no other row makes a category common enough to keep.
    """
    X = as_container(X, name)
    rows, found = _read(X, channel_axis, name, target, counted)
    return rows, replace(found, columns=odd_labels(X))


def _read(
    X: Any, channel_axis: int | str, name: str, target: Target, counted: np.ndarray | None
) -> tuple[PlainRows, InputFormat]:
    rows: PlainRows
    if target in ("classifier", "raw") and is_raw_table(X):
        rows = read_raw_table(X, name)
        # Reading a frame's sparse columns would fill them in.
        is_dense = is_frame(X) and not any(str(d).startswith("Sparse") for d in dtypes_of(X))
        if target == "classifier" and (is_dense or has_plain_numbers(rows.source)):
            return _read_for_classifier(rows.source, name, counted)
        return rows, RawTableFormat(shape=rows.shape)
    if (source := as_image_source(X, channel_axis=channel_axis, name=name)) is not None:
        return read_image_source(source, channel_axis)
    if holds_text(X) and (
        target in ("module", "raw") or not is_frame_of_categories(X, takes_text=target == "default")
    ):
        rows = TextRows(read_texts(X, name=name), X)
        warn_of_categories_among_texts(X, name)
        return rows, TextFormat(shape=rows.shape)
    if holds_image_arrays(X):
        return _read_arrays(to_array(X, name), channel_axis, name, target)
    if target == "module":
        rows = read_table(X, name)
        return rows, TableFormat(shape=rows.shape, encoding=rows.columns)
    if target == "classifier":
        return _read_for_classifier(X, name, counted)
    rows = read_mixed_table(X, name, counted)
    if is_wide_and_sparse(rows):
        return as_sparse_rows(rows), MixedTableFormat(shape=rows.shape, is_sparse=True)
    return rows, MixedTableFormat(shape=rows.shape, encoding=rows.columns)


def _read_for_classifier(
    X: Any, name: str, counted: np.ndarray | None
) -> tuple[PlainRows, InputFormat]:
    read = read_mixed_table(X, name, counted)
    rows = ClassifierRows(read.table, read.source, read.columns)
    return rows, MixedTableFormat(shape=rows.shape, encoding=rows.columns)


def _read_arrays(
    X: np.ndarray, channel_axis: int | str, name: str, target: Target
) -> tuple[PlainRows, InputFormat]:
    if channel_axis == "auto" and _cannot_be_images(X.shape):
        if target == "module":
            return read_array(X, name), ArrayFormat(shape=X.shape[1:])
        if X.ndim > 4:
            raise ValueError(
                f"{name} has shape {X.shape}, and the default networks take tables and images of "
                "shape (n, c, h, w), (n, h, w, c) or (n, h, w). For other rows, set module."
            )
    return read_image_array(X, channel_axis, name)


def _cannot_be_images(shape: tuple[int, ...]) -> bool:
    if len(shape) != 4 or min(shape[1], shape[3]) <= MAX_USUAL_CHANNELS:
        return len(shape) > 4
    try:
        find_channel_axis(shape, "auto")
    except ValueError:
        return True
    return False
