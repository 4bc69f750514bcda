"""A step's forward and backward passes: in mixed precision, compiled, in parts or by processes.

However a batch is divided, between processes or for accumulation, the objective sees it whole.
Group losses, penalties and group weights are therefore those of the undivided batch.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from skood._training.batches import Inputs
from skood._training.objective import JointObjective, Objective
from skood._training.processes import ALONE, Processes
from skood._utils.seeding import forked_rng
from skood.modules._building import as_logits

PRECISIONS = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Execution:
    """How a network is run. All of it leaves the mathematics of a step as it is."""

    mixed_precision: str | None = None
    n_parts: int = 1
    compile: bool | dict[str, Any] = False
    processes: Processes = ALONE

    def autocast(self, device: torch.device) -> AbstractContextManager:
        if self.mixed_precision is None:
            return nullcontext()
        return torch.autocast(device.type, PRECISIONS[self.mixed_precision])


class _SideBySide(nn.Module):
    """The main network's logits, and next to them those of the objective's own network."""

    def __init__(self, main: nn.Module, biased: nn.Module) -> None:
        super().__init__()
        self.main, self.biased = main, biased

    def forward(self, X: torch.Tensor, X_biased: torch.Tensor) -> torch.Tensor:
        return torch.cat(
            [as_logits(self.main(X), len(X)), as_logits(self.biased(X_biased), len(X))], dim=1
        )


@dataclass
class ForwardBackward:
    """Adds the gradient of `objective` on a batch to the parameters, times any `scaler`'s scale."""

    module: nn.Module
    objective: Objective
    execution: Execution
    device: torch.device
    batch_size: int
    scaler: torch.GradScaler | None

    def __post_init__(self) -> None:
        self.names, self.processes = ["X"], self.execution.processes
        if isinstance(self.objective, JointObjective):
            self.names.append("X_biased")
            self.module = _SideBySide(self.module, self.objective.biased_module)
        if self.processes.count > 1:
            self.module = DistributedDataParallel(self.module, find_unused_parameters=True)
        self.call: Callable = self.module
        if isinstance(self.execution.compile, dict):
            self.call = torch.compile(self.module, **self.execution.compile)
        elif self.execution.compile:
            self.call = torch.compile(self.module)

    def __call__(self, inputs: Inputs, y: torch.Tensor) -> dict[str, torch.Tensor]:
        """Return skorch's step: the loss and the main network's logits, for the whole batch."""
        rows = [inputs[name] for name in self.names]
        # Every process must take as many parts, and BatchNorm cannot train on one row.
        most = y.shape[0] // self.processes.count // min(self.batch_size, 2)
        if (n_parts := min(self.execution.n_parts, most)) <= 1:
            return self._backward(self._forward(rows), inputs, y)
        parts = list(zip(*(batch.tensor_split(n_parts) for batch in rows), strict=True))
        if self.objective.is_mean_of_rows:
            return self._accumulate_rows(parts, inputs, y)
        return self._accumulate_twice(parts, inputs, y)

    def _accumulate_rows(self, parts: list, inputs: Inputs, y: torch.Tensor) -> dict:
        """A row's gradient needs no other row, so zeros can stand in for the outputs to come."""
        outputs: list[torch.Tensor] = []
        for part in parts:
            with self._exchanging(part is parts[-1]):
                output = self._forward(part)
                so_far = torch.cat([*outputs, output])
                n_to_come = len(inputs["X"]) - len(so_far)
                step = self._backward(F.pad(so_far, (0, 0, 0, n_to_come)), inputs, y)
            outputs.append(output.detach())
        return step

    def _accumulate_twice(self, parts: list, inputs: Inputs, y: torch.Tensor) -> dict:
        """A group's loss needs every row's output first, so each part runs twice.

        The second run must draw the same dropout, and move BatchNorm's statistics only once.
        """
        buffers = [buffer.clone() for buffer in self.module.buffers()]
        # Without gradients, a compiled network would be another, with other draws for its dropout.
        with forked_rng(self.device), self._exchanging(False):
            outputs = torch.cat([self._forward(part).detach() for part in parts])
        for buffer, before in zip(self.module.buffers(), buffers, strict=True):
            buffer.detach().copy_(before)
        step = self._backward(outputs.requires_grad_(), inputs, y)
        assert outputs.grad is not None
        for part, gradient in zip(parts, outputs.grad.tensor_split(len(parts)), strict=True):
            with self._exchanging(part is parts[-1]):
                self._forward(part).backward(gradient)
        return step

    def _forward(self, rows: Sequence[torch.Tensor]) -> torch.Tensor:
        with self.execution.autocast(self.device):
            logits = as_logits(self.call(*rows), rows[0].shape[0])
        # A CUDA graph writes over its output when it next runs.
        return logits if self.call is self.module else logits.clone()

    def _backward(self, own: torch.Tensor, inputs: Inputs, y: torch.Tensor) -> dict:
        """Send the whole batch's loss back through this process's `own` share of the output."""
        logits = self.processes.join(own, y.shape[0])
        if len(self.names) > 1:
            logits, biased_logits = logits.chunk(2, dim=1)
            inputs = inputs | {"biased_logits": biased_logits}
        loss = self.objective(logits, y, inputs)
        (loss if self.scaler is None else self.scaler.scale(loss)).backward()
        return {"loss": loss, "y_pred": logits}

    def _exchanging(self, now: bool) -> AbstractContextManager:
        """Processes exchange their gradients once, after the last part."""
        if now or not isinstance(self.module, DistributedDataParallel):
            return nullcontext()
        return self.module.no_sync()
