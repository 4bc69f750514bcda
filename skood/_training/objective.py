"""What a method hands to the training loop."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from skood._inputs.rows import Rows
from skood._training.batches import EvenSampling, Inputs
from skood._training.selection import WORST_GROUP, Rule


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


@dataclass
class Balance:
    """Factors on the rows' weights under which the shortcut says nothing about the label.

    Epochs are compared under them. `strata` marks the rows to spread evenly over a split. For a
    rule that needs no groups, they stand in for any that are missing.
    """

    factors: np.ndarray
    strata: np.ndarray
    validation_factors: np.ndarray | None = None
    validation_strata: np.ndarray | None = None


@dataclass
class Plan:
    """How to train the main model. As it stands by default, this is ERM.

    `factors` multiply the rows' weights, and `extras` reach the objective with each batch.
    `rule` ranks the epochs if it can, and otherwise the validation loss does.
    """

    objective: Objective = field(default_factory=Objective)
    factors: np.ndarray | float = 1.0
    extras: dict[str, np.ndarray | Rows] = field(default_factory=dict)
    balance: Balance | None = None
    rule: Rule | None = WORST_GROUP
    sampling: EvenSampling | None = None
