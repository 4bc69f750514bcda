"""BLOOD's published step, in which shallow models regroup each batch."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from skood._fitting.bias.views import View
from skood._fitting.method import Method, Outcome, TrainingPlan
from skood._fitting.problem import Problem
from skood._methods.group_dro import GroupWeights
from skood._training.batches import ENVIRONMENTS_PER_STEP, EvenSampling, Inputs
from skood._training.callbacks import WORST_TRAINING_GROUP, Rule, Validated
from skood._training.objective import Objective
from skood._utils.torch_private import foreach
from skood.modules._building import as_logits

Parameters = dict[str, torch.Tensor]


def _worst_environment(epoch: Validated) -> float:
    """The paper stops by the accuracy on validation rows like those of its harder environment."""
    totals = epoch.environment.bincount(epoch.weight)
    right = epoch.environment.bincount(epoch.weight * (epoch.logits.argmax(dim=1) == epoch.y))
    return float((right / totals)[totals > 0].min())


_WORST_ENVIRONMENT = Rule("worst environment's accuracy", "valid_worst_env_acc", _worst_environment)


@dataclass(frozen=True, kw_only=True)
class Published(Method):
    biased_transform: Any
    inner_steps: int | str
    inner_lr: float | str
    group_lr: float
    losses_at: str
    second_order: bool

    def plan(self, problem: Problem) -> TrainingPlan:
        data, seed = problem.data, problem.seed.child("method")
        extras: dict = {"environment": data.environments}
        if self.biased_transform is not None:
            view = View(self.biased_transform, data, data.active, problem.trainer, seed)
            if not data.rows.suits_same_network(view.rows):
                raise ValueError(
                    "With algorithm='published' the shallow models are copies of the network, so "
                    "biased_transform must keep the rows' shape."
                )
            extras["X_biased"] = view.rows
        objective = BiLevelLoss(
            len(data.environment_names),
            min(len(np.unique(data.environments[data.active])), ENVIRONMENTS_PER_STEP),
            steps=3 if isinstance(self.inner_steps, str) else self.inner_steps,
            lr=0.1 if isinstance(self.inner_lr, str) else self.inner_lr,
            group_lr=self.group_lr,
            at_shallow=self.losses_at == "shallow",
            second_order=self.second_order,
        )
        group_names = list(product(data.environment_names, ("right", "wrong")))
        return TrainingPlan(
            objective,
            extras=extras,
            # A shallow model's accuracy on its own mistakes is always 0, and ranks no epochs.
            rule=_WORST_ENVIRONMENT if objective.at_shallow else WORST_TRAINING_GROUP,
            sampling=EvenSampling(data.environments, ENVIRONMENTS_PER_STEP),
            outcome=Outcome(attributes={"group_names_": group_names}),
        )


class BiLevelLoss(Objective):
    """The sum over environments i != j of q[j, right] * L + q[j, wrong] * L.

    The shallow model phi_i is the network after `steps` gradient steps on environment i's rows.
    It splits each other environment's rows into right and wrong. L is a part's mean loss, at
    phi_i if `at_shallow`, and otherwise at the network itself.

    A batch has equally many rows from each of `n_sources` environments. `errors` has a column
    for each shallow model of the last batch: 1 where it was wrong, 0 where right, and NaN on its
    own rows.
    """

    def __init__(
        self,
        n_environments: int,
        n_sources: int,
        *,
        steps: int,
        lr: float,
        group_lr: float,
        at_shallow: bool,
        second_order: bool,
    ) -> None:
        super().__init__()
        self.groups = GroupWeights(np.full(2 * n_environments, 0.5 / n_environments), group_lr)
        self.n_sources, self.steps, self.lr = n_sources, steps, lr
        self.at_shallow, self.second_order = at_shallow, second_order

    def bind(self, module: nn.Module) -> None:
        every_name = [
            *module.named_parameters(remove_duplicate=False),
            *module.named_buffers(remove_duplicate=False),
        ]
        has_ties = len({id(tensor) for _, tensor in every_name}) < len(every_name)
        has_buffers = any(True for _ in module.buffers())

        def run(parameters: Parameters, X: torch.Tensor) -> torch.Tensor:
            # With copies of the buffers, a shallow model cannot move BatchNorm's statistics.
            if has_buffers:
                parameters = parameters | {
                    n: buffer.clone() for n, buffer in module.named_buffers()
                }
            with _twice_differentiable() if self.second_order else nullcontext():
                output = functional_call(module, parameters, (X,), tie_weights=has_ties)
            return as_logits(output, len(X))

        self.run = run
        self.named_theta = module.named_parameters

    def forward(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        environment, weight = inputs["environment"], inputs["weight"]
        view = inputs.get("X_biased", inputs["X"])
        blocks = environment.argsort(stable=True).view(self.n_sources, -1).unbind()
        self.errors = torch.full((len(y), len(blocks)), torch.nan, device=y.device)
        theta: Parameters = {name: p for name, p in self.named_theta() if p.requires_grad}
        judged, rows, wrong = [], [], []
        for column, own in enumerate(blocks):
            phi = self._adapt(theta, *(each.index_select(0, own) for each in (view, y, weight)))
            rows.append(others := torch.cat(blocks[:column] + blocks[column + 1 :]))
            with torch.set_grad_enabled(self.at_shallow):
                shallow_logits = self.run(phi, view.index_select(0, others))
            # Adding 0 lets a shallow model that has diverged show in the loss, and stop the fit.
            judged.append(
                shallow_logits if self.at_shallow else logits[others] + 0 * shallow_logits
            )
            wrong.append(shallow_logits.argmax(dim=1) != y[others])
            self.errors[others, column] = wrong[-1].float()

        logits, others = torch.cat(judged), torch.cat(rows)
        y, weight, group = y[others], weight[others], 2 * environment[others] + torch.cat(wrong)
        losses = weight * F.cross_entropy(logits, y, reduction="none")
        self.groups.record(losses, logits, y, weight, group)
        means, totals = self.groups.mean_losses(losses, weight, group)
        self.groups.ascend(means, totals > 0)
        q = self.groups.log_q.exp() * (totals > 0)
        return means.dot(q / q.sum().clamp(min=1e-30))

    def end_epoch(self) -> dict[str, list]:
        return self.groups.end_epoch()

    def _adapt(
        self, phi: Parameters, X: torch.Tensor, y: torch.Tensor, weight: torch.Tensor
    ) -> Parameters:
        """Step `phi` from theta. At first order the steps are constants: d(phi)/d(theta) is 1."""
        share = weight / weight.sum()
        for _ in range(self.steps):
            losses = F.cross_entropy(self.run(phi, X), y, reduction="none")
            values = list(phi.values())
            gradients = torch.autograd.grad(
                losses, values, share, create_graph=self.second_order, materialize_grads=True
            )
            phi = dict(zip(phi, foreach("add", values, gradients, alpha=-self.lr), strict=True))
        return phi


@contextmanager
def _twice_differentiable() -> Iterator[None]:
    """Avoid the fused attention and cuDNN kernels, which have no second derivative."""
    # `cudnn.flags` sets all of cuDNN's flags, and raises once the user has set a precision.
    cudnn = torch.backends.cudnn
    was_enabled, cudnn.enabled = cudnn.enabled, False
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        cudnn.enabled = was_enabled
