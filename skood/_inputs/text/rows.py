"""Texts and pairs of texts as rows."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch

from skood._inputs.rows import PlainRows, Rows
from skood._inputs.text.strings import in_form_of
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

    Batches need `tokenized` first. Text is tokenized again only where it has been altered.
    """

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
