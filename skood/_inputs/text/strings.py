"""Texts and pairs of texts, in any container -> an array of strings, and back."""

from typing import Any

import numpy as np
from narwhals.stable.v2.dependencies import get_pandas, is_into_series, is_pandas_index

from skood._inputs.containers import (
    as_container,
    cells_of,
    columns_of,
    has_categorical_column,
    has_cells,
    is_frame,
    is_missing,
    list_rows,
    may_hold_objects,
    series_like,
    with_columns,
)
from skood._inputs.kinds import describe


def read_texts(X: Any, *, name: str = "X") -> np.ndarray:
    """Return an object array of Python strings: (n, 1) for texts, (n, 2) for pairs.

    >>> read_texts([("It rains.", "It is wet.")])
    array([['It rains.', 'It is wet.']], dtype=object)
    """
    if isinstance(X, str | bytes):
        raise ValueError(f"{name} is a single string. Pass it in a list, with one text a row.")
    if not may_hold_objects(X := as_container(X, name)):
        got = f" of shape {tuple(X.shape)}" if hasattr(X, "shape") else ""
        raise ValueError(
            f"Expected text, but {name} ({type(X).__name__}{got}) is not one or two columns of "
            "strings. Pass strings, or pairs of them, in a list, an array, a series or a frame."
        )
    rows = list_rows(X)
    if not rows:
        raise ValueError(f"{name} is empty. Pass at least one text.")

    width = len(cells_of(rows[0]))
    if width > 2:
        raise ValueError(
            f"{name} has {width} columns of strings, but text comes in one column, or two for "
            "pairs (premise first). Select or join the columns. If this is a table, encode its "
            "categories first, for example with a OneHotEncoder in a Pipeline."
        )
    texts = []
    for i, row in enumerate(rows):
        cells = [_as_str(cell, i, name) for cell in cells_of(row)]
        if len(cells) != width or not cells:
            first = f", but row 0 holds {_count(width)}" if i else ""
            raise ValueError(
                f"Row {i} of {name} holds {_count(len(cells))}{first}. Give every row a single "
                "string, or every row a pair."
            )
        texts += cells
    return np.array(texts, dtype=object).reshape(len(rows), width)


def in_form_of(X: Any, texts: np.ndarray) -> Any:
    """Return `texts`, shaped as `read_texts(X)` is, in the container and layout of `X`.

    >>> in_form_of([("a", "b")], np.array([["c", "d"]], dtype=object))
    [('c', 'd')]
    """
    if is_frame(X):
        parts = np.hsplit(texts, X.shape[1])  # A frame's only column may hold whole pairs.
        return with_columns(X, range(len(parts)), list(map(in_form_of, columns_of(X), parts)))
    if len(getattr(X, "shape", ())) == 2:
        return _sequence_like(X, texts.ravel().tolist()).reshape(X.shape)
    rows = [
        _sequence_like(old, new) if has_cells(old) else new[0]
        for old, new in zip(list_rows(X), texts.tolist(), strict=True)
    ]
    return _sequence_like(X, rows)


def _as_str(value: Any, row: int, name: str) -> str:
    if isinstance(value, str):
        try:
            # Decoding also turns a subclass, such as numpy's, into a plain str.
            return value if type(value) is str and value.isascii() else value.encode().decode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"Row {row} of {name} is not valid Unicode: character {error.start} is a lone "
                "surrogate. Read the text in the encoding that it was saved in, or clean it with "
                "text.encode(errors='replace').decode()."
            ) from None
    if is_missing(value):
        raise ValueError(
            f"Row {row} of {name} has a missing value ({value}) in place of a text. Drop such "
            "rows, or fill them with ''."
        )
    if isinstance(value, bytes | bytearray):
        raise ValueError(
            f"Row {row} of {name} holds bytes, but texts must be strings. Decode them first, for "
            "example with text.decode('utf-8')."
        )
    raise ValueError(
        f"Row {row} of {name} holds {describe(value)}, but texts must be strings. Drop such rows, "
        "or convert their values with str."
    )


def _count(n_texts: int) -> str:
    return {0: "no text", 1: "a single string", 2: "a pair"}.get(n_texts, f"{n_texts} strings")


def _sequence_like(like: Any, values: list) -> Any:
    if isinstance(like, list):
        return values
    if isinstance(like, tuple):
        return getattr(like, "_make", tuple)(values)
    if isinstance(like, np.ndarray):
        if like.dtype.kind != "U":
            return _array_of(values).astype(like.dtype, copy=False)
        strings = np.array(values, dtype=str)
        return strings.astype(np.promote_types(like.dtype, strings.dtype), copy=False)
    # New texts are not among the old categories, so categoricals become strings.
    keep_dtype = not has_categorical_column(like)
    if is_into_series(like):
        return series_like(like, values, keep_dtype=keep_dtype)
    dtype = like.dtype if keep_dtype else None
    if is_pandas_index(like):
        return get_pandas().Index(_array_of(values), dtype=dtype, name=like.name)
    return get_pandas().array(_array_of(values), dtype=dtype)


def _array_of(values: list) -> np.ndarray:
    """Unlike np.array, keep each pair as one element."""
    return np.fromiter(values, dtype=object, count=len(values))
