"""Image backbones that transformers has no classifier for, such as DINOv3, under a linear head."""

import os
from typing import Any

import numpy as np
import torch
from torch import nn

from skood.modules._pretrained import ImageNetwork, save_with_code

# Other backbones have no pooled output, or one that their checkpoints leave untrained.
POOLED_TYPES = ("dinov3_vit", "dinov3_convnext", "clip_vision_model", "siglip_vision_model")


class PooledImageNetwork(ImageNetwork):
    kind = "pooled image"
    auto_class = "AutoModel"

    def __init__(self, model: Any, trusted: bool, matrix: np.ndarray, offset: np.ndarray) -> None:
        super().__init__(model, trusted, matrix, offset)
        width = getattr(model.config, "hidden_size", None) or model.config.hidden_sizes[-1]
        self.head = nn.Linear(width, model.config.num_labels)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.head(self.model(pixel_values=self._normalised(pixels)).pooler_output)

    def _export_model(self, folder: str | os.PathLike) -> None:
        from skood.modules._pooled_head import PooledHeadClassifier

        auto, width = ImageNetwork.auto_class, self.head.in_features
        save_with_code(folder, PooledHeadClassifier, auto, self.model, self.head, width=width)
