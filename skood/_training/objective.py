"""The loss that the training loop minimises. A method may bring a subclass."""

import torch
from torch import nn
from torch.nn import functional as F

from skood._training.batches import Inputs


class Objective(nn.Module):
    """The mean of each row's loss times its weight. The row's loss is the cross-entropy."""

    @property
    def is_mean_of_rows(self) -> bool:
        """Whether a row's gradient is independent of the other rows in its batch."""
        return type(self).forward is Objective.forward

    def row_losses(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        return F.cross_entropy(logits, y, reduction="none")

    def forward(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        return self.row_losses(logits, y, inputs).dot(inputs["weight"] * (1 / y.shape[0]))

    def bind(self, module: nn.Module) -> None:
        """Meet the network before training. Few objectives need more of it than its logits."""

    def end_epoch(self) -> dict[str, list]:
        """Return figures of the epoch's training steps, for the history."""
        return {}


class JointObjective(Objective):
    """Train a biased network on `inputs["X_biased"]` beside the main one.

    Its logits come as `inputs["biased_logits"]`, and reach `objective` without a gradient: it
    learns from its own cross-entropy alone. skorch optimises a criterion's parameters too.
    """

    def __init__(self, objective: Objective, biased_module: nn.Module) -> None:
        super().__init__()
        self.objective = objective
        self.biased_module = biased_module

    @property
    def is_mean_of_rows(self) -> bool:
        return self.objective.is_mean_of_rows

    def forward(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        biased_logits = inputs["biased_logits"]
        main = self.objective(logits, y, {**inputs, "biased_logits": biased_logits.detach()})
        return main + super().forward(biased_logits, y, {"weight": inputs["biased_weight"]})
