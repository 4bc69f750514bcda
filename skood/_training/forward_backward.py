"""The forward and backward passes of a step: in mixed precision, compiled, or in parts.

However a batch is divided, between processes or for accumulation, the objective sees it whole.
Group losses, penalties and group weights are therefore those of the undivided batch.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from skood._training.batches import Inputs
from skood._training.execution import Execution
from skood._training.objective import JointObjective, Objective
from skood._training.processes import ALONE
from skood._utils.seeding import forked_rng
from skood.modules._building import as_logits


class _SideBySide(nn.Module):
    """The main network's logits, and next to them those of the objective's own network."""

    def __init__(self, main: nn.Module, biased: nn.Module) -> None:
        super().__init__()
        self.main, self.biased = main, biased

    def forward(self, X: torch.Tensor, X_biased: torch.Tensor) -> torch.Tensor:
        return torch.cat(
            [as_logits(self.main(X), len(X)), as_logits(self.biased(X_biased), len(X))], dim=1
        )


class ForwardBackward:
    """Adds the gradient of `objective` on a batch to the parameters, times any `scaler`'s scale."""

    def __init__(
        self,
        module: nn.Module,
        objective: Objective,
        execution: Execution,
        device: torch.device,
        batch_size: int,
        scaler: torch.GradScaler | None,
    ) -> None:
        self.objective, self.execution, self.device = objective, execution, device
        self.scaler = scaler
        self.least_rows = min(batch_size, 2)  # BatchNorm cannot train on one row.
        self.processes = execution.processes
        biased = objective.biased_module if isinstance(objective, JointObjective) else None
        self.names = ["X"] if biased is None else ["X", "X_biased"]
        self.networks = module if biased is None else _SideBySide(module, biased)
        self.wrapped = self.processes.wrap(self.networks)
        self.call: Any = self.wrapped
        if isinstance(execution.compile, dict):
            self.call = torch.compile(self.wrapped, **execution.compile)
        elif execution.compile:
            self.call = torch.compile(self.wrapped)
        self.is_compiled = self.call is not self.wrapped

    def __call__(self, inputs: Inputs, y: torch.Tensor) -> dict[str, torch.Tensor]:
        """Return skorch's step: the loss and the main network's logits, for the whole batch."""
        rows = [inputs[name] for name in self.names]
        if self.execution.n_parts == 1 and self.processes is ALONE:
            step = self._evaluate(self._forward(rows), inputs, y)
            self._scaled(step["loss"]).backward()
            return step

        # Every process must take as many parts.
        most = len(y) // self.processes.count // self.least_rows
        n_parts = max(min(self.execution.n_parts, most), 1)
        parts = list(zip(*(batch.tensor_split(n_parts) for batch in rows), strict=True))
        if n_parts == 1:
            output = self._forward(rows)
            step, gradient = self._differentiate(output, inputs, y)
            output.backward(gradient)
            return step
        if self.objective.is_mean_of_rows:
            return self._accumulate_rows(parts, inputs, y)
        return self._accumulate_twice(parts, inputs, y)

    def _accumulate_rows(self, parts: list, inputs: Inputs, y: torch.Tensor) -> dict:
        """A row's gradient needs no other row, so zeros can stand in for the outputs to come."""
        outputs, start = [], 0
        for part in parts:
            with self._exchanging(part is parts[-1]):
                output = self._forward(part)
                place = slice(start, start := start + len(output))
                whole = output.new_zeros(len(y), output.shape[1])
                whole[self.processes.share(len(y))][place] = output.detach()
                output.backward(self._gradient_at(whole, inputs, y)[1][place])
            outputs.append(output.detach())
        return self._evaluate(self.processes.join(torch.cat(outputs), len(y)), inputs, y)

    def _accumulate_twice(self, parts: list, inputs: Inputs, y: torch.Tensor) -> dict:
        """A group's loss needs every row's output first, so each part runs twice."""
        # Without gradients, a compiled network would be another, with other draws for its dropout.
        with self._leaving_no_trace(), self._exchanging(False):
            outputs = torch.cat([self._forward(part).detach() for part in parts])
        step, gradient = self._differentiate(outputs, inputs, y)
        for part, piece in zip(parts, gradient.tensor_split(len(parts)), strict=True):
            with self._exchanging(part is parts[-1]):
                self._forward(part).backward(piece)
        return step

    def _differentiate(
        self, own: torch.Tensor, inputs: Inputs, y: torch.Tensor
    ) -> tuple[dict, torch.Tensor]:
        return self._gradient_at(self.processes.join(own.detach(), len(y)), inputs, y)

    def _gradient_at(
        self, whole: torch.Tensor, inputs: Inputs, y: torch.Tensor
    ) -> tuple[dict, torch.Tensor]:
        """Return the step for a whole batch's output, and the gradient for this process's rows."""
        step = self._evaluate(whole.requires_grad_(), inputs, y)
        (gradient,) = torch.autograd.grad(self._scaled(step["loss"]), whole)
        return step, self.processes.own_gradient(gradient)

    def _forward(self, rows: Any) -> torch.Tensor:
        with self.execution.autocast(self.device):
            logits = as_logits(self.call(*rows), len(rows[0]))
        # A CUDA graph writes over its output when it next runs.
        return logits.clone() if self.is_compiled else logits

    def _evaluate(self, output: torch.Tensor, inputs: Inputs, y: torch.Tensor) -> dict:
        if len(self.names) > 1:
            output, biased_logits = output.chunk(2, dim=1)
            inputs = inputs | {"biased_logits": biased_logits}
        return {"loss": self.objective(output, y, inputs), "y_pred": output}

    def _scaled(self, loss: torch.Tensor) -> torch.Tensor:
        return loss if self.scaler is None else self.scaler.scale(loss)

    def _exchanging(self, now: bool) -> AbstractContextManager:
        """Processes exchange their gradients once, after the last part."""
        if now or not isinstance(self.wrapped, DistributedDataParallel):
            return nullcontext()
        return self.wrapped.no_sync()

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """The second run must draw the same dropout, and move BatchNorm's statistics only once."""
        buffers = [buffer.clone() for buffer in self.networks.buffers()]
        with forked_rng(self.device):
            yield
        for buffer, before in zip(self.networks.buffers(), buffers, strict=True):
            buffer.detach().copy_(before)
