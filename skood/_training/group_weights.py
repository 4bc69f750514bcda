"""Weights over groups that move towards the worst one, and their history."""

import math

import numpy as np
import torch
from torch import nn

from skood._training.batches import Inputs
from skood._training.objective import Objective

_STEPS_PER_TALLY = 64


class GroupWeights(nn.Module):
    """Exponentiated gradient ascent: q <- q * exp(group_lr * loss), normalised.

    A group that is absent from a step keeps its weight, and none grows to more than about
    `max_growth` times its first. Nothing here waits for the device.
    """

    log_q: torch.Tensor
    ceiling: torch.Tensor | None
    zeros: torch.Tensor
    totals: torch.Tensor

    def __init__(
        self, initial: np.ndarray, group_lr: float, max_growth: float | None = None
    ) -> None:
        super().__init__()
        self.group_lr = group_lr
        self.register_buffer("log_q", torch.tensor(initial, dtype=torch.float32).log())
        ceiling = None if max_growth is None else self.log_q + math.log(max_growth)
        self.register_buffer("ceiling", ceiling)
        self.register_buffer("zeros", torch.zeros(len(initial)))
        self.register_buffer("totals", torch.zeros(4, len(initial)))
        self.steps: list[tuple[torch.Tensor, ...]] = []

    def mean_losses(
        self, weighted_losses: torch.Tensor, weight: torch.Tensor, group: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each group's weighted mean loss and its weight. Both are 0 if it is absent."""
        totals = self.zeros.index_add(0, group, weight)
        return self.zeros.index_add(0, group, weighted_losses) / totals.clamp(min=1e-30), totals

    def ascend(self, means: torch.Tensor, present: torch.Tensor | None = None) -> torch.Tensor:
        """Share the `present` groups' weight out anew among them, and return all the weights."""
        log_q = self.log_q
        after = log_q.add(means.detach(), alpha=self.group_lr)
        if present is not None:
            before, after = (torch.where(present, q, -torch.inf) for q in (log_q, after))
            after = after.log_softmax(0) + before.logsumexp(0)
            after = torch.where(before > -torch.inf, after, log_q)
        if self.ceiling is not None:
            after = after.minimum(self.ceiling)
        return torch.log_softmax(after, 0, out=log_q).exp()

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
            "group_weights": self.log_q.exp().tolist(),
        }


class WorstGroupLoss(Objective):
    """The q-weighted sum of the losses of the groups in `inputs["group"]`.

    `share` is each group's expected share of a batch's weight, and where `q` starts. Dividing
    by it, and not by the share in the batch at hand, keeps rare groups' losses unbiased.

    `inputs["evidence"]`, if there is any, is added to the logits for the gradient. The groups are
    still ranked by the network's own loss. `all_present` promises every group in every batch,
    which spares work.
    """

    share: torch.Tensor

    def __init__(
        self,
        share: np.ndarray,
        group_lr: float,
        all_present: bool = False,
        max_growth: float | None = None,
    ) -> None:
        super().__init__()
        self.all_present = all_present
        self.groups = GroupWeights(share, group_lr, max_growth)
        self.register_buffer("share", torch.tensor(share, dtype=torch.float32).clamp(min=1e-30))

    def forward(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        groups, group, weight = self.groups, inputs["group"], inputs["weight"]
        losses = weight * self.row_losses(logits, y, inputs)
        groups.record(losses, logits, y, weight, group)
        means, totals = groups.mean_losses(losses.detach(), weight, group)
        q = groups.ascend(means, None if self.all_present else totals > 0)
        if "evidence" in inputs:
            losses = weight * self.row_losses(logits + inputs["evidence"], y, inputs)
        return losses.dot((q / (len(y) * self.share)).index_select(0, group))

    def end_epoch(self) -> dict[str, list]:
        return self.groups.end_epoch()
