"""BLOOD: cancel what predicts the label better in some environments than in others.

1. `clues.py` and `patterns.py` list what might be a shortcut.
2. `search.py` keeps what the tests in `stability.py` show to depend on the environment.
3. What those and the environment say about the label is added to the logits, which cancels them.
4. The rows are grouped by which shortcuts are wrong about them, and weight moves to the worst.

With algorithm="published", `published.py`'s loss takes the place of all four.
"""

from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import torch

from skood._estimators.constraints import AUTO, EXECUTION_PARAMS, at_least
from skood._estimators.families import EnvironmentClassifier
from skood._fitting.linear_model import is_linear
from skood._fitting.method import Action, Balance, Method, Outcome, Reason, TrainingPlan
from skood._fitting.problem import Problem
from skood._inputs.data import Data
from skood._methods import regrouping
from skood._methods.blood import report
from skood._methods.blood.cancelling import accuracies_of, balance_of, errors_of
from skood._methods.blood.links import Link
from skood._methods.blood.published import Published
from skood._methods.blood.search import Doubt, search
from skood._methods.blood.stability import Sites, label_follows_environment
from skood._methods.group_dro import WorstGroupLoss
from skood._training.callbacks import MEAN_AND_WORST_LOSS, USUAL_OR_REVERSED_LOSS
from skood._utils.sklearn_private import Interval, StrOptions

# A tiny or mislabelled group would otherwise draw all the weight.
_MAX_GROWTH = 10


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
        data = problem.data.without_class_weights()
        if self.algorithm == "published":
            own = {each.name: getattr(self, each.name) for each in fields(Published)}
            plan = Published(**own).plan(problem)
            attributes = _attributes(data, []) | plan.outcome.attributes
            return replace(plan, outcome=Outcome(attributes=attributes))
        if self.is_switched_off:
            return _erm_plan(Outcome(reason=Reason.SWITCHED_OFF, attributes=_attributes(data, [])))

        found, sites = search(problem, self.max_shortcuts, self.biased_transform), Sites(data)
        shortcuts = [each.among(sites) for each in found.shortcuts]
        attributes = _attributes(data, shortcuts)
        errors, details = attributes["shortcut_errors_"], report.findings(found, shortcuts)
        advice = [report.ADVICE] if found.left else []
        outcome = Outcome(attributes=attributes, details=details, advice=advice)
        has_label_shift = label_follows_environment(data)
        if shortcuts:
            outcome = replace(outcome, n_contradicting=int(errors[data.active].sum(axis=0).min()))
        else:
            outcome = replace(outcome, reason=_reason(set(found.left.values())))
            # Training for an environment with noisier labels would only fit its noise.
            if not has_label_shift:
                return _erm_plan(outcome)
            outcome = replace(outcome, action=Action.ONLY_EVENS_OUT_CLASSES)

        balance = balance_of(shortcuts, sites)
        if validation := problem.validation:
            balance.validation = _of_validation(shortcuts, validation)
            if has_label_shift and validation.groups is None:
                caution = "needs groups_val to keep the sites' shortcut out of the choice of epoch."
                outcome = replace(outcome, cautions=[caution])
        extras: dict[str, Any] = {"offset": balance.offset}
        plan = TrainingPlan(extras=extras, validation_balance=balance, outcome=outcome)
        if problem.estimator is not None:
            return regrouping.by_weights_alone(plan)
        plan.rule = (
            MEAN_AND_WORST_LOSS if problem.counts_classes_equally and not shortcuts else None
        )
        # A linear model is solved exactly, unless the user has asked for weights that move.
        if self.group_lr != BLOOD.group_lr or not is_linear(problem.trainer, data.rows):
            self._train_for_worst_group(plan, errors, problem)
            if shortcuts:  # The rows that follow them have next to no loss.
                plan.rule, plan.is_slow = USUAL_OR_REVERSED_LOSS, True
        elif shortcuts:  # Under a strong penalty, the offsets' least misfit would rival the signal.
            parts = [extras["offset"], *(each.evidence for each in shortcuts)]
            plan.covariates = np.hstack([each[:, 1:] - each[:, :1] for each in parts])
        return plan

    def _train_for_worst_group(
        self, plan: TrainingPlan, errors: np.ndarray, problem: Problem
    ) -> None:
        """Group the rows by which shortcuts are wrong, by environment and by class."""
        # Weight that moved between classes would undo the priors, or the user's class weights.
        data, by_class = problem.data, problem.counts_classes_equally
        columns = np.c_[errors[:, ::-1], data.environments, data.y * by_class]
        _, firsts, group = np.unique(columns, axis=0, return_index=True, return_inverse=True)
        environments, classes = data.environment_names, data.classes.tolist()
        plan.outcome.attributes["group_names_"] = [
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
        plan.objective = WorstGroupLoss(share, group_lr, max_growth=_MAX_GROWTH)
        plan.extras["group"] = group


def _of_validation(shortcuts: list[Link], validation: Data) -> Balance:
    """The user's rows may be balanced or flipped, so they get offsets of their own."""
    data = validation.without_class_weights()
    sites = Sites(data if data.groups is not None else replace(data, groups=0 * data.y))
    return balance_of([each.among(sites) for each in shortcuts], sites)


def _reason(doubts: set[Doubt]) -> Reason:
    if Doubt.UNSTEADY_REST in doubts:
        return Reason.NOTHING_STABLE
    return Reason.ROWS_DIFFER if doubts else Reason.NO_DIFFERENCE


def _erm_plan(outcome: Outcome) -> TrainingPlan:
    """The groups do not choose the epoch either: this is ERM fitted without them."""
    return TrainingPlan(rule=None, outcome=replace(outcome, action=Action.TRAINS_AS_ERM))


def _attributes(data: Data, shortcuts: list[Link]) -> dict[str, Any]:
    return {
        "shortcut_errors_": errors_of(shortcuts, data.y, len(data)),
        "shortcut_accuracy_": accuracies_of(shortcuts, data),
        "group_names_": [],
    }


class BLOODClassifier(EnvironmentClassifier):
    """Find shortcuts that nobody named, from the environments of the training rows.

    BLOOD tests columns, common words, measurements of images and easy patterns. One is a shortcut
    if its link with the label differs between environments even among similar rows, while the rest
    of the signal does not. BLOOD cancels such shortcuts, and any link between environment and
    label. `report_` names what it cancelled, and what it saw and left.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`.
    estimator : classifier, default=None
        A scikit-learn classifier to train in place of `module`, as in :class:`NURDClassifier`. It
        gets weights that cancel what BLOOD found, and no weight moves to the worst group.
    biased_transform : transformer, default=None
        Keeps what you suspect, and destroys the real signal. "peeling" searches what it keeps as
        well as the whole rows. The shallow models of "published" see nothing else.
    n_environments : int, default=None
        Deal the rows at random into this many environments, in place of `groups`.
    algorithm : {"peeling", "published"}, default="peeling"
        "peeling" finds the shortcuts one at a time, before the main model trains. "published"
        derives shallow models from the network at every step, and tests none of them.
        docs/papers.md compares the two.
    inner_steps : int or "auto", default="auto"
        The steps that make one of the published algorithm's shallow models. "auto" is 3.
    inner_lr : float or "auto", default="auto"
        Their learning rate, with plain SGD. "auto" is 0.1.
    group_lr : float, default=0.01
        How fast weight moves to the worst group. For "peeling", it is divided by one less than the
        number of classes. With 0, the groups keep their shares. A linear model, such as a frozen
        backbone's head, is solved exactly and has no groups, unless you change this.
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
        What BLOOD cancelled, what it saw and left, and why. A notebook shows it in sections.
    estimator_ : classifier
        The fitted copy of `estimator`, if there is one.
    environments_ : list
        The distinct values of `groups`, sorted.
    shortcut_accuracy_ : ndarray of shape (n_shortcuts, n_environments)
        How often each shortcut that was cancelled gives the right label, in each environment.
    shortcut_errors_ : ndarray of shape (n, n_shortcuts)
        True where such a shortcut points to another class than that of a row of `X`.
    group_names_ : list of tuple
        The groups, in the order of "group_sizes", "group_losses", "group_accuracies" and
        "group_weights" in each row of `history_`. For "peeling", a name has "right" or "wrong"
        for each shortcut, then an environment and, if the classes count equally, a class. For
        "published", it is an environment and "right" or "wrong". The list is empty if BLOOD
        trains as ERM, or trains an exact linear model or `estimator`.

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

    report_ = report.ShownInNotebooks()

    def _train(self, problem: Problem, plan: TrainingPlan) -> None:
        self.report_ = f"{type(self).__name__} {report.summary(plan.outcome, self.algorithm)}"
        if problem.trainer.verbose:
            print(f"[search for shortcuts] {self.report_}", flush=True)
        super()._train(problem, plan)

    def _warn_of_idle_params(self) -> None:
        super()._warn_of_idle_params()
        if self.max_shortcuts == 0:
            self._ignore(
                ["biased_transform", "inner_steps", "inner_lr", "group_lr"],
                "max_shortcuts=0 looks for no shortcut",
            )
        elif self.algorithm == "peeling":
            self._ignore(["inner_steps", "inner_lr"], "only algorithm='published' takes such steps")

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
