"""Tokenize texts, and pad them to the batch.

A batch of text is one int64 tensor of shape (n, 3, length), so that it can be sliced like any
other. Its three planes are each token's id, its token type, and the `part` that it belongs to.
"""

import copy
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch

from skood._utils.transfer import send

PADDING, FIRST_TEXT, SECOND_TEXT, SPECIAL = range(4)

_PART_OF_SEQUENCE = {0: FIRST_TEXT, 1: SECOND_TEXT, None: SPECIAL}
_ROWS_AT_ONCE = 1024


@dataclass
class Tokens:
    """The three planes of all rows end to end, and each row's number of tokens."""

    planes: np.ndarray
    lengths: np.ndarray
    pad_id: int
    pads_left: bool

    def __post_init__(self) -> None:
        self.starts = self.lengths.cumsum() - self.lengths

    def subset(self, positions: np.ndarray) -> Self:
        tokens = copy.copy(self)
        tokens.lengths, tokens.starts = self.lengths[positions], self.starts[positions]
        return tokens

    def padded(self, positions: np.ndarray, device: torch.device) -> torch.Tensor:
        lengths = self.lengths[positions]
        steps = np.tile(np.arange(width := max(lengths.max(), 1)), (len(lengths), 1))
        if self.pads_left:
            steps -= width - lengths[:, None]
        filled = (steps >= 0) & (steps < lengths[:, None])
        batch = np.zeros((3, *filled.shape), dtype=np.int64)
        batch[0] = self.pad_id
        batch[:, filled] = self.planes[:, (self.starts[positions, None] + steps)[filled]]
        return send(batch, device).transpose(0, 1)


@dataclass
class Tokenizer:
    """A Hugging Face tokenizer, cutting at its `model_max_length`.

    With `breaks_markers`, which older pickles lack, `backend` is changed so that no text can spell
    one of its special tokens.
    """

    backend: Any
    breaks_markers: bool = False

    def __post_init__(self) -> None:
        if self.breaks_markers and self.backend.is_fast:
            _break_markers(self.backend)

    @property
    def max_length(self) -> int:
        return self.backend.model_max_length

    @cached_property
    def n_leading(self) -> int:
        """The number of special tokens before the first text."""
        return self.backend("a", return_special_tokens_mask=True).special_tokens_mask.index(0)

    def markers(self, n_texts: int) -> list[int]:
        """Return the ids of the special tokens that go around this many texts."""
        ids, _, parts = self(np.full((1, n_texts), "a")).planes
        return ids[parts == SPECIAL].tolist()

    @property
    def fingerprint(self) -> tuple:
        """The files hold all that decides a text's tokens."""
        with TemporaryDirectory() as folder:
            files = [Path(path) for path in self.backend.save_pretrained(folder)]
            return self.max_length, [path.read_bytes() for path in files if path.is_file()]

    def __call__(self, texts: np.ndarray) -> Tokens:
        planes = []
        lengths: list[int] = []
        for start in range(0, len(texts), _ROWS_AT_ONCE):
            encoded = self._encode(texts[start : start + _ROWS_AT_ONCE], truncation=True)
            columns = encoded["input_ids"], encoded["token_type_ids"], self._parts(encoded)
            planes.append([np.fromiter(chain(*column), dtype=np.int32) for column in columns])
            lengths += map(len, encoded["input_ids"])
        return Tokens(
            np.concatenate(planes, axis=1),
            np.array(lengths),
            self.backend.pad_token_id,
            self.backend.padding_side == "left",
        )

    def find_truncated(self, texts: np.ndarray, lengths: np.ndarray) -> list[int]:
        """Return the rows that lost tokens, given how many each has kept."""
        return [
            int(row)
            for row in np.flatnonzero(lengths >= self.max_length)
            if len(self._encode(texts[[row]], truncation=False)["input_ids"][0]) > self.max_length
        ]

    def _encode(self, texts: np.ndarray, truncation: bool) -> Any:
        return self.backend(
            *texts.T.tolist(),
            truncation=truncation,
            return_token_type_ids=True,
            return_attention_mask=False,
            return_special_tokens_mask=True,
            verbose=False,
        )

    def _parts(self, encoded: Any) -> list:
        if encoded.is_fast:
            return [[_PART_OF_SEQUENCE[i] for i in row.sequence_ids] for row in encoded.encodings]
        return [
            np.where(
                marks, SPECIAL, np.where(np.cumsum(marks) > self.n_leading, SECOND_TEXT, FIRST_TEXT)
            )
            for marks in encoded.special_tokens_mask
        ]


def _break_markers(backend: Any) -> None:
    """Cut the text after the first character of each special token that it could still spell.

    `split_special_tokens` is not enough for SentencePiece vocabularies, such as T5's, where "</s>"
    is an ordinary piece too.
    """
    from tokenizers import Regex, pre_tokenizers

    patterns = [
        f"{re.escape(token[0])}(?={re.escape(token[1:])})"
        for token in sorted(set(backend.all_special_tokens) - {backend.unk_token})
        if backend.convert_tokens_to_ids(token) in backend.encode(token, add_special_tokens=False)
    ]
    if patterns:
        cut = pre_tokenizers.Split(Regex("|".join(patterns)), "merged_with_previous")
        own = backend.backend_tokenizer.pre_tokenizer
        steps = [cut] if own is None else [own, cut]
        backend.backend_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
