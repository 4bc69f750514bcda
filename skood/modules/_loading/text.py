"""A pretrained text model: its tokenizer, its head, and the length that it takes."""

import copy
from typing import Any

import numpy as np
from torch import nn

from skood._inputs.text.tokens import Tokenizer
from skood.modules._encoders import FrozenPairNetwork, FrozenTextNetwork, TextNetwork
from skood.modules._loading.base import Pretrained, missing_package
from skood.modules._loading.tokenizing import load_tokenizer, set_padding
from skood.modules._pretrained import PretrainedNetwork

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

_NO_LIMIT = 10**6


class PretrainedText(Pretrained):
    network: type[TextNetwork] = TextNetwork
    takes = "text"
    options = ("max_length", "tokenizer")

    def __init__(
        self, module: Any, params: dict[str, Any], classes: np.ndarray, is_frozen: bool, pairs: bool
    ) -> None:
        super().__init__(module, params, classes, is_frozen)
        try:
            backend = load_tokenizer(self.source, params.get("tokenizer"), self.config)
        except ImportError as error:
            raise missing_package(f"The tokenizer of {self.label}", error) from error
        set_padding(backend, self.config, self._is_decoder, self.label)
        backend.model_max_length = self._max_length(backend, params.get("max_length"))
        backend.init_kwargs["model_max_length"] = backend.model_max_length
        self.tokenizer = Tokenizer(backend, breaks_markers=True)
        self.pairs = pairs

    def build_for_features(self) -> PretrainedNetwork:
        # A loaded classifier's features are the input of its own last layer. Only a decoder's
        # cannot simply be replaced: it scores every token, and has no bias.
        has_head = self.source.has_head
        if has_head and not self._is_decoder:
            return self.build()
        kind = FrozenPairNetwork if self.pairs and not has_head else FrozenTextNetwork
        network = kind(copy.deepcopy(self.model), self.trusted, self.tokenizer)
        network.pooling = "last" if has_head else "tokens"
        return network

    @property
    def _is_decoder(self) -> bool:
        """No setting says so, but transformers gives decoders alone a head without a bias."""
        *_, head = (layer for layer in self.model.modules() if isinstance(layer, nn.Linear))
        return head.bias is None

    @property
    def fingerprint(self) -> tuple:
        return super().fingerprint, self.tokenizer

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
