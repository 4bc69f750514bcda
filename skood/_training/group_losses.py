"""Each group's mean loss in a batch, and its figures for the history."""

import torch
from torch import nn

_STEPS_PER_TALLY = 64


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
