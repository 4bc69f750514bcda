"""XRM: twins infer each class's minority, which then counts as much as its majority.

1. `twins.py` finds the easiest pattern. A row is in the minority if either twin disagrees with it.
2. `guard.py` checks that the minority is more than the mislabelled rows. If it is not, the twins of
   the next learning rate are tried.
3. `../regrouping.py` gives weights and logit offsets under which the pattern says nothing about the
   label. The epoch is chosen under those weights, and by the worst inferred group.
"""

from dataclasses import dataclass, replace
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import torch

from skood._estimators.base import BaseClassifier
from skood._estimators.constraints import ESTIMATOR
from skood._fitting.linear import linear_features
from skood._fitting.method import Method, TrainingPlan
from skood._fitting.outcome import Action, Outcome, Reason
from skood._fitting.problem import Problem
from skood._fitting.weights import class_corrections
from skood._inputs.data import Data
from skood._methods.regrouping import balance_of, by_weights_alone, logit_offsets
from skood._methods.xrm.guard import is_real_minority
from skood._methods.xrm.twins import fit_twins
from skood._training.best_epoch import MEAN_AND_WORST_LOSS
from skood._training.objective import Objective
from skood._utils.sklearn_private import Interval

# Up to this strength, stressing rows that are only hard does little harm.
CAUTIOUS_STRENGTH = 0.8


@dataclass(frozen=True, kw_only=True)
class XRM(Method):
    strength: float = 1.0

    def plan(self, problem: Problem) -> TrainingPlan:
        plan = self.whole_plan(problem)
        if plan.validation_balance is None:
            return plan
        if self.strength < 1:
            plan = weakened(plan, self.strength, problem.data)
        return plan if problem.estimator is None else by_weights_alone(plan)

    def whole_plan(self, problem: Problem) -> TrainingPlan:
        """Return the plan for a network, at full strength."""
        data, (X, X_val) = _as_counted(problem.data), linear_features(problem)
        pairs = fit_twins(X, data, problem.seed.child("method"))
        is_cautious = self.strength <= CAUTIOUS_STRENGTH
        twins = next((pair for pair in pairs if is_real_minority(X, pair, data, is_cautious)), None)
        guesses = (twins or pairs[0]).guesses(X, data.y)
        minority = (guesses != data.y).astype(np.int64)
        attributes = {"inferred_groups_": minority}
        if twins is None:
            return TrainingPlan(
                outcome=Outcome(Action.TRAINS_AS_ERM, Reason.NO_MINORITY, attributes)
            )

        balance = balance_of(guesses[:, None], data)
        if (validation := problem.validation) and X_val is not None:
            guessed = twins.guesses(X_val, validation.y)
            balance.validation = balance_of(guessed[:, None], _as_counted(validation))
        outcome = Outcome(attributes=attributes, n_contradicting=int(minority[data.active].sum()))
        # Weights alone overfit the few rows of a minority, and offsets alone do too little for
        # them. Half of each has the same optimum as either.
        extras: dict = {"offset": logit_offsets(guesses[:, None], data) / 2}
        plan = TrainingPlan(Objective(), np.sqrt(balance.factors), extras, balance, outcome=outcome)
        if problem.counts_classes_equally and not problem.has_groups:
            plan.rule = MEAN_AND_WORST_LOSS
        return plan


def weakened(plan: TrainingPlan, strength: float, data: Data) -> TrainingPlan:
    """Return the plan whose best logits lie this share of the way from ERM's to those of `plan`."""
    assert plan.validation_balance is not None
    balance, factors = plan.validation_balance, plan.validation_balance.factors**strength
    corrections = class_corrections(factors, _as_counted(data))
    balance = replace(balance, factors=factors * corrections)
    if validation := balance.validation:
        balance.validation = replace(validation, factors=validation.factors**strength)
    extras: dict = {"offset": strength * np.asarray(plan.extras["offset"])}
    # The epoch that is best for the worst group would be one that goes further than was asked.
    factors = np.sqrt(factors) * corrections
    return TrainingPlan(Objective(), factors, extras, balance, outcome=plan.outcome)


def _as_counted(data: Data) -> Data:
    """The user's groups only choose the epoch, and class weights are no evidence."""
    return replace(data.without_class_weights(), groups=None, group_labels=None)


class XRMClassifier(BaseClassifier):
    """Infer groups from the rows alone, and train so that the worst of them does well.

    In cross-risk minimisation (XRM), two linear models each learn from half of the rows, and keep
    relabelling each other's half. Both end up following the easiest pattern, which is often the
    shortcut. The rows that contradict it are the minority of their class, and are given as much
    say as the rest. If that gains nothing on held-out rows, they may just be mislabelled, and the
    estimator warns and trains as ERM.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`. The linear models see a frozen backbone's
        or a Hugging Face model's features, and otherwise the columns or coarse pixels.
    estimator : classifier, default=None
        A scikit-learn classifier to train in place of `module`, as in :class:`NURDClassifier`.
    strength : float, default=1.0
        How far to go from ERM, above 0 and up to 1. The easiest pattern may be real signal, and a
        small strength gains much for the minority at little cost on average.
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
    inferred_groups_ : ndarray of shape (n,)
        1 for the rows of `X` that contradict the easiest pattern, and 0 for those that follow it.
        Look at some of each to see what the pattern is. They are set even if they were not used.
    estimator_ : classifier
        The fitted copy of `estimator`, if there is one.

    See Also
    --------
    RobustClassifier : Goes only as far as costs one point, and takes any other knowledge.
    JTTClassifier : Also needs no groups, but has no guard against mislabelled rows.

    References
    ----------
    Pezeshki, Bouchacourt, Ibrahim, Ballas, Vincent and Lopez-Paz, "Discovering Environments with
    XRM", 2024.

    Examples
    --------
    >>> from skood import XRMClassifier
    >>> from skood.datasets import make_colored_digits
    >>> digits = make_colored_digits(2000, random_state=0)
    >>> model = XRMClassifier(max_epochs=10, random_state=0).fit(digits.train.X, digits.train.y)
    >>> model.score(digits.test_flipped.X, digits.test_flipped.y) > 0.5  # ERM gets under 0.2.
    True
    """

    _method = XRM
    _parameter_constraints = BaseClassifier._parameter_constraints | {
        "estimator": ESTIMATOR,
        "strength": [Interval(Real, 0, 1, closed="right")],
    }

    def __init__(
        self,
        module: Any = None,
        *,
        estimator: Any = None,
        strength: float = 1.0,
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
