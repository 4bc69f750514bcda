"""The loss that skood's loop and `Plan.loss` both minimise. A method may bring a subclass."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from skood._training.batches import Inputs

_STEPS_PER_TALLY = 64


class Objective(nn.Module):
    """The mean over the rows of `inputs["weight"] * CE(logits + inputs["offset"], y)`.

    A subclass with state advances it only if its loss requires a gradient, so that evaluation
    leaves no trace. A pickled `Plan` holds its `name`, its constructor's `config`, and that state.
    """

    name = "mean cross-entropy"

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config = config

    @property
    def is_mean_of_rows(self) -> bool:
        """Whether a row's gradient is independent of the other rows in its batch."""
        return type(self).forward is Objective.forward

    def row_losses(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        logits = logits + inputs["offset"] if "offset" in inputs else logits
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


class GroupLosses(nn.Module):
    """Adds up losses by group. Nothing here waits for the device until the epoch ends."""

    zeros: torch.Tensor
    totals: torch.Tensor

    def __init__(self, n_groups: int) -> None:
        super().__init__()
        self.register_buffer("zeros", torch.zeros(n_groups))
        self.register_buffer("totals", torch.zeros(4, n_groups))
        self.steps: list[tuple[torch.Tensor, ...]] = []

    def mean_losses(
        self, weighted_losses: torch.Tensor, weight: torch.Tensor, group: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each group's weighted mean loss and its weight. Both are 0 if it is absent."""
        totals = self.zeros.index_add(0, group, weight)
        return self.zeros.index_add(0, group, weighted_losses) / totals.clamp(min=1e-30), totals

    def record(
        self,
        weighted_losses: torch.Tensor,
        logits: torch.Tensor,
        y: torch.Tensor,
        weight: torch.Tensor,
        group: torch.Tensor,
    ) -> None:
        """Count a step's rows in the history. Many steps are added up at once, which is cheaper."""
        self.steps.append((weighted_losses.detach(), logits.detach(), y, weight, group))
        if len(self.steps) == _STEPS_PER_TALLY:
            self._tally()

    def _tally(self) -> None:
        if self.steps:
            losses, logits, y, weight, group = map(torch.cat, zip(*self.steps, strict=True))
            right = weight * (logits.argmax(dim=1) == y)
            self.totals.index_add_(1, group, torch.stack([weight.sign(), weight, losses, right]))
            self.steps.clear()

    def end_epoch(self) -> dict[str, list]:
        """Return the epoch's figures for the history. An absent group's means are NaN."""
        self._tally()
        rows, weight, losses, right = self.totals.clone()
        self.totals.zero_()
        return {
            "group_sizes": rows.long().tolist(),
            "group_losses": (losses / weight).tolist(),
            "group_accuracies": (right / weight).tolist(),
        }
