"""The default optimizer."""

from collections.abc import Callable
from typing import Any

import torch

from skood._utils.torch_private import fused_adamw


class AdamW(torch.optim.AdamW):
    """torch's fused AdamW, which goes straight to the kernel where a step is an ordinary one.

    On a small network, sorting the tensors anew at every step takes six times as long as that.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        if not self._take_ordinary_step():
            _PLAIN_STEP(self)
        return loss

    def _take_ordinary_step(self) -> bool:
        # A gradient scaler sets found_inf for the time of a step.
        if len(self.param_groups) > 1 or hasattr(self, "found_inf"):
            return False
        (group,) = self.param_groups
        if not group["fused"] or group["amsgrad"] or torch.is_tensor(group["lr"]):
            return False
        parameters = [each for each in group["params"] if each.grad is not None]
        states = [self.state[each] for each in parameters]
        if len({(each.device, each.dtype) for each in parameters}) != 1 or not all(states):
            return False
        with torch.no_grad():
            fused_adamw(parameters, states, group)
        return True


# torch wraps a class's step in its hooks once that class is used, and they must not run twice.
_PLAIN_STEP = torch.optim.AdamW.step
while getattr(_PLAIN_STEP, "hooked", False):
    _PLAIN_STEP = _PLAIN_STEP.__wrapped__  # type: ignore[attr-defined]
