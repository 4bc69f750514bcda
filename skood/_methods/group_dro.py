"""Group distributionally robust optimisation: min over theta, max over q, of sum q_g * L_g."""

import math
from dataclasses import dataclass
from itertools import product
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from skood._estimators.families import EnvironmentClassifier
from skood._fitting.method import Method, Outcome, TrainingPlan
from skood._fitting.problem import Problem
from skood._fitting.weights import even_groups
from skood._training.batches import EvenSampling, Inputs
from skood._training.objective import GroupLosses, Objective

_GROUPS_PER_STEP = 16


class GroupWeights(GroupLosses):
    """Exponentiated gradient ascent: q <- q * exp(group_lr * loss), normalised.

    A group that is absent from a step keeps its weight, and none grows to more than about
    `max_growth` times its first.
    """

    log_q: torch.Tensor
    ceiling: torch.Tensor | None

    def __init__(
        self, initial: np.ndarray, group_lr: float, max_growth: float | None = None
    ) -> None:
        super().__init__(len(initial))
        self.group_lr = group_lr
        self.register_buffer("log_q", torch.tensor(initial, dtype=torch.float32).log())
        ceiling = None if max_growth is None else self.log_q + math.log(max_growth)
        self.register_buffer("ceiling", ceiling)

    def ascend(self, means: torch.Tensor, present: torch.Tensor | None = None) -> None:
        """Share the `present` groups' weight out anew among them."""
        log_q = self.log_q
        after = log_q.add(means.detach(), alpha=self.group_lr)
        if present is not None:
            before, after = (torch.where(present, q, -torch.inf) for q in (log_q, after))
            after = after.log_softmax(0) + before.logsumexp(0)
            after = torch.where(before > -torch.inf, after, log_q)
        if self.ceiling is not None:
            after = after.minimum(self.ceiling)
        torch.log_softmax(after, 0, out=log_q)

    def end_epoch(self) -> dict[str, list]:
        return super().end_epoch() | {"group_weights": self.log_q.exp().tolist()}


class WorstGroupLoss(Objective):
    """The q-weighted sum of the losses of the groups in `inputs["group"]`.

    `share` is each group's expected share of a batch's weight, and where `q` starts. Dividing
    by it, and not by the share in the batch at hand, keeps rare groups' losses unbiased.

    An offset enters the gradient, but the groups are ranked by the network's own loss.
    `all_present` promises every group in every batch, which spares work.
    """

    name = "worst group's cross-entropy"
    share: torch.Tensor

    def __init__(
        self,
        share: np.ndarray,
        group_lr: float,
        all_present: bool = False,
        max_growth: float | None = None,
    ) -> None:
        super().__init__(share=share, group_lr=group_lr, max_growth=max_growth)
        self.all_present, self.keeps_history = all_present, False
        self.groups = GroupWeights(share, group_lr, max_growth)
        self.register_buffer("share", torch.tensor(share, dtype=torch.float32).clamp(min=1e-30))

    def bind(self, module: nn.Module) -> None:
        self.keeps_history = True

    def forward(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        groups, group, weight = self.groups, inputs["group"], inputs["weight"]
        losses = weight * F.cross_entropy(logits, y, reduction="none")
        if self.keeps_history:
            groups.record(losses, logits, y, weight, group)
        if losses.requires_grad:
            means, totals = groups.mean_losses(losses.detach(), weight, group)
            groups.ascend(means, None if self.all_present else totals > 0)
        if "offset" in inputs:
            losses = weight * self.row_losses(logits, y, inputs)
        return losses.dot((groups.log_q.exp() / (len(y) * self.share)).index_select(0, group))

    def end_epoch(self) -> dict[str, list]:
        return self.groups.end_epoch()


@dataclass(frozen=True, kw_only=True)
class GroupDRO(Method):
    needs_environments = True

    by_class: bool = True
    group_lr: float = 0.01

    def plan(self, problem: Problem) -> TrainingPlan:
        data = problem.data
        group, parts = data.environments, [data.environment_names]
        if self.by_class:
            group, parts = group * data.n_classes + data.y, [*parts, data.classes.tolist()]
        names = list(product(*parts))

        sizes = np.bincount(group[data.active], minlength=len(names))
        factors = even_groups(group, data)
        if self.by_class and data.class_factors is not None and not problem.counts_classes_equally:
            factors *= data.class_factors[data.y]  # Evening out the groups cancelled them.
        count = int(np.count_nonzero(sizes))
        share = (sizes > 0) / count
        return TrainingPlan(
            WorstGroupLoss(share, self.group_lr, all_present=count <= _GROUPS_PER_STEP),
            factors,
            extras={"group": group},
            sampling=EvenSampling(group, _GROUPS_PER_STEP),
            shuffled=TrainingPlan(
                WorstGroupLoss(share, self.group_lr), factors / np.maximum(sizes, 1)[group]
            ),
            evens_classes=self.by_class,
            outcome=Outcome(attributes={"group_names_": names}),
        )


class GroupDROClassifier(EnvironmentClassifier):
    """Minimise the loss of the worst of the groups that you give.

    It removes a shortcut only if the groups separate the rows that follow it from those that
    contradict it, as a class on each background does. Batches draw evenly on the groups, so
    `sample_weight` matters only within a group.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`.
    n_environments : int, default=None
        Deal the rows at random into this many environments, in place of `groups`.
    by_class : bool, default=True
        Make a group of each class in each environment. With False the groups are the
        environments, as in the BLOOD paper's baseline.
    group_lr : float, default=0.01
        How fast weight moves to the worst group. With 0, the groups stay balanced.
    class_weight : "auto", "balanced", dict or None, default="auto"
        With "auto", `predict` counts the classes equally, and `predict_proba` keeps their shares of
        the training set. The other values are as in :class:`ERMClassifier`.
    max_epochs, lr, batch_size, optimizer, average_weights, callbacks, \
validation_fraction, freeze_backbone, augment, image_size, channel_axis, device, mixed_precision, \
gradient_accumulation, compile, distributed, memory, checkpoint_dir, random_state, verbose, \
**skorch_params
        As in :class:`ERMClassifier`, whose fitted attributes this class has too.

    Attributes
    ----------
    environments_ : list
        The distinct values of `groups`, sorted.
    group_names_ : list of tuple
        The groups, in the order of "group_sizes", "group_losses", "group_accuracies" and
        "group_weights" in each row of `history_`. A name is (environment, class), or
        (environment,).

    See Also
    --------
    BLOODClassifier : Finds the groups itself.

    References
    ----------
    Sagawa, Koh, Hashimoto and Liang, "Distributionally Robust Neural Networks for Group Shifts",
    2020.

    Examples
    --------
    >>> from skood import GroupDROClassifier
    >>> from skood.datasets import make_colored_digits
    >>> digits = make_colored_digits(2000, label_noise=0, random_state=0)
    >>> train, flipped = digits.train, digits.test_flipped
    >>> model = GroupDROClassifier(max_epochs=10, random_state=0)
    >>> model = model.fit(train.X, train.y, groups=train.color)
    >>> model.score(flipped.X, flipped.y) > 0.8
    True
    """

    _method = GroupDRO
    _parameter_constraints = {"by_class": ["boolean"]}

    def __init__(
        self,
        module: Any = None,
        *,
        n_environments: int | None = None,
        by_class: bool = True,
        group_lr: float = 0.01,
        max_epochs: int | str = "auto",
        lr: float | str = "auto",
        batch_size: int | str = "auto",
        optimizer: Any = "auto",
        average_weights: bool = True,
        callbacks: list | None = None,
        class_weight: dict | str | None = "auto",
        validation_fraction: float | None = 0.1,
        freeze_backbone: bool = False,
        augment: Any = None,
        image_size: int | tuple[int, int] | str = "auto",
        channel_axis: int | str = "auto",
        device: str | torch.device = "auto",
        mixed_precision: str | None = None,
        gradient_accumulation: int = 1,
        compile: bool | dict[str, Any] = False,
        distributed: bool = False,
        memory: Any = None,
        checkpoint_dir: str | PathLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        **skorch_params: Any,
    ) -> None:
        self._store(locals())
