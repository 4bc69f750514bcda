"""Tokenize texts, and pad them to the batch.

A batch of text is one int64 tensor of shape (n, 3, length), so that it can be sliced like any
other. Its three planes are each token's id, its token type, and the `part` that it belongs to.
"""

import copy
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import torch

from skood._utils.device import send
from skood._utils.messages import require

PADDING, FIRST_TEXT, SECOND_TEXT, SPECIAL = range(4)

_PART_OF_SEQUENCE = {0: FIRST_TEXT, 1: SECOND_TEXT, None: SPECIAL}
# A tokenizer's output is bulky, so it gets about this many characters at once, or this many rows.
_CHARACTERS_AT_ONCE, _ROWS_AT_ONCE = 2**20, 2**10
# What an older pickle lacks of these takes the default, which is how it behaved.
SETTINGS = ("breaks_markers", "truncates", "n_texts", "prompt", "lowercases", "deletes")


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
    """A Hugging Face tokenizer for rows of `n_texts`, which puts `prompt` before each text.

    Its `model_max_length` is the most tokens that the model reads at once. Unless it `truncates`, a
    longer row is kept whole. With `breaks_markers`, `backend` is changed so that no text can spell
    one of its special tokens. It is also made to delete what matches the pattern `deletes`.
    """

    backend: Any
    breaks_markers: bool = False
    truncates: bool = True
    n_texts: int = 1
    prompt: str = ""
    lowercases: bool = False
    deletes: str = ""

    _has_cuts = False

    def __post_init__(self) -> None:
        if self.lowercases and self.backend.is_fast:
            _normalize_first(self.backend, "Lowercase")
        if self.deletes:
            _delete_first(self.backend, self.deletes)
        if self.breaks_markers and self.backend.is_fast:
            self._has_cuts = _break_markers(self.backend)

    @classmethod
    def stored_in(cls, folder: str, stored: dict[str, Any]) -> Self:
        """Read the files of `to_files`, with the `settings` that are among `stored`."""
        auto = require("transformers", extra="pretrained").AutoTokenizer
        backend = auto.from_pretrained(folder, trust_remote_code=stored.get("trusted", False))
        return cls(backend, **{name: stored[name] for name in SETTINGS if name in stored})

    def __getstate__(self) -> dict[str, Any]:
        """Tokenizers that are written in Python remember each word that they have met."""
        backend = self.backend
        if isinstance(getattr(backend, "cache", None), dict):
            backend = copy.copy(backend)
            backend.cache = {}
        return vars(self) | {"backend": backend}

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTINGS}

    @property
    def pads_left(self) -> bool:
        return self.backend.padding_side == "left"

    @property
    def max_length(self) -> int:
        return self.backend.model_max_length

    @cached_property
    def n_leading(self) -> int:
        """The number of special tokens before the first text."""
        return self.backend("a", return_special_tokens_mask=True).special_tokens_mask.index(0)

    @cached_property
    def n_trailing(self) -> int:
        """The number of special tokens after a single text."""
        return self.backend.num_special_tokens_to_add() - self.n_leading

    @cached_property
    def n_prompt(self) -> int:
        return len(self.backend.tokenize(self.prompt)) if self.prompt else 0

    @cached_property
    def marks_second_text(self) -> bool:
        """Outside skood, only a marker can tell where the second text of a pair begins."""
        parts = self(np.full((1, 2), "a")).planes[2]
        return SPECIAL in parts[(parts == FIRST_TEXT).argmax() : (parts == SECOND_TEXT).argmax()]

    def room(self, n_texts: int) -> int:
        """Return how many tokens of this many texts the model reads at once."""
        n_markers = self.backend.num_special_tokens_to_add(pair=n_texts == 2)
        return self.max_length - n_markers - n_texts * self.n_prompt

    def markers(self, n_texts: int) -> list[int]:
        """Return the ids of the special tokens that go around this many texts."""
        ids, _, parts = self(np.full((1, n_texts), "a")).planes
        return ids[parts == SPECIAL].tolist()

    @property
    def fingerprint(self) -> tuple:
        """The files hold all that decides a text's tokens."""
        return self.max_length, self.settings, self.to_files()

    def to_files(self) -> dict[str, bytes]:
        return saved_files(self.backend)

    def standalone(self) -> Any:
        """Return a copy of `backend` that puts in the prompt itself, for use outside skood."""
        backend = copy.deepcopy(self).backend
        if (self.prompt or self.lowercases) and not backend.is_fast:
            raise ValueError(
                "This model cannot leave skood, as its tokenizer is written in Python, and cannot "
                "be given its prompt or do_lower_case. Pickle the estimator."
            )
        if backend.is_fast:  # It remembers these from its last call.
            backend.backend_tokenizer.no_padding()
            backend.backend_tokenizer.no_truncation()
        if self.prompt:
            if not all(token.special for token in backend.added_tokens_decoder.values()):
                raise ValueError(
                    "This model cannot leave skood, as its tokenizer would repeat the prompt after "
                    "each of its added tokens. Pickle the estimator."
                )
            _normalize_first(backend, "Prepend", self.prompt)
        if self.deletes:  # Saved and loaded again, a model's own class would forget to.
            with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                _save_with_steps(backend, folder)
                return self.stored_in(folder, {}).backend
        return backend

    def save_standalone(self, folder: str | os.PathLike) -> None:
        if self.prompt or self.lowercases or self._has_cuts:
            _save_with_steps(self.standalone(), folder)
        else:
            self.standalone().save_pretrained(folder)

    def __call__(self, texts: np.ndarray) -> Tokens:
        planes = []
        lengths: list[int] = []
        sizes = np.fromiter(map(len, texts.flat), np.int64).reshape(texts.shape).sum(axis=1)
        turns = sizes.clip(min=_CHARACTERS_AT_ONCE // _ROWS_AT_ONCE).cumsum() // _CHARACTERS_AT_ONCE
        for part in np.split(texts, np.flatnonzero(np.diff(turns)) + 1):
            encoded = self._encode(part, truncation=self.truncates)
            columns = encoded["input_ids"], encoded["token_type_ids"], self._parts(encoded)
            planes.append([np.fromiter(chain(*column), dtype=np.int32) for column in columns])
            lengths += map(len, encoded["input_ids"])
        return Tokens(
            np.concatenate(planes, axis=1),
            np.array(lengths),
            self.backend.pad_token_id,
            self.pads_left,
        )

    def find_truncated(self, texts: np.ndarray, lengths: np.ndarray) -> list[int]:
        """Return the rows that lost tokens, given how many each has kept."""
        return [
            int(row)
            for row in np.flatnonzero(self.truncates & (lengths >= self.max_length))
            if len(self._encode(texts[[row]], truncation=False)["input_ids"][0]) > self.max_length
        ]

    def _encode(self, texts: np.ndarray, truncation: bool) -> Any:
        columns = [[self.prompt + text for text in column] for column in texts.T.tolist()]
        if self.lowercases and not self.backend.is_fast:
            columns = [list(map(str.lower, column)) for column in columns]
        return self.backend(
            *columns,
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


def saved_files(saver: Any) -> dict[str, bytes]:
    """Return what a transformers tokenizer or model writes, by the name of each file."""
    with TemporaryDirectory() as folder:
        saver.save_pretrained(folder)
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def restore_files(files: dict[str, bytes], folder: str) -> None:
    for name, content in files.items():
        Path(folder, name).parent.mkdir(exist_ok=True, parents=True)
        Path(folder, name).write_bytes(content)


def _save_with_steps(backend: Any, folder: str | os.PathLike) -> None:
    """A model's own class of tokenizer would build its steps anew, without those added here."""
    backend.save_pretrained(folder)
    path = Path(folder, "tokenizer_config.json")
    config = json.loads(path.read_text("utf-8"))
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    config["model_input_names"] = backend.model_input_names
    path.write_text(json.dumps(config, indent=2), "utf-8")


def _normalize_first(backend: Any, step: str, *args: Any) -> None:
    from tokenizers import normalizers

    own = backend.backend_tokenizer.normalizer
    steps = [getattr(normalizers, step)(*args), *([] if own is None else [own])]
    backend.backend_tokenizer.normalizer = normalizers.Sequence(steps)


def _delete_first(backend: Any, pattern: str) -> None:
    from tokenizers import Regex

    # Some classes of tokenizer keep the steps that they were saved with, and others start anew.
    own = backend.backend_tokenizer.normalizer
    if own is None or json.dumps(pattern) not in own.__getstate__().decode():
        # To a tokenizer that reads spaces, those that are left would show where a word was.
        _normalize_first(backend, "Strip")
        _normalize_first(backend, "Replace", Regex(r"\s+"), " ")
        _normalize_first(backend, "Replace", Regex(pattern), " ")
        _normalize_first(backend, "NFKC")


def _break_markers(backend: Any) -> bool:
    """Cut a text after the first character of each special token that it could spell, if any.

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
    return bool(patterns)
