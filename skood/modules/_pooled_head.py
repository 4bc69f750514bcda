"""A linear head on an image backbone's pooled output, for transformers.

`save_pretrained` copies this file beside the weights, so it imports only torch and transformers.
"""

from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModel, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import ImageClassifierOutput


class PooledHeadConfig(PretrainedConfig):
    model_type = "pooled_head"

    def __init__(self, backbone: dict | None = None, width: int = 1, **settings: Any) -> None:
        self.backbone = backbone
        self.width = width
        super().__init__(**settings)


class PooledHeadClassifier(PreTrainedModel):
    config_class = PooledHeadConfig
    main_input_name = "pixel_values"

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.backbone = AutoModel.from_config(AutoConfig.for_model(**config.backbone))
        self.head = nn.Linear(config.width, config.num_labels)
        self.post_init()

    def forward(self, pixel_values: torch.Tensor, **inputs: Any) -> ImageClassifierOutput:
        features = self.backbone(pixel_values=pixel_values, **inputs).pooler_output
        return ImageClassifierOutput(logits=self.head(features))
