"""Hugging Face encoders as networks that take batches of tokens."""

import os
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn

from skood._inputs.text.tokens import FIRST_TEXT, PADDING, SECOND_TEXT, SPECIAL, Tokenizer
from skood._utils.extras import require
from skood.modules._pretrained import PretrainedNetwork, save_with_code


class TextNetwork(PretrainedNetwork):
    """Takes batches of tokens from its `tokenizer`."""

    kind = "text"
    auto_class = "AutoModelForSequenceClassification"

    def __init__(self, model: Any, trusted: bool, tokenizer: Tokenizer) -> None:
        super().__init__(model, trusted)
        self.tokenizer = tokenizer

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.model(**self._inputs(batch)).logits

    def _inputs(self, batch: torch.Tensor) -> dict[str, torch.Tensor]:
        ids, types, part = batch.transpose(0, 1).contiguous()
        is_token = part != PADDING
        # A decoder's empty text has no token. With nothing to attend to, it would read its padding.
        stands_in = ~is_token.any(dim=1, keepdim=True) & (torch.ones_like(ids).cumsum(dim=1) == 1)
        inputs = {"input_ids": ids, "attention_mask": (is_token | stands_in).long()}
        if "token_type_ids" in self.tokenizer.backend.model_input_names:
            inputs["token_type_ids"] = types
        return inputs

    def _save(self, folder: str | os.PathLike) -> None:
        super()._save(folder)
        self.tokenizer.backend.save_pretrained(folder)

    def _settings(self) -> dict[str, Any]:
        return {"breaks_markers": self.tokenizer.breaks_markers}

    @classmethod
    def _around(cls, model: Any, folder: str, stored: dict[str, Any]) -> Self:
        auto = require("transformers", extra="pretrained").AutoTokenizer
        backend = auto.from_pretrained(folder, trust_remote_code=stored["trusted"])
        return cls(
            model, stored["trusted"], Tokenizer(backend, stored.get("breaks_markers", False))
        )


class FrozenTextNetwork(TextNetwork):
    """A head on the states of a text's tokens, brought to one by `pooling`.

    "tokens" is the mean over all of them, as in sentence-transformers. transformers' own heads read
    the first token, which says little until it is fine-tuned to. "words" leaves out markers such as
    [CLS], and is what older pickles mean. "last" is the token that a decoder's own head reads.
    """

    kind = "frozen text"
    n_texts: ClassVar[int] = 1
    pooling = "words"

    def __init__(self, model: Any, trusted: bool, tokenizer: Tokenizer) -> None:
        super().__init__(model, trusted, tokenizer)
        self.head = nn.Linear(self.n_texts**2 * model.config.hidden_size, model.config.num_labels)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        encoder = self.model.base_model
        encoder = encoder.get_encoder() if self.model.config.is_encoder_decoder else encoder
        states = encoder(**self._inputs(batch))[0]
        texts = torch.stack(self._pooled_tokens(batch[:, 0], batch[:, 2]), dim=1)
        u, v = (texts / texts.sum(dim=2, keepdim=True).clamp(min=1) @ states).unbind(dim=1)
        return self.head(u if self.n_texts == 1 else torch.cat([u, v, (u - v).abs(), u * v], dim=1))

    def _pooled_tokens(self, ids: torch.Tensor, part: torch.Tensor) -> list[torch.Tensor]:
        """Mark the tokens of u, and those of v."""
        if self.pooling == "words":
            return [part == FIRST_TEXT, part == SECOND_TEXT]
        if self.pooling == "last":
            steps = torch.ones_like(ids).cumsum(dim=1) - 1
            last = (steps * (ids != self.tokenizer.backend.pad_token_id)).amax(dim=1, keepdim=True)
            return [steps == last] * 2
        if self.n_texts == 1:
            return [part != PADDING] * 2
        # The first text has the markers up to the one that ends it, and the second has the rest.
        is_marker = part == SPECIAL
        is_later = is_marker & (is_marker.cumsum(dim=1) > self.tokenizer.n_leading + 1)
        return [(part == FIRST_TEXT) | (is_marker & ~is_later), (part == SECOND_TEXT) | is_later]

    def _describe(self) -> str:
        return super()._describe() + ("" if self.pooling == "words" else self.pooling)

    def _tensors_in_use(self) -> dict[str, torch.Tensor]:
        """Leave out transformers' own head and its pooler, which `forward` has no use for."""
        tensors = self.model.base_model.state_dict() | self.head.state_dict(prefix="head.")
        return {name: tensor for name, tensor in tensors.items() if not name.startswith("pooler.")}

    def _export(self, folder: str | os.PathLike) -> None:
        from skood.modules._mean_head import MeanHeadClassifier

        save_with_code(
            folder,
            MeanHeadClassifier,
            self.auto_class,
            self.model.base_model,
            self.head,
            n_texts=self.n_texts,
            marker_ids=sorted(set(self.tokenizer.markers(self.n_texts))),
            n_leading=self.tokenizer.n_leading,
            pooling=self.pooling,
        )
        self.tokenizer.backend.save_pretrained(folder)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"pooling": self.pooling}

    @classmethod
    def _around(cls, model: Any, folder: str, stored: dict[str, Any]) -> Self:
        network = super()._around(model, folder, stored)
        network.pooling = stored.get("pooling", cls.pooling)
        return network


class FrozenPairNetwork(FrozenTextNetwork):
    """A head on u, v, |u - v| and u * v, where u and v are the two texts' mean states."""

    kind = "frozen pairs"
    n_texts = 2

    def _export(self, folder: str | os.PathLike) -> None:
        self._check_texts_are_marked("save")
        super()._export(folder)

    def _check_texts_are_marked(self, action: str) -> None:
        """Outside skood, only a marker can tell where the second text begins."""
        parts = self.tokenizer(np.full((1, 2), "a")).planes[2]
        if SPECIAL not in parts[(parts == FIRST_TEXT).argmax() : (parts == SECOND_TEXT).argmax()]:
            raise ValueError(
                f"Cannot {action} a frozen model of pairs whose tokenizer puts no special token "
                "between the two texts, as its tensors do not tell them apart. Fine-tune the "
                "model, or choose another encoder."
            )
