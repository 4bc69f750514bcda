"""A linear head on an encoder's mean token states, for transformers.

`save_pretrained` copies this file beside the weights, so it imports only torch and transformers.
"""

from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModel, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import SequenceClassifierOutput


class MeanHeadConfig(PretrainedConfig):
    """`n_leading` of the tokens in `marker_ids` come before the first text, and more after it.

    `pooling` is "tokens" for the mean over all of a text's tokens, "words" to leave out the
    markers, or "last" for the last token alone.
    """

    model_type = "mean_head"

    def __init__(
        self,
        backbone: dict | None = None,
        n_texts: int = 1,
        marker_ids: list[int] | None = None,
        n_leading: int = 1,
        pooling: str = "words",
        **settings: Any,
    ) -> None:
        self.backbone = backbone
        self.n_texts = n_texts
        self.marker_ids = marker_ids
        self.n_leading = n_leading
        self.pooling = pooling
        super().__init__(**settings)


class MeanHeadClassifier(PreTrainedModel):
    """The head sees a text's mean state u or, for a pair, u, v, |u - v| and u * v."""

    config_class = MeanHeadConfig

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.backbone = AutoModel.from_config(AutoConfig.for_model(**config.backbone))
        width = self.backbone.config.hidden_size * config.n_texts**2
        self.head = nn.Linear(width, config.num_labels)
        self.post_init()

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, **inputs: Any
    ) -> SequenceClassifierOutput:
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        has_decoder = self.backbone.config.is_encoder_decoder
        encoder = self.backbone.get_encoder() if has_decoder else self.backbone
        states = encoder(input_ids=input_ids, attention_mask=mask, **inputs)[0]
        texts = torch.stack(self._pooled_tokens(input_ids, mask.bool()), dim=1).to(states)
        u, v = (texts / texts.sum(dim=2, keepdim=True).clamp(min=1) @ states).unbind(dim=1)
        features = u if self.config.n_texts == 1 else torch.cat([u, v, (u - v).abs(), u * v], dim=1)
        return SequenceClassifierOutput(logits=self.head(features))

    def _pooled_tokens(self, ids: torch.Tensor, is_token: torch.Tensor) -> list[torch.Tensor]:
        """Mark the tokens of u, and those of v."""
        if self.config.pooling == "last":
            steps = torch.arange(ids.shape[1], device=ids.device)
            is_read = is_token & (ids != self.backbone.config.pad_token_id)
            return [steps == (steps * is_read).amax(dim=1, keepdim=True)] * 2
        is_marker = torch.isin(ids, ids.new_tensor(self.config.marker_ids)) & is_token
        counts = is_token & ~is_marker if self.config.pooling == "words" else is_token
        if self.config.n_texts == 1:
            return [counts] * 2
        # The marker that ends the first text belongs to it.
        is_later = is_marker.cumsum(dim=1) - is_marker.long() > self.config.n_leading
        return [counts & ~is_later, counts & is_later]
