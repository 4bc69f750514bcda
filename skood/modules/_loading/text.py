"""A pretrained text model: its tokenizer, its head, and the length that it takes."""

import copy
import posixpath
from typing import Any

import numpy as np
from torch import nn

from skood._inputs.text.tokens import Tokenizer
from skood.modules._encoders import FrozenPairNetwork, FrozenTextNetwork, TextNetwork
from skood.modules._loading.base import Pretrained, missing_package
from skood.modules._loading.sentence import SentenceFiles
from skood.modules._loading.tokenizing import load_tokenizer, set_padding, with_own_tokens
from skood.modules._pretrained import PretrainedNetwork

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

_NO_LIMIT = 10**6


class PretrainedText(Pretrained):
    network: type[TextNetwork] = TextNetwork
    takes = "text"
    options = ("max_length", "tokenizer")

    def __init__(
        self,
        module: Any,
        params: dict[str, Any],
        classes: np.ndarray,
        is_frozen: bool,
        texts: np.ndarray,
    ) -> None:
        super().__init__(module, params, classes, is_frozen)
        if self.source.has_head:  # It has been trained since, to read texts in its own way.
            self.files = SentenceFiles(self.label)
        try:
            backend = load_tokenizer(self.source, params.get("tokenizer"), self.config)
        except ImportError as error:
            raise missing_package(f"The tokenizer of {self.label}", error) from error
        set_padding(backend, self.config, self._is_decoder, self.label)
        backend = with_own_tokens(backend, self.source, self.config, texts)
        asked = params.get("max_length")
        backend.model_max_length = self._max_length(backend, asked)
        backend.init_kwargs["model_max_length"] = backend.model_max_length
        self.tokenizer = Tokenizer(
            backend,
            breaks_markers=True,
            truncates=asked is not None,
            n_texts=texts.shape[1],
            prompt=self.files.prompt,
            lowercases=bool(self.files.encoder.config.get("do_lower_case")),
        )
        if self.tokenizer.room(texts.shape[1]) < texts.shape[1]:
            raise ValueError(
                f"{self.label} reads {self.tokenizer.max_length} tokens at once, and its prompt "
                "and special tokens leave none for the text. Raise module__max_length."
            )

    def build_for_features(self) -> PretrainedNetwork:
        # A loaded classifier's features are the input of its own last layer. Only a decoder's
        # cannot simply be replaced: it scores every token, and has no bias.
        has_head = self.source.has_head
        if has_head and not self._is_decoder:
            return self.build()
        tokenizer, pooling = self.tokenizer, "last" if has_head else "tokens"
        kind = FrozenPairNetwork if tokenizer.n_texts == 2 and not has_head else FrozenTextNetwork
        sentence, tensors = self.files.embedding(tokenizer.n_leading + tokenizer.n_prompt)
        network = kind(copy.deepcopy(self.model), self.trusted, tokenizer, pooling, sentence)
        if sentence:
            try:
                network.layers.load_state_dict(tensors)
            except RuntimeError as error:
                raise ValueError(
                    f"The modules after the pooling of {self.label} do not fit together: {error}"
                ) from error
        return network

    def _read_own_files(self) -> None:
        self.files = SentenceFiles.read(self.source)
        if path := self.files.encoder.path:
            hub = self.source.hub
            hub["subfolder"] = posixpath.join(hub.get("subfolder", ""), path)

    @property
    def _is_decoder(self) -> bool:
        """No setting says so, but transformers gives decoders alone a head without a bias."""
        *_, head = (layer for layer in self.model.modules() if isinstance(layer, nn.Linear))
        return head.bias is None

    @property
    def fingerprint(self) -> tuple:
        return super().fingerprint, self.tokenizer, self.files.steps, self.files.settings

    def _max_length(self, backend: Any, asked: Any) -> int:
        limit = positions = getattr(self.config, "max_position_embeddings", None) or 0
        if positions > 0:
            # Models of RoBERTa's kind keep the first positions for padding.
            limit -= max(
                (
                    layer.padding_idx + 1
                    for name, layer in self.model.named_modules()
                    if name.endswith("position_embeddings") and getattr(layer, "padding_idx", None)
                ),
                default=0,
            )
        if asked is None:
            usual = backend.model_max_length if backend.model_max_length < _NO_LIMIT else None
            usual = self.files.encoder.config.get("max_seq_length") or usual
            return min(usual or limit, limit) if positions > 0 else usual or 512
        limit = limit if positions > 0 else _NO_LIMIT
        least = backend.num_special_tokens_to_add(pair=True) + 2
        if not (isinstance(asked, int | np.integer) and least <= asked <= limit):
            raise ValueError(
                f"module__max_length must be a number of tokens from {least} to {limit} for "
                f"{self.label}. Got {asked!r}."
            )
        return int(asked)

    def _wrap(self, model: Any) -> TextNetwork:
        return self.network(model, self.trusted, self.tokenizer)
