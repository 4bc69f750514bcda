"""What follows the networks. Each module takes the list of all their probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from skood._utils.torch_private import require_all_in_graph


class Uncalibrated(nn.Module):
    """One network's probabilities, as they are."""

    def __init__(self, position: int) -> None:
        super().__init__()
        self.position = position

    def forward(self, outputs: list[torch.Tensor]) -> torch.Tensor:
        return outputs[self.position]


class Calibrated(nn.Module):
    """The mean of the folds' calibrated probabilities, in float64."""

    def __init__(self, folds: Sequence[nn.Module]) -> None:
        super().__init__()
        self.folds = nn.ModuleList(folds)

    def forward(self, outputs: list[torch.Tensor]) -> torch.Tensor:
        first, *others = (fold(outputs) for fold in self.folds)
        return sum(others, first) / len(self.folds)


class Thresholded(nn.Module):
    """The probabilities of two classes, and the position of the class that is decided on."""

    threshold: torch.Tensor

    def __init__(self, source: nn.Module, threshold: Any, positive: int) -> None:
        super().__init__()
        self.source = source
        self.positive = positive
        # numpy rounds a Python float, but not a float64 of its own, to the scores' precision.
        scores = np.float64 if isinstance(source, Calibrated) else np.float32
        rounded = np.asarray(threshold, np.result_type(scores, threshold))
        self.register_buffer("threshold", torch.tensor([float(rounded)], dtype=torch.float64))

    def forward(self, outputs: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        probabilities = self.source(outputs)
        score = probabilities[..., self.positive].double()
        require_all_in_graph(
            ~score.isnan(), "A row's probability is NaN, so it has no decision. Check its values."
        )
        is_positive = (score >= self.threshold).long()
        return probabilities, is_positive if self.positive else 1 - is_positive
