"""A pretrained text model: its tokenizer, its head, and the length that it takes."""

import copy
import posixpath
from typing import Any

import numpy as np
from torch import nn

from skood._inputs.text.tokens import Tokenizer
from skood.modules._encoders import FrozenPairNetwork, FrozenTextNetwork, TextNetwork
from skood.modules._loading.base import Pretrained
from skood.modules._loading.sentence import SentenceFiles
from skood.modules._loading.source import Source
from skood.modules._loading.tokenizing import load_tokenizer, set_padding, with_own_tokens
from skood.modules._pretrained import PretrainedNetwork

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"

_NO_LIMIT, _USUAL_LIMIT = 10**6, 512


class PretrainedText(Pretrained):
    def __init__(self, source: Source, classes: np.ndarray, texts: np.ndarray) -> None:
        files, n_texts = SentenceFiles.read(source), texts.shape[1]
        if path := files.encoder.path:
            source.hub["subfolder"] = posixpath.join(source.hub.get("subfolder", ""), path)
        model, heads = source.read_model(TextNetwork.auto_class, source.config_for(classes))
        # A model with a head has been trained since, to read texts in its own way.
        self.has_head = source.has_head
        self.files = files = SentenceFiles(source.label) if self.has_head else files

        backend = load_tokenizer(source, model.config)
        set_padding(backend, model.config, _is_decoder(model), source.label)
        backend = with_own_tokens(backend, source, model.config, texts)
        length = _max_length(source, model, backend, files.encoder.config.get("max_seq_length"))
        backend.model_max_length = backend.init_kwargs["model_max_length"] = length
        self.tokenizer = Tokenizer(
            backend,
            breaks_markers=True,
            truncates=source.params.get("max_length") is not None,
            n_texts=n_texts,
            prompt=files.prompt,
            lowercases=bool(files.encoder.config.get("do_lower_case")),
        )
        if self.tokenizer.room(n_texts) < n_texts:
            raise ValueError(
                f"{source.label} reads {length} tokens at once, and its prompt and special tokens "
                "leave none for the text. Raise module__max_length."
            )
        super().__init__(source.label, TextNetwork(model, source.trusted, self.tokenizer), heads)

    def build_for_features(self) -> PretrainedNetwork:
        # A loaded classifier's features are the input of its own last layer. Only a decoder's
        # cannot simply be replaced: it scores every token, and has no bias.
        has_head, trusted = self.has_head, self.network.trusted
        if has_head and not _is_decoder(self.model):
            return self.build()
        tokenizer, pooling = self.tokenizer, "last" if has_head else "tokens"
        kind = FrozenPairNetwork if tokenizer.n_texts == 2 and not has_head else FrozenTextNetwork
        sentence, tensors = self.files.embedding(tokenizer.n_leading + tokenizer.n_prompt)
        network = kind(copy.deepcopy(self.model), trusted, tokenizer, pooling, sentence)
        if sentence:
            try:
                network.layers.load_state_dict(tensors)
            except RuntimeError as error:
                raise ValueError(
                    f"The modules after the pooling of {self.label} do not fit together: {error}"
                ) from error
        return network

    @property
    def fingerprint(self) -> tuple:
        return super().fingerprint, self.tokenizer, self.files.steps, self.files.settings


def _is_decoder(model: nn.Module) -> bool:
    """No setting says so, but transformers gives decoders alone a head without a bias."""
    *_, head = (layer for layer in model.modules() if isinstance(layer, nn.Linear))
    return head.bias is None


def _max_length(source: Source, model: Any, backend: Any, stated: int | None) -> int:
    """Return the user's limit, or the one that is `stated` by the model's makers, or its own."""
    limit = getattr(model.config, "max_position_embeddings", None) or 0
    # Models of RoBERTa's kind keep the first positions for padding.
    embeddings = (m for name, m in model.named_modules() if name.endswith("position_embeddings"))
    if padding := max((getattr(m, "padding_idx", None) or 0 for m in embeddings), default=0):
        limit -= padding + 1
    limit = limit if limit > 0 else _NO_LIMIT
    if (asked := source.params.get("max_length")) is None:
        length = min(stated or backend.model_max_length or limit, limit)
        return length if length < _NO_LIMIT else _USUAL_LIMIT
    least = backend.num_special_tokens_to_add(pair=True) + 2
    if not (isinstance(asked, int | np.integer) and least <= asked <= limit):
        raise ValueError(
            f"module__max_length must be a number of tokens from {least} to {limit} for "
            f"{source.label}. Got {asked!r}."
        )
    return int(asked)
