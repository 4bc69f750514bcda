"""Hugging Face encoders as networks that take batches of tokens."""

import os
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import nn
from torch.func import functional_call

from skood._inputs.text.tokens import FIRST_TEXT, PADDING, SECOND_TEXT, SPECIAL, Tokenizer
from skood.modules._pooling import compared, encoder_of, layers_after_pooling, pooled
from skood.modules._pretrained import PretrainedNetwork, save_with_code
from skood.modules._windows import across_windows, texts_apart


class TextNetwork(PretrainedNetwork):
    """Takes batches of tokens from its `tokenizer`. A long row gets its windows' mean logits."""

    kind = "text"
    auto_class = "AutoModelForSequenceClassification"

    def __init__(self, model: Any, trusted: bool, tokenizer: Tokenizer) -> None:
        super().__init__(model, trusted)
        self.tokenizer = tokenizer

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        model = self.model
        if isinstance(batch, torch.Tensor) and batch.shape[2] > self.tokenizer.max_length:
            # The backward pass runs the windows again. By then, a caller's `functional_call` has
            # put the module's own weights back.
            weights = dict(self.model.named_parameters(remove_duplicate=False))

            def model(**inputs: torch.Tensor) -> Any:
                return functional_call(self.model, weights, (), inputs, tie_weights=False)

        return self._across_windows(lambda rows: model(**self._inputs(rows)).logits, batch)

    def _across_windows(
        self, read: Callable[[torch.Tensor], torch.Tensor], batch: torch.Tensor
    ) -> torch.Tensor:
        return across_windows(read, batch, self.tokenizer, self.tokenizer.n_texts)

    def _inputs(self, batch: torch.Tensor) -> dict[str, torch.Tensor]:
        ids, types, part = batch.transpose(0, 1).contiguous()
        is_token = part != PADDING
        # A decoder's empty text has no token. With nothing to attend to, it would read its padding.
        stands_in = ~is_token.any(dim=1, keepdim=True) & (torch.ones_like(ids).cumsum(dim=1) == 1)
        inputs = {"input_ids": ids, "attention_mask": (is_token | stands_in).long()}
        if "token_type_ids" in self.tokenizer.backend.model_input_names:
            inputs["token_type_ids"] = types
        return inputs

    def _save_preprocessing(self, folder: str | os.PathLike) -> None:
        self._check_can_leave()
        self.tokenizer.save_standalone(folder)

    def _check_can_leave(self) -> None:
        """Refuse if the tensors of a transformers tokenizer do not hold all that it needs."""

    def _describe(self) -> str:
        """A row's tokens do not show how it is cut into windows."""
        tokenizer = self.tokenizer
        windows = "" if tokenizer.truncates else str((tokenizer.max_length, tokenizer.n_prompt))
        return super()._describe() + windows

    def _to_files(self) -> dict[str, Any]:
        stored = super()._to_files() | self.tokenizer.settings
        stored["files"] |= self.tokenizer.to_files()
        return stored

    @classmethod
    def _around(cls, model: Any, folder: str, stored: dict[str, Any]) -> Self:
        return cls(model, stored["trusted"], Tokenizer.stored_in(folder, stored))


class FrozenTextNetwork(TextNetwork):
    """A head on the states of a text's tokens, brought to one by `pooling`.

    "tokens" is the mean over all of them, as in sentence-transformers. transformers' own heads read
    the first token, which says little until it is fine-tuned to. "words" leaves out markers such as
    [CLS], and is what older pickles mean. "last" is the token that a decoder's own head reads.

    `sentence` takes the place of that, for a sentence-transformers model. It has the "modes" of
    pooling, the "n_skipped" first tokens that they leave out, and the "layers" that follow.
    """

    kind = "frozen text"
    n_texts: ClassVar[int] = 1

    def __init__(
        self, model: Any, trusted: bool, tokenizer: Tokenizer, pooling: str, sentence: dict | None
    ) -> None:
        super().__init__(model, trusted, tokenizer)
        self.pooling, self.sentence = pooling, sentence
        width = model.config.hidden_size
        if sentence:
            width *= len(sentence["modes"])
            self.layers, width = layers_after_pooling(sentence["layers"], width)
        self.head = nn.Linear(self.n_texts**2 * width, model.config.num_labels)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        if self.sentence:
            # Such a model has learned to embed one text at a time.
            texts = [batch] if self.n_texts == 1 else texts_apart(batch, self.tokenizer)
            means = [across_windows(self._pooled, each, self.tokenizer, 1) for each in texts]
            return self.head(compared(list(map(self.layers, means))))
        u, v = self._across_windows(self._means, batch).chunk(2, dim=1)
        return self.head(compared([u, v][: self.n_texts]))

    def _states(self, batch: torch.Tensor) -> torch.Tensor:
        return encoder_of(self.model.base_model)(**self._inputs(batch))[0]

    def _pooled(self, batch: torch.Tensor) -> torch.Tensor:
        assert self.sentence is not None
        modes, n_skipped = self.sentence["modes"], self.sentence["n_skipped"]
        return pooled(self._states(batch), batch[:, 2] != PADDING, modes, n_skipped)

    def _means(self, batch: torch.Tensor) -> torch.Tensor:
        """Return u and v side by side."""
        texts = torch.stack(self._pooled_tokens(batch[:, 0], batch[:, 2]), dim=1)
        shares = texts / texts.sum(dim=2, keepdim=True).clamp(min=1)
        return (shares @ self._states(batch)).flatten(1)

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
        pooling = "" if self.pooling == "words" else self.pooling
        return super()._describe() + str(self.sentence or pooling)

    def _tensors_in_use(self) -> dict[str, torch.Tensor]:
        """Leave out transformers' own head and its pooler, which `forward` has no use for."""
        tensors = self.model.base_model.state_dict() | self._own_tensors()
        return {name: tensors[name] for name in sorted(tensors) if not name.startswith("pooler.")}

    def _save_model(self, folder: str | os.PathLike) -> None:
        from skood.modules._heads import TextClassifier

        save_with_code(
            folder,
            TextClassifier,
            self.model.base_model,
            nn.ModuleList([self.layers if self.sentence else nn.Identity(), self.head]),
            n_texts=self.n_texts,
            marker_ids=sorted(set(self.tokenizer.markers(self.n_texts))),
            n_leading=self.tokenizer.n_leading,
            n_trailing=self.tokenizer.n_trailing,
            pooling=self.pooling,
            sentence=self.sentence,
        )

    def _to_files(self) -> dict[str, Any]:
        return super()._to_files() | {"pooling": self.pooling, "sentence": self.sentence}

    @classmethod
    def _around(cls, model: Any, folder: str, stored: dict[str, Any]) -> Self:
        tokenizer = Tokenizer.stored_in(folder, stored)
        return cls(model, stored["trusted"], tokenizer, stored["pooling"], stored["sentence"])


class FrozenPairNetwork(FrozenTextNetwork):
    """A head on u, v, |u - v| and u * v, where u and v are the two texts' embeddings."""

    kind = "frozen pairs"
    n_texts = 2

    def _check_can_leave(self) -> None:
        if not self.tokenizer.marks_second_text:
            raise ValueError(
                "This frozen model of pairs cannot leave skood, as its tokenizer puts no special "
                "token between the two texts. Fine-tune the model, or choose another encoder."
            )
