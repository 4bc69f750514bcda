"""Cross-risk minimisation: twins infer each class's minority, to count as much as its majority.

1. `_fit_twins` finds the easiest pattern. A row is in the minority if a twin disagrees with it.
2. `_is_real_minority` checks that the minority is more than the mislabelled rows. If it is not, the
   twins of the next learning rate are tried.
3. `regrouping.py` gives weights and logit offsets under which the pattern says nothing about the
   label. The epoch is chosen under those weights, and by the worst inferred group.
"""

from dataclasses import dataclass, replace
from numbers import Real
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from skood._estimators.base import BaseClassifier
from skood._fitting.linear import leave_one_out_ridge, linear_features
from skood._fitting.method import Action, Method, Outcome, Reason, TrainingPlan
from skood._fitting.problem import Problem
from skood._fitting.weights import class_corrections, design_effect, effective_sample_size
from skood._inputs.data import Data
from skood._methods.regrouping import balance_of, balancing_factors, by_weights_alone, logit_offsets
from skood._training.callbacks import MEAN_AND_WORST_LOSS
from skood._training.objective import Objective
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import Interval

# Up to this strength, stressing rows that are only hard does little harm.
CAUTIOUS_STRENGTH = 0.8
# A pair of twins trains at each learning rate. They share one pass over the rows at each step.
_RATES = torch.tensor([1e-3, 1e-2, 1e-1])
_STEPS, _MOMENTUM = 100, 0.9
_MAX_ROWS = 10_000

# What `_is_real_minority` asks for.
_MIN_ODDS_OF_FOLLOWING = 0.75
_MIN_GAIN, _MAX_COST = 0.015, 0.015
# As a share of the way from chance to 1.
_MIN_SKILL = 0.2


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
        pairs = _fit_twins(X, data, problem.seed.child("method"))
        is_cautious = self.strength <= CAUTIOUS_STRENGTH
        twins = next((p for p in pairs if _is_real_minority(X, p, data, is_cautious)), None)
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


class _Twins(NamedTuple):
    """`weight` has the shape (n_features, 2, n_classes), and `bias` (2, n_classes)."""

    weight: torch.Tensor
    bias: torch.Tensor

    def guesses(self, X: torch.Tensor, y: np.ndarray) -> np.ndarray:
        """Return each row's own label if both twins agree with it, and else a dissenter's class."""
        first, second = (torch.tensordot(X, self.weight, 1) + self.bias).argmax(dim=2).numpy().T
        return np.where(first != y, first, second)


def _fit_twins(X: torch.Tensor, data: Data, seed: Seed) -> list[_Twins]:
    """Return the pairs whose groups are usable, or else one. The first changed the most labels."""
    rows = np.sort(seed.child("rows").numpy().permutation(data.active)[:_MAX_ROWS])
    X, y, weight = X[rows], data.y[rows], torch.tensor(data.weight[rows], dtype=torch.float32)
    pairs, n_changed = _train_twins(X, torch.tensor(y), weight, data.n_classes, seed)
    pairs = [pairs[k] for k in np.argsort(-n_changed, kind="stable")]
    return [pair for pair in pairs if _has_usable_groups(y, pair.guesses(X, y) != y)] or pairs[:1]


def _has_usable_groups(y: np.ndarray, is_minority: np.ndarray) -> bool:
    """Twins that have drifted into guessing change many labels too."""
    shares = np.array([is_minority[y == k].mean() for k in np.unique(y)])
    by_guessing = 1 - 1 / len(shares)
    return bool(shares.min() > 0 and shares.max() < 1 and shares.mean() < 0.9 * by_guessing)


def _train_twins(
    X: torch.Tensor, y: torch.Tensor, row_weight: torch.Tensor, K: int, seed: Seed
) -> tuple[list[_Twins], np.ndarray]:
    """Have two linear models relabel each other's rows until both follow the easiest pattern.

    A coin gives each row to one twin. At each step, each twin takes a gradient step on its own rows
    under the current labels, with the classes weighted equally. Then the other twin's top class, of
    probability p, replaces a row's label with probability (p - 1/K) * K / (K - 1).

    The axes are the rates, the twins, the classes, and the rows or the features.
    """
    generator = torch.Generator().manual_seed(seed.child("coins").value)
    is_first = torch.rand(len(X), generator=generator) < 0.5
    own_weight = torch.stack([is_first, ~is_first])[:, None] * row_weight
    X = F.pad(X, (0, 1), value=1.0)
    weight, velocity = torch.zeros(2, len(_RATES), 2, K, X.shape[1])
    labels, classes = y.repeat(len(_RATES), 1), torch.arange(K)[:, None]
    for _ in range(_STEPS):
        proba = (weight @ X.T).softmax(dim=2)
        one_hot = (labels[:, None, None] == classes).float()
        share = own_weight * one_hot
        share = (share / (K * share.sum(dim=3, keepdim=True)).clamp(min=1e-30)).sum(2, keepdim=True)
        velocity = _MOMENTUM * velocity + (share * (proba - one_hot)) @ X
        weight = weight - _RATES[:, None, None, None] * velocity

        p, top = torch.where(is_first, proba[:, 1], proba[:, 0]).max(dim=1)
        is_changed = torch.rand(p.shape, generator=generator) < (p - 1 / K) * K / (K - 1)
        labels = torch.where(is_changed, top, labels)
    pairs = [_Twins(each[..., :-1].permute(2, 0, 1), each[..., -1]) for each in weight]
    return pairs, (labels != y).sum(dim=1).numpy()


def _is_real_minority(X: torch.Tensor, twins: _Twins, data: Data, is_cautious: bool) -> bool:
    """Tell a real group from the rows that are only hard or mislabelled.

    Two linear models predict each row from the others. One trains as usual, and one with the
    minority and the majority of each class balanced. The balanced model must gain more on the
    minority than it loses on the majority. No model can if the minority's labels are random errors,
    since its rows then look like the majority's. It must also stay well above chance, or the
    pattern was the real signal.

    Hard rows pass that test too, and stressing them does harm. So one of these must hold as well:

    - The usual model is misled: on the minority, it sides with the twins about as often as with the
      label, or more often.
    - Balancing costs next to nothing on the rows as they are, so it is cheap to be safe.
    - The method `is_cautious`, and so goes only part of the way.
    """
    guesses = twins.guesses(X, data.y)
    factors = balancing_factors(guesses[:, None], data)
    even = data.weight / data.prior[data.y]
    balanced = even * factors / (even @ factors)
    usual, adjusted = (_held_out_predictions(X, weight, data) for weight in (even, balanced))

    def mean_and_error(values: np.ndarray) -> tuple[float, float]:
        residuals = balanced * (values - balanced @ values)
        variance = residuals @ residuals * design_effect(residuals, data.split_groups)
        return balanced @ values, np.sqrt(variance)

    minority = balanced * (guesses != data.y)
    follows, resists = minority @ (usual == guesses), minority @ (usual == data.y)
    change = 1.0 * (adjusted == data.y) - (usual == data.y)
    (gain, gain_error), cost = mean_and_error(change), -np.average(change, weights=even)
    is_misled, is_cheap = follows > _MIN_ODDS_OF_FOLLOWING * resists, cost < _MAX_COST

    accuracy, accuracy_error = mean_and_error(1.0 * (adjusted == data.y))
    chance = 1 / len(np.unique(data.y[data.active]))
    has_skill = accuracy - accuracy_error > chance + _MIN_SKILL * (1 - chance)
    is_worth_it = is_misled or is_cheap or is_cautious
    return bool(gain > max(_MIN_GAIN, gain_error) and has_skill and is_worth_it)


def _held_out_predictions(X: torch.Tensor, weight: np.ndarray, data: Data) -> np.ndarray:
    # Uneven weights leave fewer rows to learn from, which calls for a stronger penalty.
    penalty = len(data) / effective_sample_size(weight)
    targets = np.eye(data.n_classes)[data.y]
    return leave_one_out_ridge(X.clone(), targets, weight, penalty).argmax(axis=1)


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
    _parameter_constraints = {"strength": [Interval(Real, 0, 1, closed="right")]}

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
