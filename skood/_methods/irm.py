"""Invariant risk minimisation: the mean over environments of L_e + lambda * (dL_e/ds)^2."""

from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from skood._estimators.constraints import at_least
from skood._estimators.families import EnvironmentClassifier
from skood._fitting.method import Method, Outcome, TrainingPlan
from skood._fitting.problem import Problem
from skood._fitting.weights import equal_shares
from skood._training.batches import ENVIRONMENTS_PER_STEP, EvenSampling, Inputs
from skood._training.callbacks import Rule, Validated
from skood._training.objective import Objective


def _losses_and_slopes(logits: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The derivative of CE(s * f, y) at s = 1 is the expected logit less that of the label."""
    losses = F.cross_entropy(logits, y, reduction="none")
    return losses, (logits.softmax(dim=1) * logits).sum(dim=1) - logits.gather(1, y[:, None])[:, 0]


def risk_and_penalty(
    logits: torch.Tensor,
    y: torch.Tensor,
    weight: torch.Tensor,
    environment: torch.Tensor,
    n_environments: int,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the environments' mean loss, and mean squared slope in a scale s on the logits."""
    losses, slopes = _losses_and_slopes(logits, y)
    columns = torch.stack([weight, weight * losses, weight * slopes])
    sums = columns.new_zeros(3, n_environments).index_add(1, environment, columns)
    is_present = sums[0] > 0
    loss, slope = sums[1:] / torch.where(is_present, sums[0], 1)
    return loss.sum() / is_present.sum(), slope.square().sum() / is_present.sum()


class InvariantRisk(Objective):
    """The penalty's weight is at most 1 during the warm-up. The loss is divided by a larger one.

    Batches are even in the environments, unless they are `shuffled_from` a set of rows. That is the
    number of those rows, and of the environments that share their weight equally.
    """

    name = "cross-entropy with IRM's penalty"

    def __init__(
        self,
        penalty_weight: float,
        warmup_steps: int,
        n_environments: int,
        shuffled_from: tuple[int, int] | None = None,
    ) -> None:
        super().__init__(
            penalty_weight=penalty_weight,
            warmup_steps=warmup_steps,
            n_environments=n_environments,
            shuffled_from=shuffled_from,
        )
        self.penalty_weight, self.warmup_steps = penalty_weight, warmup_steps
        self.n_environments, self.shuffled_from = n_environments, shuffled_from
        self.n_steps = 0

    def forward(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        batch = logits, y, inputs["weight"], inputs["group"]
        if self.shuffled_from:
            risk, penalty = self._unbiased_risk_and_penalty(*batch)
        else:
            risk, penalty = risk_and_penalty(*batch, self.n_environments)
        self.n_steps += risk.requires_grad
        warm = self.n_steps > self.warmup_steps
        factor = self.penalty_weight if warm else min(self.penalty_weight, 1)
        return (risk + factor * penalty) / max(factor, 1)

    def _unbiased_risk_and_penalty(
        self, logits: torch.Tensor, y: torch.Tensor, weight: torch.Tensor, environment: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Estimate them for all the rows, from a batch that may have few of an environment.

        The square of a few slopes' mean is mostly their variance. So it is written out as a sum
        over single rows and one over pairs, each scaled by its own chance of being in the batch.
        """
        assert self.shuffled_from is not None
        n_rows, n_present = self.shuffled_from
        losses, slopes = (weight * each for each in _losses_and_slopes(logits, y))
        singles = slopes.square().sum()
        sums = slopes.new_zeros(self.n_environments).index_add(0, environment, slopes)
        pairs = (sums.square().sum() - singles) * (n_rows - 1) / max(len(y) - 1, 1)
        return losses.mean(), (singles + pairs) * n_present / (len(y) * n_rows)

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor(self.n_steps)

    def set_extra_state(self, state: torch.Tensor) -> None:
        self.n_steps = int(state)

    def score(self, epoch: Validated) -> float:
        if self.n_steps <= self.warmup_steps and self.penalty_weight > 1:
            return -np.inf  # A barely trained network has a small penalty, and is not invariant.
        risk, penalty = risk_and_penalty(
            epoch.logits, epoch.y, epoch.weight, epoch.environment, int(epoch.environment.max()) + 1
        )
        return -float(risk + self.penalty_weight * penalty)


@dataclass(frozen=True, kw_only=True)
class IRM(Method):
    needs_environments = True

    penalty_weight: float = 100.0
    warmup_steps: int = 50

    def plan(self, problem: Problem) -> TrainingPlan:
        data, outcome = problem.data, Outcome()
        if problem.validation is not None and len(problem.validation.environment_names) == 1:
            caution = "cannot compare environments on X_val, because groups_val has only one."
            outcome = Outcome(cautions=(caution,))
        group, settings = data.environments, (self.penalty_weight, self.warmup_steps)
        objective = InvariantRisk(*settings, len(data.environment_names))
        counts = len(data), len(np.unique(group[data.active]))
        unbiased = InvariantRisk(*settings, len(data.environment_names), shuffled_from=counts)
        return TrainingPlan(
            objective,
            extras={"group": group},
            rule=Rule("penalised loss", "valid_neg_penalised_loss", objective.score),
            sampling=EvenSampling(group, ENVIRONMENTS_PER_STEP),
            shuffled=TrainingPlan(unbiased, equal_shares(group, data)),
            outcome=outcome,
        )


class IRMClassifier(EnvironmentClassifier):
    """Penalise a network whose logits would need another scale in each environment.

    It is sensitive to its settings, and the penalty is noisy unless batches are large. The epoch
    is chosen by the penalised validation loss.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`.
    n_environments : int, default=None
        Deal the rows at random into this many environments, in place of `groups`.
    penalty_weight : float, default=100.0
        The weight of the penalty after the warm-up. The published 1e5 or so suits full batches.
    warmup_steps : int, default=50
        The number of steps before the penalty gets that weight.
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

    See Also
    --------
    BLOODClassifier : Uses the same environments, with less tuning.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz, "Invariant Risk Minimization", 2019.

    Examples
    --------
    >>> from skood import IRMClassifier
    >>> from skood.datasets import make_colored_digits
    >>> digits = make_colored_digits(2000, label_noise=0, random_state=0)
    >>> train, flipped = digits.train, digits.test_flipped
    >>> model = IRMClassifier(max_epochs=5, random_state=0)
    >>> model = model.fit(train.X, train.y, groups=train.environment)
    >>> model.selection_rule_
    'penalised loss'
    """

    _method = IRM
    _parameter_constraints = {
        "penalty_weight": [at_least(0)],
        "warmup_steps": [at_least(0, Integral)],
    }

    def _warn_of_idle_params(self) -> None:
        super()._warn_of_idle_params()
        if self.penalty_weight <= 1:
            self._ignore(["warmup_steps"], "the warm-up holds back only a penalty_weight above 1")

    def _warn_after_fit(self, problem: Problem) -> None:
        super()._warn_after_fit(problem)
        n_steps = sum(self.history_[: self.best_epoch_, "train_batch_count"])
        if n_steps <= self.warmup_steps and self.penalty_weight > 1:
            self._warn(
                f"kept the network of step {n_steps}, within the warm-up, so penalty_weight has "
                "had no effect on it. Lower warmup_steps, or raise max_epochs."
            )

    def __init__(
        self,
        module: Any = None,
        *,
        n_environments: int | None = None,
        penalty_weight: float = 100.0,
        warmup_steps: int = 50,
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
