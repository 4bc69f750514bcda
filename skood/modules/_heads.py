"""Linear heads that transformers has no class for, on the backbones that it has.

`save_pretrained` copies this file beside the weights, with `_pooling.py` in place of its import.
So it imports nothing else but torch and transformers.
"""

from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModel, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import ImageClassifierOutput, SequenceClassifierOutput

from skood.modules._pooling import (
    compared,
    encoder_of,
    layers_after_pooling,
    outer_markers,
    packed,
    pooled,
)


class HeadConfig(PretrainedConfig):
    """`backbone` is the backbone's configuration. Each model describes its other settings."""

    model_type = "linear_head"


class ImageClassifier(PreTrainedModel):
    """The head sees the backbone's pooled output, of the configuration's `width`."""

    config_class = HeadConfig
    main_input_name = "pixel_values"

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.backbone = AutoModel.from_config(AutoConfig.for_model(**config.backbone))
        self.head = nn.Linear(config.width, config.num_labels)
        self.post_init()

    def forward(self, pixel_values: torch.Tensor, **inputs: Any) -> ImageClassifierOutput:
        features = self.backbone(pixel_values=pixel_values, **inputs).pooler_output
        return ImageClassifierOutput(logits=self.head(features))


class TextClassifier(PreTrainedModel):
    """The head sees a text's embedding u or, if `n_texts` is 2, u, v, |u - v| and u * v.

    `n_leading` of the tokens in `marker_ids` come before a text, and `n_trailing` after it.
    `pooling` is "tokens" for the mean over all of a text's tokens, "words" to leave out the
    markers, or "last" for the last token alone. `sentence` takes its place for a
    sentence-transformers model, and describes that model's own pooling and the layers after it.
    """

    config_class = HeadConfig

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.backbone = AutoModel.from_config(AutoConfig.for_model(**config.backbone))
        sentence = config.sentence or {"modes": ["mean"], "layers": []}
        width = self.backbone.config.hidden_size * len(sentence["modes"])
        layers, width = layers_after_pooling(sentence["layers"], width)
        self.head = nn.ModuleList([layers, nn.Linear(width * config.n_texts**2, config.num_labels)])
        self.post_init()

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, **inputs: Any
    ) -> SequenceClassifierOutput:
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        texts = self._pooled_tokens(input_ids, mask.bool())
        if self.config.sentence:
            means = [self._alone(input_ids, mask.bool(), text) for text in texts]
        else:
            states = self._states(input_ids, mask, **inputs)
            means = [pooled(states, text, ["mean"], 0) for text in texts]
        layers, linear = self.head
        return SequenceClassifierOutput(logits=linear(compared(list(map(layers, means)))))

    def _states(self, ids: torch.Tensor, mask: torch.Tensor, **inputs: Any) -> torch.Tensor:
        return encoder_of(self.backbone)(input_ids=ids, attention_mask=mask, **inputs)[0]

    def _alone(self, ids: torch.Tensor, is_token: torch.Tensor, text: torch.Tensor) -> torch.Tensor:
        """Pool the tokens of one `text`, which the encoder reads as if there were no other."""
        config, is_marker = self.config, self._markers(ids, is_token)
        keep = (text & ~is_marker) | outer_markers(is_marker, config.n_leading, config.n_trailing)
        ids, mask = (packed(each, keep, ids.shape[1], 0, False) for each in (ids, keep.long()))
        modes, n_skipped = config.sentence["modes"], config.sentence["n_skipped"]
        return pooled(self._states(ids, mask), mask.bool(), modes, n_skipped)

    def _markers(self, ids: torch.Tensor, is_token: torch.Tensor) -> torch.Tensor:
        return torch.isin(ids, ids.new_tensor(self.config.marker_ids)) & is_token

    def _pooled_tokens(self, ids: torch.Tensor, is_token: torch.Tensor) -> list[torch.Tensor]:
        """Mark the tokens of u and, for a pair, those of v."""
        if self.config.pooling == "last":
            steps = torch.arange(ids.shape[1], device=ids.device)
            is_read = is_token & (ids != self.backbone.config.pad_token_id)
            return [steps == (steps * is_read).amax(dim=1, keepdim=True)]
        is_marker = self._markers(ids, is_token)
        counts = is_token & ~is_marker if self.config.pooling == "words" else is_token
        if self.config.n_texts == 1:
            return [counts]
        # The marker that ends the first text belongs to it.
        is_later = is_marker.cumsum(dim=1) - is_marker.long() > self.config.n_leading
        return [counts & ~is_later, counts & is_later]


HeadConfig.register_for_auto_class()
ImageClassifier.register_for_auto_class("AutoModelForImageClassification")
TextClassifier.register_for_auto_class("AutoModelForSequenceClassification")
