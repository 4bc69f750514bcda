"""Predict, then interpolate: the largest loss among the right and wrong rows of each site."""

from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import numpy as np
import torch

from skood._estimators.families import EnvironmentClassifier
from skood._fitting.bias.cross_fitting import fit_auxiliary_net
from skood._fitting.method import Method, Outcome, TrainingPlan
from skood._fitting.problem import Problem
from skood._fitting.weights import equal_shares, even_groups
from skood._inputs.data import Data
from skood._methods.group_dro import GroupDRO, WorstGroupLoss
from skood._training.batches import ENVIRONMENTS_PER_STEP, EvenSampling, Inputs
from skood._training.callbacks import WORST_TRAINING_GROUP
from skood._training.objective import GroupLosses, Objective

_PARTS = ("right", "wrong", "all")


def _worth_splitting_by(
    sources: np.ndarray, judge: np.ndarray, wrong: np.ndarray, data: Data
) -> np.ndarray:
    """Return the `sources` that are easier to predict than the rows that their classifiers judge.

    A classifier from where the shortcut is weak leans on the real signal. Its errors are the hard
    rows, and the only way to do well on those is to unlearn that signal.
    """

    def error(rows: np.ndarray) -> float:
        totals = data.class_totals(data.weight * rows)
        errors = data.class_totals(data.weight * rows * wrong)
        return float(np.mean(errors[totals > 0] / totals[totals > 0])) if totals.any() else 0.0

    rise = np.array([error(judge == each) - error(data.environments == each) for each in sources])
    return sources[rise >= min(rise.max(), 0)]


class LargestGroupLoss(Objective):
    """The mean loss of the batch's worst group. The history's weights are how often each was."""

    def __init__(self, n_groups: int) -> None:
        super().__init__()
        self.groups = GroupLosses(n_groups)
        self.worst: list[torch.Tensor] = []

    def forward(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        # A weighted mean would let a group of nearly weightless rows be the worst.
        losses = inputs["weight"] * self.row_losses(logits, y, inputs)
        ones, group = torch.ones_like(losses), inputs["group"]
        self.groups.record(losses, logits, y, ones, group)
        means, _ = self.groups.mean_losses(losses, ones, group)
        self.worst.append(means.argmax())
        return means.max()

    def end_epoch(self) -> dict[str, list]:
        counts = torch.stack(self.worst).bincount(minlength=len(self.groups.zeros))
        self.worst = []
        return self.groups.end_epoch() | {"group_weights": (counts / counts.sum()).tolist()}


@dataclass(frozen=True, kw_only=True)
class PI(Method):
    needs_environments = True

    biased_max_epochs: int | str = "auto"

    def plan(self, problem: Problem) -> TrainingPlan:
        data, seed = problem.data, problem.seed.child("method")
        environment, names = data.environments, data.environment_names
        sizes = np.bincount(environment[data.active])
        sources = np.argsort(-sizes)[: min(ENVIRONMENTS_PER_STEP, np.count_nonzero(sizes))]
        draws = seed.numpy().random((len(data), len(sources))) - (environment[:, None] == sources)
        judge = sources[draws.argmax(axis=1)]

        wrong = np.zeros(len(data), dtype=bool)
        for source in sources:
            net = fit_auxiliary_net(
                replace(problem.trainer, is_plain=True),
                data,
                data.active[environment[data.active] == source],
                stage=f"model of environment {names[source]}",
                seed=seed.child(str(source)),
                max_epochs=self.biased_max_epochs,
            )
            if len(judged := np.flatnonzero(judge == source)):
                guesses = net.finite_logits(data.rows, judged).argmax(axis=1)
                wrong[judged] = guesses != data.y[judged]

        part = np.where(np.isin(judge, _worth_splitting_by(sources, judge, wrong, data)), wrong, 2)
        parts, group = np.unique(np.c_[judge, environment, part], axis=0, return_inverse=True)
        # Weights act through the sampling: in the loss, the largest mean would favour whichever
        # group drew the heaviest rows. Only a group that is all but weightless counts for less.
        level = np.minimum(100 / np.maximum(even_groups(group, data), 1), 1)
        weight = data.weight if np.ptp(data.weight[data.active]) else None
        return TrainingPlan(
            LargestGroupLoss(len(parts)),
            factors=level / np.where(data.weight > 0, data.weight, 1),
            extras={"group": group},
            rule=WORST_TRAINING_GROUP,
            sampling=EvenSampling(group, 2 * ENVIRONMENTS_PER_STEP, weight),
            shuffled=_for_shuffled_batches(group, level, data),
            outcome=Outcome(
                attributes={"group_names_": [(names[i], names[j], _PARTS[k]) for i, j, k in parts]},
                n_contradicting=int(wrong[data.active].sum()),
            ),
        )


def _for_shuffled_batches(group: np.ndarray, level: np.ndarray, data: Data) -> TrainingPlan:
    """Find the worst group as GroupDRO does, since a batch may have one row of it, or none."""
    factors = level * equal_shares(group, data)
    share = np.bincount(group, data.weight * factors) / (data.weight @ factors)
    # Only a group whose level is below 1 can reach this cap.
    return TrainingPlan(WorstGroupLoss(share, GroupDRO.group_lr, max_growth=len(share)), factors)


class PIClassifier(EnvironmentClassifier):
    """Fit a classifier to each environment, and split the others by whether it is right.

    The network then minimises the loss of the worst part. The split is made once, so it separates
    one shortcut at best. Where there is none, the wrong parts hold the hard and mislabelled rows,
    and accuracy suffers.

    Classifiers are fitted to the four largest environments. A row is judged by one of them, drawn
    at random from those that did not train on it. Only classifiers from the easier environments,
    where the shortcut is strong, split the rows that they judge.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`.
    n_environments : int, default=None
        Deal the rows at random into this many environments, in place of `groups`.
    biased_max_epochs : int or "auto", default="auto"
        The budget of each environment's classifier, as in :class:`NURDClassifier`.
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
        "group_weights" in each row of `history_`. A name is the classifier's environment, the
        rows' environment, and "right", "wrong" or, where they are not split, "all".

    See Also
    --------
    BLOODClassifier : Finds several shortcuts, and tests each one.

    References
    ----------
    Bao, Chang and Barzilay, "Predict then Interpolate: A Simple Algorithm to Learn Stable
    Classifiers", 2021.

    Examples
    --------
    >>> from skood import PIClassifier
    >>> from skood.datasets import make_colored_digits
    >>> digits = make_colored_digits(2000, label_noise=0, random_state=0)
    >>> train, flipped = digits.train, digits.test_flipped
    >>> model = PIClassifier(max_epochs=3, random_state=0)
    >>> model = model.fit(train.X, train.y, groups=train.environment)
    >>> model.group_names_
    [(0, 1, 'right'), (0, 1, 'wrong'), (1, 0, 'all')]
    """

    _method = PI

    def __init__(
        self,
        module: Any = None,
        *,
        n_environments: int | None = None,
        biased_max_epochs: int | str = "auto",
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
