"""BLOOD: shallow models regroup the environments, and the worst group's loss is minimised.

1. `peeling.py` searches for shortcuts. It trains shallow models one after another, and keeps
   those that the tests in `stability.py` show to depend on the environment.
2. `../regrouping.py` turns their guesses into what to add to the logits, which cancels them.
3. The rows are grouped by which shortcuts are wrong about them, and GroupDRO's loss does the rest.

With algorithm="published", `published.py`'s loss takes the place of all three.
"""

from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import torch

from skood._estimators.constraints import AUTO, EXECUTION_PARAMS, at_least
from skood._estimators.families import EnvironmentClassifier
from skood._fitting.method import (
    Action,
    Method,
    Outcome,
    Reason,
    TrainingPlan,
    and_for_worst_group,
    why_it_held_back,
)
from skood._fitting.problem import Problem
from skood._inputs.data import Data
from skood._methods import regrouping
from skood._methods.blood.peeling import Peeling, ShallowModels
from skood._methods.blood.published import Published
from skood._methods.blood.stability import label_follows_environment
from skood._methods.group_dro import WorstGroupLoss
from skood._training.callbacks import MEAN_AND_WORST_LOSS
from skood._utils.sklearn_private import Interval, StrOptions

# A tiny or mislabelled group would otherwise draw all the weight.
_MAX_GROWTH = 10
# A tiny environment's accuracy would often be the highest or lowest by chance.
_MIN_ROWS_TO_QUOTE = 30


@dataclass(frozen=True, kw_only=True)
class BLOOD(Method):
    needs_environments = True
    switched_off_by = {"max_shortcuts": 0}

    biased_transform: Any = None
    algorithm: str = "peeling"
    inner_steps: int | str = "auto"
    inner_lr: float | str = "auto"
    group_lr: float = 0.01
    max_shortcuts: int = 4
    losses_at: str = "shallow"
    second_order: bool = False

    def plan(self, problem: Problem) -> TrainingPlan:
        seed = problem.seed.child("method")
        if self.algorithm == "published":
            own = {each.name: getattr(self, each.name) for each in fields(Published)}
            plan = Published(**own).plan(problem)
            attributes = _attributes(problem.data, []) | plan.outcome.attributes
            return replace(plan, outcome=Outcome(attributes=attributes))
        if self.is_switched_off:
            return _erm_plan(Reason.SWITCHED_OFF, problem.data)

        # Class weights say what to train for. They are no evidence, and would distort the tests.
        data = problem.data.without_class_weights()
        steps = self.inner_steps
        steps = min(16 * data.n_classes, 256) if isinstance(steps, str) else steps
        lr = 0.01 if isinstance(self.inner_lr, str) else self.inner_lr
        shallow = ShallowModels(self.biased_transform, steps, lr, data, problem.trainer, seed)
        search = Peeling(shallow)
        shortcuts, reason = search.run(self.max_shortcuts, problem.trainer, seed.child("pilot"))
        has_label_shift = label_follows_environment(data)
        # Training for an environment with noisier labels would only fit its noise.
        if reason and not (has_label_shift or reason is Reason.ROWS_DIFFER):
            return _erm_plan(reason, data)

        guesses = shallow.predict(shortcuts, data)
        errors = guesses != data.y[:, None]
        plan, group_names = self._worst_group_plan(errors, problem)
        plan.extras["offset"] = regrouping.logit_offsets(guesses, data)
        plan.validation_balance, cautions = regrouping.balance_of(guesses, data), []
        if validation := problem.validation and problem.validation.without_class_weights():
            guessed = shallow.predict(shortcuts, validation)
            plan.validation_balance.validation = regrouping.balance_of(guessed, validation)
            if validation.groups is None and has_label_shift:
                cautions = [
                    "needs groups_val to keep the sites' shortcut out of the choice of epoch."
                ]
        plan.outcome = Outcome(
            Action.ADJUSTS if shortcuts else Action.ONLY_EVENS_OUT_CLASSES,
            reason,
            _attributes(data, group_names, errors),
            n_contradicting=int(errors[data.active].sum(axis=0).min()) if shortcuts else None,
            cautions=cautions,
        )
        return plan if problem.estimator is None else regrouping.by_weights_alone(plan)

    def _worst_group_plan(
        self, errors: np.ndarray, problem: Problem
    ) -> tuple[TrainingPlan, list[tuple]]:
        """Group the rows by which shortcuts are wrong, by environment and by class."""
        # Weight that moved between classes would undo the priors, or the user's class weights.
        data, by_class = problem.data, problem.counts_classes_equally
        columns = np.c_[errors[:, ::-1], data.environments, data.y * by_class]
        _, firsts, group = np.unique(columns, axis=0, return_index=True, return_inverse=True)
        environments, classes = data.environment_names, data.classes.tolist()
        names = [
            (
                *("wrong" if is_wrong else "right" for is_wrong in errors[row]),
                environments[data.environments[row]],
                *([classes[data.y[row]]] if by_class else []),
            )
            for row in firsts
        ]
        share = np.bincount(group, data.weight) / data.weight.sum()
        # The more classes, the more of the groups' losses is down to how hard each class is.
        group_lr = self.group_lr / (data.n_classes - 1)
        plan = TrainingPlan(
            WorstGroupLoss(share, group_lr, max_growth=_MAX_GROWTH),
            extras={"group": group},
            # Cancelling a shortcut leaves a few heavy rows, too few to rank validation groups by.
            rule=MEAN_AND_WORST_LOSS if by_class and not errors.size else None,
        )
        return plan, names


def _erm_plan(reason: Reason, data: Data) -> TrainingPlan:
    """The groups do not choose the epoch either: this is ERM fitted without them."""
    return TrainingPlan(
        rule=None, outcome=Outcome(Action.TRAINS_AS_ERM, reason, _attributes(data, []))
    )


def _attributes(data: Data, group_names: list, errors: np.ndarray | None = None) -> dict[str, Any]:
    errors = np.zeros((len(data), 0), dtype=bool) if errors is None else errors
    return {
        "shortcut_errors_": errors,
        "shortcut_accuracy_": regrouping.accuracy_by_environment(errors, data),
        "group_names_": group_names,
    }


def _describe(outcome: Outcome, data: Data, algorithm: str) -> str:
    """Say what BLOOD found, or why it held back, in words that continue the estimator's name."""
    if algorithm == "published":
        return "ran the published algorithm, which tests for no shortcut."
    if outcome.reason is Reason.SWITCHED_OFF:
        return "trains as ERM, because max_shortcuts=0."
    if outcome.reason:
        return why_it_held_back(outcome)
    accuracy, errors = (outcome.attributes[f"shortcut_{name}_"] for name in ("accuracy", "errors"))
    environments, sizes = data.environment_names, np.bincount(data.environments, data.weight > 0)
    is_telling = sizes >= min(_MIN_ROWS_TO_QUOTE, np.sort(sizes)[-2])
    count = "1 shortcut" if len(accuracy) == 1 else f"{len(accuracy)} shortcuts"
    lines = [f"found and cancelled {count}{and_for_worst_group(outcome)}."]
    for column, shares in enumerate(np.where(is_telling, accuracy, np.nan)):
        high, low = np.nanargmax(shares), np.nanargmin(shares)
        lines.append(
            f"Shortcut {column + 1} gives the right label for {shares[high]:.0%} of the rows in "
            f"environment {environments[high]!r}, and for {shares[low]:.0%} in environment "
            f"{environments[low]!r}. To see what it is, look at the {errors[:, column].sum()} rows "
            f"that contradict it, which shortcut_errors_[:, {column}] marks."
        )
    return "\n".join(lines)


class BLOODClassifier(EnvironmentClassifier):
    """Find shortcuts that nobody named, from the environments of the training rows.

    Shallow models, each trained for a few steps, pick up the easiest features. One of them has
    found a shortcut if its accuracy differs between environments even among similar rows, while the
    rest of the signal does not. BLOOD cancels such shortcuts, and any link between environment and
    label, and minimises the loss of the worst group. `report_` says what it found.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`.
    estimator : classifier, default=None
        A scikit-learn classifier to train in place of `module`, as in :class:`NURDClassifier`. It
        gets weights that cancel what BLOOD found, and no weight moves to the worst group.
    biased_transform : transformer, default=None
        What the shallow models see. None is the whole rows.
    n_environments : int, default=None
        Deal the rows at random into this many environments, in place of `groups`.
    algorithm : {"peeling", "published"}, default="peeling"
        "peeling" finds the shortcuts one at a time, before the main model trains. It uses shallow
        models: networks that train for only a few steps, and so learn only the easiest pattern.
        "published" derives shallow models from the network at every step, untested.
        docs/papers.md compares the two.
    inner_steps : int or "auto", default="auto"
        A shallow model's steps. "auto" is 3 for "published". For "peeling" it is a limit of 16 for
        each class, and 256 in all.
    inner_lr : float or "auto", default="auto"
        Their learning rate. "auto" is 0.01 with AdamW for "peeling", and 0.1 with plain SGD for
        "published".
    group_lr : float, default=0.01
        How fast weight moves to the worst group. For "peeling", it is divided by one less than the
        number of classes. With 0, the groups keep their shares.
    max_shortcuts : int, default=4
        The most shortcuts that "peeling" cancels, up to 8. 0 is ERM fitted without groups.
    losses_at : {"shallow", "main"}, default="shallow"
        The model at which the published algorithm takes the groups' losses.
    second_order : bool, default=False
        Whether it differentiates through the inner steps' gradients.
    class_weight : "auto", "balanced", dict or None, default="auto"
        With "auto", `predict` counts the classes equally, and `predict_proba` keeps their shares of
        the training set. It acts as None if `max_shortcuts` is 0.
        The other values are as in :class:`ERMClassifier`.
    max_epochs, lr, batch_size, optimizer, average_weights, callbacks, \
validation_fraction, freeze_backbone, augment, image_size, channel_axis, device, mixed_precision, \
gradient_accumulation, compile, distributed, memory, checkpoint_dir, random_state, verbose, \
**skorch_params
        As in :class:`ERMClassifier`, whose fitted attributes this class has too.

    Attributes
    ----------
    report_ : str
        What BLOOD found and cancelled, or why it cancelled nothing.
    estimator_ : classifier
        The fitted copy of `estimator`, if there is one.
    environments_ : list
        The distinct values of `groups`, sorted.
    shortcut_accuracy_ : ndarray of shape (n_shortcuts, n_environments)
        The accuracy in each environment of the shallow model for each shortcut that was found.
    shortcut_errors_ : ndarray of shape (n, n_shortcuts)
        True where such a model is wrong about a row of `X`.
    group_names_ : list of tuple
        The groups, in the order of "group_sizes", "group_losses", "group_accuracies" and
        "group_weights" in each row of `history_`. For "peeling", a name has "right" or "wrong"
        for each shortcut, then an environment and, if the classes count equally, a class. For
        "published", it is an environment and "right" or "wrong". ERM and `estimator` have none.

    See Also
    --------
    NURDClassifier : Needs no environments, but a corruption or known nuisance values.
    GroupDROClassifier : Minimises the worst loss over groups that you give.

    References
    ----------
    "BLOOD: Bi-level Learning Framework for Out-of-distribution Generalization".

    Examples
    --------
    >>> from skood import BLOODClassifier
    >>> from skood.datasets import make_colored_digits
    >>> digits = make_colored_digits(2000, label_noise=0, random_state=0)
    >>> train, flipped = digits.train, digits.test_flipped
    >>> model = BLOODClassifier(max_epochs=10, random_state=0)
    >>> model = model.fit(train.X, train.y, groups=train.environment)
    >>> model.shortcut_accuracy_.round(1)
    array([[0.9, 0.8]])
    >>> model.score(flipped.X, flipped.y) > 0.8
    True
    """

    _method = BLOOD
    _parameter_constraints = {
        "algorithm": [StrOptions({"peeling", "published"})],
        "inner_steps": [AUTO, at_least(1, Integral)],
        "inner_lr": [AUTO, Interval(Real, 0, None, closed="neither")],
        "max_shortcuts": [Interval(Integral, 0, 8, closed="both")],
        "losses_at": [StrOptions({"shallow", "main"})],
        "second_order": ["boolean"],
    }

    def _train(self, problem: Problem, plan: TrainingPlan) -> None:
        found = _describe(plan.outcome, problem.data, self.algorithm)
        self.report_ = f"{type(self).__name__} {found}"
        if problem.trainer.verbose:
            print(f"[search for shortcuts] {self.report_}", flush=True)
        super()._train(problem, plan)

    def _warn_of_idle_params(self) -> None:
        super()._warn_of_idle_params()
        if self.max_shortcuts == 0:
            self._ignore(
                ["biased_transform", "inner_steps", "inner_lr", "group_lr"],
                "max_shortcuts=0 trains no shallow model",
            )

    def _check_params(self) -> None:
        super()._check_params()
        published, at_main = self.algorithm == "published", self.losses_at == "main"
        if not published and (at_main or self.second_order):
            raise ValueError("losses_at and second_order need algorithm='published'.")
        if published and self.max_shortcuts != 4:
            raise ValueError("max_shortcuts needs algorithm='peeling'.")
        if published:
            self._refuse(
                EXECUTION_PARAMS, "does not reach the shallow models of algorithm='published'"
            )
        if at_main and self.second_order:
            raise ValueError(
                "second_order needs losses_at='shallow': no other loss has a use for it."
            )
        if published and not at_main and self.biased_transform is not None:
            raise ValueError(
                "With losses_at='shallow', the network would learn from biased_transform(X) "
                "alone. Set losses_at='main'."
            )

    def __init__(
        self,
        module: Any = None,
        *,
        estimator: Any = None,
        biased_transform: Any = None,
        n_environments: int | None = None,
        algorithm: str = "peeling",
        inner_steps: int | str = "auto",
        inner_lr: float | str = "auto",
        group_lr: float = 0.01,
        max_shortcuts: int = 4,
        losses_at: str = "shallow",
        second_order: bool = False,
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
