"""BLOOD: shallow models regroup the environments, and the worst group's loss is minimised."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from sklearn.utils._param_validation import Interval

from skood._estimators.base import BaseClassifier
from skood._estimators.biased import TRANSFORM
from skood._inputs.data import Data
from skood._inputs.environments import require_environments
from skood._training.batches import Inputs
from skood._training.objective import Balance, Objective, Plan
from skood._training.regrouping import (
    accuracy_by_environment,
    balancing_factors,
    find_shortcuts,
    label_follows_site,
)
from skood._training.seeding import Seed
from skood._training.shallow import ShallowModels
from skood._training.trainer import Trainer


class WorstGroupLoss(Objective):
    """Move weight to the groups with the highest loss: q <- q * exp(group_lr * loss), normalised.

    `q` starts at each group's `share` of the rows' weights. A group that is absent from a batch
    keeps its place relative to the batch as a whole.
    """

    log_q: torch.Tensor
    share: torch.Tensor

    def __init__(self, share: np.ndarray, group_lr: float) -> None:
        super().__init__()
        self.group_lr = group_lr
        self.register_buffer("share", torch.tensor(share, dtype=torch.float32).clamp(min=1e-12))
        self.register_buffer("log_q", self.share.log())

    def forward(self, logits: torch.Tensor, y: torch.Tensor, inputs: Inputs) -> torch.Tensor:
        group, weight = inputs["group"], inputs["weight"]
        losses = weight * self.row_losses(logits, y, inputs)
        with torch.no_grad():
            totals = torch.zeros_like(self.share).index_add_(0, group, weight)
            means = torch.zeros_like(self.share).index_add_(0, group, losses) / totals
            means = torch.where(totals > 0, means, losses.sum() / weight.sum())
            self.log_q = (self.log_q + self.group_lr * means).log_softmax(0)
        return (losses * (self.log_q.exp() / self.share)[group]).mean()


class BLOODClassifier(BaseClassifier):
    """Find shortcuts that nobody named, from the environments of the training rows.

    Shallow models, each trained for a few steps, pick up the easiest features. One whose accuracy
    differs between environments has found a shortcut. The rows are regrouped by which of these
    models are right, and the network minimises the loss of the worst group. docs/methods.md says
    where this departs from the paper, and why.

    Parameters
    ----------
    module : torch module or its class, default=None
        The main network, as in :class:`ERMClassifier`.
    biased_transform : transformer, default=None
        What the shallow models see. None is the whole rows.
    n_environments : int, default=None
        Deal the rows at random into this many environments, in place of `groups`. Random
        environments do not differ, so the fit is all but sure to end as ERM.
    max_shortcuts : int, default=3
        The most shallow models to keep; 0 is ERM.
    inner_steps : int, default=32
        The most steps for which a shallow model trains.
    group_lr : float, default=0.01
        How fast weight moves to the worst group. With 0, the groups stay balanced.
    max_epochs, lr, batch_size, optimizer, average_weights, callbacks, class_weight, \
validation_fraction, channel_axis, device, random_state, verbose, **skorch_params
        As in :class:`ERMClassifier`, whose fitted attributes this class has too.

    Attributes
    ----------
    environments_ : list
        The distinct values of `groups`, sorted.
    shortcut_accuracy_ : ndarray of shape (n_shortcuts, n_environments)
        Each kept shallow model's accuracy in each environment.
    shortcut_errors_ : ndarray of shape (n, n_shortcuts)
        True where a kept shallow model is wrong about a row of `X`.

    See Also
    --------
    NURDClassifier : Needs no environments, but a corruption or known nuisance values.

    References
    ----------
    "BLOOD: Bi-level Learning Framework for Out-of-distribution Generalization".

    Examples
    --------
    >>> from skood import BLOODClassifier
    >>> from skood.datasets import make_colored_digits
    >>> digits = make_colored_digits(2000, label_noise=0, random_state=0)
    >>> train, flipped = digits.train, digits.test_flipped
    >>> model = BLOODClassifier(random_state=0).fit(train.X, train.y, groups=train.environment)
    >>> model.shortcut_accuracy_.round(1)
    array([[0.9, 0.8]])
    >>> model.score(flipped.X, flipped.y) > 0.85
    True
    """

    __metadata_request__fit = {"groups": True}

    _parameter_constraints = BaseClassifier._parameter_constraints | {
        "biased_transform": TRANSFORM,
        "n_environments": [None, Interval(Integral, 2, None, closed="left")],
        "max_shortcuts": [Interval(Integral, 0, 8, closed="both")],
        "inner_steps": [Interval(Integral, 1, None, closed="left")],
        "group_lr": [Interval(Real, 0, None, closed="left")],
    }

    def _plan(self, data: Data, validation: Data | None, trainer: Trainer, seed: Seed) -> Plan:
        require_environments(data, self.n_environments, seed.child("environments").numpy())
        shallow = ShallowModels(self.biased_transform, self.inner_steps, data, trainer, seed)
        search = find_shortcuts(shallow, data, self.max_shortcuts)
        errors = shallow.errors(search.shortcuts, data)
        self.environments_ = data.group_labels
        self.shortcut_errors_ = errors
        self.shortcut_accuracy_ = accuracy_by_environment(errors, data)

        if self.max_shortcuts == 0:
            return Plan(trains_on_groups=True)
        if not search.shortcuts and not label_follows_site(data):
            self._warn(
                "trains as ERM, because it found no shortcut that differs between environments."
            )
            return Plan(trains_on_groups=True)
        if search.shortcuts and not search.found_stable_signal:
            self._warn(
                "found nothing that predicts the label equally well in every environment, so what "
                "it removes may be real signal. That happens when the environments differ in "
                "difficulty or in label noise. Compare it with ERMClassifier on held-out sites."
            )
        if search.shortcuts:
            self._warn_if_few_contradictions(int(errors[data.active].sum(axis=0).min()), data)

        factors = balancing_factors(errors, data)
        group = errors @ 2 ** np.arange(errors.shape[1])
        share = np.bincount(group, data.weight * factors) / (data.weight * factors).sum()
        validation_factors = validation and balancing_factors(
            shallow.errors(search.shortcuts, validation), validation
        )
        return Plan(
            WorstGroupLoss(share, self.group_lr),
            factors,
            extras={"group": group},
            balance=Balance(factors, validation_factors, strata=group),
            trains_on_groups=True,
        )

    def __init__(
        self,
        module: Any = None,
        *,
        biased_transform: Any = None,
        n_environments: int | None = None,
        max_shortcuts: int = 3,
        inner_steps: int = 32,
        group_lr: float = 0.01,
        max_epochs: int | str = "auto",
        lr: float | str = "auto",
        batch_size: int | str = "auto",
        optimizer: Any = "auto",
        average_weights: bool = True,
        callbacks: list | None = None,
        class_weight: dict | str | None = None,
        validation_fraction: float | None = 0.1,
        channel_axis: int | str = "auto",
        device: str | torch.device = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        **skorch_params: Any,
    ) -> None:
        super().__init__(
            module,
            max_epochs=max_epochs,
            lr=lr,
            batch_size=batch_size,
            optimizer=optimizer,
            average_weights=average_weights,
            callbacks=callbacks,
            class_weight=class_weight,
            validation_fraction=validation_fraction,
            channel_axis=channel_axis,
            device=device,
            random_state=random_state,
            verbose=verbose,
        )
        self._skorch_params = skorch_params
        self.biased_transform = biased_transform
        self.n_environments = n_environments
        self.max_shortcuts = max_shortcuts
        self.inner_steps = inner_steps
        self.group_lr = group_lr
