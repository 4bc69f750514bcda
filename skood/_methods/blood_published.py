"""BLOOD's published step, in which shallow models regroup each batch."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from skood._training.batches import Inputs
from skood._training.group_weights import GroupWeights
from skood._training.objective import Objective

Parameters = dict[str, torch.Tensor]


class BiLevelLoss(Objective):
    """The sum over environments i != j of q[j, right] * L + q[j, wrong] * L.

    The shallow model phi_i is the network after `steps` gradient steps on environment i's rows.
    It splits each other environment's rows into right and wrong. L is a part's mean loss, at
    phi_i if `at_shallow`, and otherwise at the network itself.

    `errors` has a column for each shallow model of the last batch: 1 where it was wrong, 0 where
    right, and NaN on its own rows.
    """

    def __init__(
        self,
        n_environments: int,
        *,
        steps: int,
        lr: float,
        group_lr: float,
        at_shallow: bool,
        second_order: bool,
    ) -> None:
        super().__init__()
        self.groups = GroupWeights(np.full(2 * n_environments, 0.5 / n_environments), group_lr)
        self.steps, self.lr, self.at_shallow, self.second_order = (
            steps,
            lr,
            at_shallow,
            second_order,
        )

    def bind(self, module: nn.Module) -> None:
        def run(parameters: Parameters, X: torch.Tensor) -> torch.Tensor:
            # With copies of the buffers, a shallow model cannot move BatchNorm's statistics.
            buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
            with _twice_differentiable() if self.second_order else nullcontext():
                return functional_call(module, (parameters, buffers), (X,))

        self.run = run
        self.named_theta = module.named_parameters

    def forward(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        environment, weight = inputs["environment"], inputs["weight"]
        view = inputs.get("X_biased", inputs["X"])
        sources = environment.unique()
        self.errors = torch.full((len(y), len(sources)), torch.nan, device=y.device)
        parts = []
        for column, source in enumerate(sources):
            own, others = environment == source, environment != source
            phi = self._adapt(view[own], y[own], weight[own])
            with torch.set_grad_enabled(self.at_shallow):
                shallow_logits = self.run(phi, view[others])
            wrong = shallow_logits.argmax(dim=1) != y[others]
            self.errors[others, column] = wrong.float()
            judged = shallow_logits if self.at_shallow else logits[others]
            losses = F.cross_entropy(judged, y[others], reduction="none")
            right = judged.argmax(dim=1) == y[others]
            parts.append((losses, right, weight[others], 2 * environment[others] + wrong))

        means, present = self.groups.mean_losses(*map(torch.cat, zip(*parts, strict=True)))
        q = self.groups.ascend(means, present) * present
        return (q * means).sum() / q.sum().clamp(min=1e-30)

    def end_epoch(self) -> dict[str, list]:
        return self.groups.end_epoch()

    def _adapt(self, X: torch.Tensor, y: torch.Tensor, weight: torch.Tensor) -> Parameters:
        """Return phi. At first order its steps are constants, so d(phi)/d(theta) is 1."""
        phi: Parameters = {name: value for name, value in self.named_theta() if value.requires_grad}
        for _ in range(self.steps):
            loss = weight @ F.cross_entropy(self.run(phi, X), y, reduction="none") / weight.sum()
            gradients = torch.autograd.grad(
                loss, list(phi.values()), create_graph=self.second_order, materialize_grads=True
            )
            phi = {
                name: value.add(gradient, alpha=-self.lr)
                for (name, value), gradient in zip(phi.items(), gradients, strict=True)
            }
        return phi


@contextmanager
def _twice_differentiable() -> Iterator[None]:
    """Avoid the fused attention and cuDNN kernels, which have no second derivative."""
    with sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=False):
        yield
