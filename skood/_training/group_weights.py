"""Weights over groups that move towards the worst one, and their history."""

import numpy as np
import torch
from torch import nn

from skood._training.batches import Inputs
from skood._training.objective import Objective


class GroupWeights(nn.Module):
    """Exponentiated gradient ascent: q <- q * exp(group_lr * loss), normalised.

    A group that is absent from a step keeps its weight. Nothing here waits for the device.
    """

    log_q: torch.Tensor
    totals: torch.Tensor

    def __init__(self, initial: np.ndarray, group_lr: float) -> None:
        super().__init__()
        self.group_lr = group_lr
        self.register_buffer("log_q", torch.tensor(initial, dtype=torch.float32).log())
        self.register_buffer("totals", torch.zeros(4, len(initial)))

    def mean_losses(
        self, losses: torch.Tensor, right: torch.Tensor, weight: torch.Tensor, group: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each group's weighted mean loss (0 if absent), and which groups are present."""
        columns = torch.stack([(weight > 0).to(losses), weight, weight * losses, weight * right])
        totals = columns.new_zeros(self.totals.shape).index_add(1, group, columns)
        self.totals += totals.detach()
        present = totals[0] > 0
        return totals[2] / torch.where(present, totals[1], 1), present

    @torch.no_grad()
    def ascend(self, means: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        """Share the present groups' weight out anew among them, and return all the weights."""
        before = self.log_q.masked_fill(~present, -torch.inf)
        after = (before + self.group_lr * means).log_softmax(0) + before.logsumexp(0)
        self.log_q = torch.where(present & self.log_q.isfinite(), after, self.log_q).log_softmax(0)
        return self.log_q.exp()

    def end_epoch(self) -> dict[str, list]:
        """Return the epoch's figures for the history. An absent group's means are NaN."""
        rows, weight, losses, right = self.totals.clone()
        self.totals.zero_()
        return {
            "group_sizes": rows.long().tolist(),
            "group_losses": (losses / weight).tolist(),
            "group_accuracies": (right / weight).tolist(),
            "group_weights": self.log_q.exp().tolist(),
        }


class WorstGroupLoss(Objective):
    """The q-weighted sum of the losses of the groups in `inputs["group"]`.

    `share` is each group's expected share of a batch's weight, and where `q` starts. Dividing
    by it, and not by the share in the batch at hand, keeps rare groups' losses unbiased.

    `inputs["evidence"]`, if there is any, is added to the logits for the gradient. The groups are
    still ranked by the network's own loss.
    """

    share: torch.Tensor

    def __init__(self, share: np.ndarray, group_lr: float) -> None:
        super().__init__()
        self.groups = GroupWeights(share, group_lr)
        self.register_buffer("share", torch.tensor(share, dtype=torch.float32).clamp(min=1e-30))

    def forward(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        group, weight = inputs["group"], inputs["weight"]
        losses = self.row_losses(logits, y, inputs)
        right = logits.argmax(dim=1) == y
        q = self.groups.ascend(*self.groups.mean_losses(losses.detach(), right, weight, group))
        if "evidence" in inputs:
            losses = self.row_losses(logits + inputs["evidence"], y, inputs)
        return (weight * losses * (q / self.share)[group]).mean()

    def end_epoch(self) -> dict[str, list]:
        return self.groups.end_epoch()
