"""Read the training rows as what they are, and describe them in an `InputFormat`."""

from dataclasses import astuple, replace
from typing import Any, Literal

import numpy as np

from skood._inputs import formats, kinds
from skood._inputs.containers import as_container, dtypes_of, is_frame
from skood._inputs.images import arrays
from skood._inputs.images.rows import ArrayImages
from skood._inputs.images.scale import Scale
from skood._inputs.images.sources import ImageSource, image_source
from skood._inputs.labelling import odd_labels
from skood._inputs.rows import PlainRows
from skood._inputs.tables import reading as tables
from skood._inputs.text.rows import TextRows
from skood._inputs.text.strings import read_texts

# What the rows are for: a module of the user's, a default network, a scikit-learn classifier, or
# one that takes them raw.
Target = Literal["module", "default", "classifier", "raw"]
Read = tuple[PlainRows, formats.InputFormat]


def read_rows(
    X: Any,
    *,
    channel_axis: int | str = "auto",
    name: str = "X",
    target: Target = "default",
    counted: np.ndarray | None = None,
) -> Read:
    """Check training rows, and describe them. The `target` decides what a table may hold.

    With a mask of the rows that are `counted`, no other row makes a category common enough to keep.
    """
    X = as_container(X, name)
    if target in ("classifier", "raw") and kinds.is_raw_table(X):
        rows, found = _raw_table(X, name, target, counted)
    elif (kind := kinds.kind_of(X, name)) == "images":
        rows, found = _images(image_source(X, channel_axis, name))
    elif kind == "array":
        rows, found = _array(arrays.to_array(X, name), channel_axis, name, target)
    elif kind == "table" or (
        target in ("default", "classifier")
        and kinds.is_frame_of_categories(X, takes_text=target == "default")
    ):
        rows, found = _table(X, name, target, counted)
    else:
        rows = TextRows(read_texts(X, name=name), X)
        found = formats.TextFormat(shape=rows.shape)
        kinds.warn_of_categories_among_texts(X, name)
    return rows, replace(found, columns=odd_labels(X))


def _raw_table(X: Any, name: str, target: Target, counted: np.ndarray | None) -> Read:
    rows = tables.read_raw_table(X, name)
    # Reading a frame's sparse columns would fill them in.
    is_dense = is_frame(X) and not any(str(d).startswith("Sparse") for d in dtypes_of(X))
    if target == "classifier" and (is_dense or tables.has_plain_numbers(rows.source)):
        return _table(rows.source, name, target, counted)
    return rows, formats.RawTableFormat(shape=rows.shape)


def _table(X: Any, name: str, target: Target, counted: np.ndarray | None) -> Read:
    rows = tables.read_table(X, name, for_module=target == "module", counted=counted)
    if target == "module":
        return rows, formats.TableFormat(shape=rows.shape, encoding=rows.columns)
    if target == "classifier":
        rows = tables.ClassifierRows(rows.table, rows.source, rows.columns)
    elif tables.is_wide_and_sparse(rows):
        return tables.as_sparse_rows(rows), formats.MixedTableFormat(
            shape=rows.shape, is_sparse=True
        )
    return rows, formats.MixedTableFormat(shape=rows.shape, encoding=rows.columns)


def _images(source: ImageSource) -> Read:
    sizes, channels, pixels = source.survey()
    scale = Scale() if pixels == "uint8" else Scale.of(source.sample())
    found = formats.ImageFormat(
        shape=(channels, *map(int, np.median(sizes, axis=0))),
        channel_axis=None if isinstance(source.channel_axis, str) else source.channel_axis % 4,
        pixels=pixels if scale.is_unit else "other",
        resizes=True,
        reduces_jpegs=True,
        displays=True,
        measured=astuple(scale),
    )
    rows = found.rows_of(source, found.pixels)
    rows.sizes_differ = bool(np.ptp(sizes, axis=0).any())
    return rows, found


def _array(X: np.ndarray, channel_axis: int | str, name: str, target: Target) -> Read:
    if channel_axis == "auto" and not arrays.may_be_images(X.shape):
        if target == "module":
            return tables.read_array(X, name), formats.ArrayFormat(shape=X.shape[1:])
        if X.ndim > 4:
            raise ValueError(
                f"{name} has shape {X.shape}, and the default networks take tables and images of "
                "shape (n, c, h, w), (n, h, w, c) or (n, h, w). For other rows, set module."
            )
    images = arrays.check_images(X, name=name)
    axis = arrays.find_channel_axis(images.shape, channel_axis)
    scale = Scale() if images.dtype == np.uint8 else Scale.of(arrays.chunks_of(images, axis))
    pixels: arrays.Pixels = "unit" if scale.is_unit and images.dtype.kind == "f" else "other"
    found = formats.ImageFormat(
        shape=images.shape[1:],
        channel_axis=axis,
        pixels="uint8" if images.dtype == np.uint8 else pixels,
        displays=True,
        measured=astuple(scale),
    )
    return ArrayImages(images, axis), found
