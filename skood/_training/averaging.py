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
        self.average: dict[str, torch.Tensor] = {}

    def update(self) -> None:
        self.n_steps += 1
        if self.n_steps == 1:
            # An infinite value, as in an attention mask, has no average.
            self.average = {
                name: tensor.detach().clone()
                for name, tensor in self._tensors().items()
                if tensor.is_floating_point() and not tensor.isinf().any()
            }
            self._find_live()
            return
        rate = (1 + _RECENCY) / (self.n_steps + _RECENCY)
        with torch.no_grad():
            foreach("lerp_", list(self.average.values()), self.live, rate)

    @torch.no_grad()
    def lend(self, lend: bool) -> None:
        """Put the average in the module, or give the module its own weights back."""
        if lend == self.is_lent or not self.n_steps:
            return
        self.is_lent = lend
        self._find_live()  # A module may have replaced a buffer.
        for name, live in zip(self.average, self.live, strict=True):
            average, self.average[name] = self.average[name], live.clone()
            live.copy_(average)

    def state_dict(self) -> dict[str, Any]:
        return {"n_steps": self.n_steps, "is_lent": self.is_lent, "average": self.average}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._find_live()
        # A fused update needs both to have the same layout in memory.
        for name, live in zip(self.average, self.live, strict=True):
            self.average[name] = torch.empty_like(live).copy_(self.average[name])

    def _find_live(self) -> None:
        tensors = self._tensors()
        self.live = [tensors[name] for name in self.average]

    def _tensors(self) -> dict[str, torch.Tensor]:
        return dict(self.module.named_parameters()) | dict(self.module.named_buffers())
