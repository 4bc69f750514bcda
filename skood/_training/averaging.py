"""A running average of a module's weights."""

from typing import Any

import torch
from torch import nn

from skood._utils.torch_private import foreach

# Step t enters with weight (1 + _RECENCY) / (t + _RECENCY). The average then trails by a tenth
# of the steps so far, however long the run is, and the first step is taken whole.
_RECENCY = 8


class WeightAverage:
    """Average the weights over recent steps, and lend the average to the module between epochs.

    Heavily weighted rows jolt the weights from batch to batch, towards the shortcut and away
    from it. The average sits between those jolts.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.n_steps = 0
        self.is_lent = False
        self.live: list[torch.Tensor] = []
        self.average: list[torch.Tensor] = []

    @torch.no_grad()
    def update(self) -> None:
        self.n_steps += 1
        if self.n_steps == 1:
            self.live = self._tensors()
            self.average = [tensor.clone() for tensor in self.live]
        else:
            rate = (1 + _RECENCY) / (self.n_steps + _RECENCY)
            foreach("lerp_", self.average, self.live, rate)

    @torch.no_grad()
    def lend(self, lend: bool) -> None:
        """Put the average in the module, or give the module its own weights back."""
        if lend == self.is_lent or not self.n_steps:
            return
        self.is_lent = lend
        self.live = self._tensors()  # A module may have replaced a buffer.
        for live, average in zip(self.live, self.average, strict=True):
            kept = live.clone()
            live.copy_(average)
            average.copy_(kept)

    def state_dict(self) -> dict[str, Any]:
        return {"n_steps": self.n_steps, "is_lent": self.is_lent, "average": self.average}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.n_steps, self.is_lent, self.live = state["n_steps"], state["is_lent"], self._tensors()
        # A fused update needs both to have the same layout in memory.
        self.average = [
            torch.empty_like(live).copy_(saved)
            for live, saved in zip(self.live, state["average"], strict=True)
        ]

    def _tensors(self) -> list[torch.Tensor]:
        tensors = [*self.module.parameters(), *self.module.buffers()]
        # An infinite value, as in an attention mask, has no average.
        return [t for t in tensors if t.is_floating_point() and not t.isinf().any()]
