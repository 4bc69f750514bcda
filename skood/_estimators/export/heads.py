"""What follows the networks. Each module takes the list of all their probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from skood._utils.torch_private import require_all_in_graph


class Uncalibrated(nn.Module):
    """One network's probabilities, with `offset` added to its logits."""

    odds: torch.Tensor

    def __init__(self, position: int, offset: np.ndarray) -> None:
        super().__init__()
        self.position = position
        self.register_buffer("odds", torch.tensor(offset, dtype=torch.float32).exp())
        self.is_shifted = bool(offset.any())

    def forward(self, outputs: list[torch.Tensor]) -> torch.Tensor:
        if not self.is_shifted:
            return outputs[self.position]
        shifted = outputs[self.position] * self.odds
        return shifted / shifted.sum(dim=1, keepdim=True)


class Calibrated(nn.Module):
    """The mean of the folds' calibrated probabilities, in float64."""

    def __init__(self, folds: Sequence[nn.Module]) -> None:
        super().__init__()
        self.folds = nn.ModuleList(folds)

    def forward(self, outputs: list[torch.Tensor]) -> torch.Tensor:
        first, *others = (fold(outputs) for fold in self.folds)
        # An isotonic curve has a value even for NaN.
        is_refused = outputs[0].isnan().any(dim=1, keepdim=True)
        return (sum(others, first) / len(self.folds)).masked_fill(is_refused, torch.nan)


class Decided(nn.Module):
    """The probabilities of `source`, and the position of the class that `judge` ranks first."""

    def __init__(self, source: nn.Module, judge: nn.Module | None = None) -> None:
        super().__init__()
        self.source, self.judge = source, judge

    def forward(self, outputs: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        probabilities = self.source(outputs)
        scores = probabilities if self.judge is None else self.judge(outputs)
        return _checked(probabilities, scores.argmax(dim=1))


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
        is_positive = (score >= self.threshold).long()
        return _checked(probabilities, is_positive if self.positive else 1 - is_positive)


def _checked(
    probabilities: torch.Tensor, decisions: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """ONNX drops the check, and is left with a position that no class has. Python would take -1."""
    is_nan = probabilities.isnan().any(dim=1)
    require_all_in_graph(
        ~is_nan, "A row's probability is NaN, so it has no decision. Check its values."
    )
    return probabilities, decisions.masked_fill(is_nan, probabilities.shape[1])
