"""Texts and pairs of texts: from any container to rows, and back."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from narwhals.stable.v2.dependencies import get_pandas, is_into_series, is_pandas_index

from skood._inputs import containers
from skood._inputs.containers import cells_of, has_cells, list_rows
from skood._inputs.kinds import describe
from skood._inputs.rows import PlainRows, Rows
from skood._inputs.text.tokens import PADDING, Tokenizer, Tokens
from skood._utils.device import CPU
from skood._utils.messages import warn_caller
from skood._utils.sklearn_private import take_rows

_TOKENS_PER_CHUNK = 2**14
_MAX_ROWS_PER_CHUNK = 64
# A network reads long rows a window at a time, so they cost little more than their tensor.
_TOKENS_PER_LONG_CHUNK = 2**18


class TextRows(PlainRows):
    """An object array of shape (n, 1) or (n, 2), from the user's container `source`.

    Batches need `tokenized` first. Text is tokenized again only where it has been altered. Rows
    with the same `units` are one patient's, or copies.
    """

    units: np.ndarray | None = None
    tokenizer: Tokenizer | None = None
    tokens: Tokens

    def __init__(self, texts: np.ndarray, source: Any) -> None:
        self.texts = texts
        self.source = source
        self.shape = texts.shape[1:]

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def fingerprint(self) -> tuple:
        names = list(getattr(self.source, "columns", ()))
        return self.texts.tolist(), names, self.tokenizer

    def tokenized(self, tokenizer: Tokenizer, name: str | None = None) -> Self:
        """Return rows that can give batches. Truncation is reported, if they have a `name`."""
        rows = copy.copy(self)
        rows.tokenizer, rows.tokens = tokenizer, tokenizer(self.texts)
        rows.lengths = rows.tokens.lengths
        if name and len(cut := tokenizer.find_truncated(self.texts, rows.lengths)):
            warn_caller(
                f"{len(cut)} of the {len(self)} rows of {name} have more than "
                f"{tokenizer.max_length} tokens, and lose their ends (the first is row {cut[0]}). "
                "The limit is module__max_length, up to what the model allows."
            )
        return rows

    def subset(self, positions: np.ndarray) -> Self:
        rows = copy.copy(self)
        rows.texts, rows.source = self.texts[positions], take_rows(self.source, positions)
        rows.units = None if self.units is None else self.units[positions]
        if self.tokenizer:
            rows.tokens = self.tokens.subset(positions)
            rows.lengths = rows.tokens.lengths
        return rows

    def corrupted_once(self) -> Self:
        """Apply a corruption that draws nothing now, so that its result is tokenized once."""
        rows = copy.copy(self)
        rows.texts, rows.corruption = self.altered(np.arange(len(self)), CPU), None
        return rows.tokenized(self.tokenizer) if self.tokenizer else rows

    def prepare_likewise(self, rows: PlainRows) -> PlainRows:
        if self.tokenizer and isinstance(rows, TextRows):
            return rows.tokenized(self.tokenizer)
        return rows

    def suits_same_network(self, rows: Rows) -> bool:
        return isinstance(rows, TextRows)

    def batch(
        self, positions: np.ndarray, device: torch.device = CPU, *, training: bool = False
    ) -> torch.Tensor:
        if self.tokenizer is None:
            raise ValueError(
                "The default biased model cannot read this text, as no encoder is there to "
                "tokenize it. Set biased_estimator, or end biased_transform with a vectorizer."
            )
        if self.corruption or (training and self.augmentation):
            return super().batch(positions, device, training=training)
        return self.tokens.padded(positions, device)

    def read(self, positions: np.ndarray, device: torch.device) -> np.ndarray:
        return self.texts[positions]

    def encode(self, raw: np.ndarray, device: torch.device) -> torch.Tensor:
        assert self.tokenizer is not None
        return self.tokenizer(raw).padded(np.arange(len(raw)), device)

    def take(self, positions: np.ndarray) -> Any:
        return in_form_of(take_rows(self.source, positions), self.altered(positions, CPU))

    def as_table(self, positions: np.ndarray) -> Any:
        raise ValueError(
            "The rows are text, but this classifier takes numbers. Put a vectorizer before it, as "
            "in make_pipeline(TfidfVectorizer(), LogisticRegression())."
        )

    def rows_per_chunk(self) -> int:
        longest = min(self.tokens.lengths.max(), self.tokenizer.max_length) if self.tokenizer else 1
        return int(np.clip(_TOKENS_PER_CHUNK // max(longest, 1), 1, _MAX_ROWS_PER_CHUNK))

    def chunks(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        for chunk in super().chunks(positions):
            longest = 1 if self.lengths is None else self.lengths[chunk].max(initial=1)
            size = max(_TOKENS_PER_LONG_CHUNK // longest, 1)
            yield from np.split(chunk, range(size, len(chunk), size))

    def _key_of(self, row: np.ndarray) -> bytes:
        return super()._key_of(row[:, row[2] != PADDING])

    def _summarize(self, batch: torch.Tensor, width: int) -> torch.Tensor:
        """Mark the tokens that each text has, with many tokens to a column."""
        ids, _, part = batch.unbind(dim=1)
        counts = torch.zeros(len(batch), width)
        return counts.scatter_add_(1, (31 * ids + part) % width, (part != PADDING).float()).sign()

    def _generator(self, seed: int, device: torch.device) -> np.random.Generator:
        return np.random.default_rng(seed)


def read_texts(X: Any, *, name: str = "X") -> np.ndarray:
    """Return an object array of Python strings: (n, 1) for texts, (n, 2) for pairs.

    >>> read_texts([("It rains.", "It is wet.")])
    array([['It rains.', 'It is wet.']], dtype=object)
    """
    if isinstance(X, str | bytes):
        raise ValueError(f"{name} is a single string. Pass it in a list, with one text a row.")
    if not containers.may_hold_objects(X := containers.as_container(X, name)):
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
    if containers.is_frame(X):
        parts = np.hsplit(texts, X.shape[1])  # A frame's only column may hold whole pairs.
        columns = list(map(in_form_of, containers.columns_of(X), parts))
        return containers.with_columns(X, range(len(parts)), columns)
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
    if containers.is_missing(value):
        raise ValueError(
            f"Row {row} of {name} has a missing value ({value}) in place of a text. Drop such "
            "rows, or fill them with ''."
        )
    found, remedy = describe(value), "Drop such rows, or convert their values with str"
    if isinstance(value, bytes | bytearray):
        found, remedy = "bytes", "Decode them first, for example with text.decode('utf-8')"
    raise ValueError(f"Row {row} of {name} holds {found}, but texts must be strings. {remedy}.")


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
    keep_dtype = not containers.has_categorical_column(like)
    if is_into_series(like):
        return containers.series_like(like, values, keep_dtype=keep_dtype)
    dtype = like.dtype if keep_dtype else None
    if is_pandas_index(like):
        return get_pandas().Index(_array_of(values), dtype=dtype, name=like.name)
    return get_pandas().array(_array_of(values), dtype=dtype)


def _array_of(values: list) -> np.ndarray:
    """Unlike np.array, keep each pair as one element."""
    return np.fromiter(values, dtype=object, count=len(values))
