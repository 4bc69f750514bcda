"""BLOOD: shallow models regroup the environments, and the worst group's loss is minimised."""

from itertools import product
from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import torch
from sklearn.utils._param_validation import Interval, StrOptions

from skood._estimators import diagnostics
from skood._estimators.biased import TRANSFORM
from skood._estimators.environments import ENVIRONMENTS_PER_STEP, EnvironmentClassifier
from skood._estimators.settings import AUTO, CLASS_WEIGHT_OR_AUTO, EXECUTION_PARAMS
from skood._inputs.data import Data
from skood._methods import blood_report as report
from skood._methods.blood_published import BiLevelLoss
from skood._training.batches import EvenSampling
from skood._training.group_weights import WorstGroupLoss
from skood._training.objective import Balance, Plan
from skood._training.peeling import Finding, Peeling
from skood._training.regrouping import (
    accuracy_by_environment,
    balancing_factors,
    patterns,
    shortcut_evidence,
)
from skood._training.seeding import Seed
from skood._training.selection import MEAN_AND_WORST_LOSS, WORST_TRAINING_GROUP
from skood._training.shallow import ShallowModels
from skood._training.stability import label_follows_environment
from skood._training.trainer import Trainer
from skood._training.views import View

# A tiny or mislabelled group would otherwise draw all the weight.
_MAX_GROWTH = 10


class BLOODClassifier(EnvironmentClassifier):
    """Find shortcuts that nobody named, from the environments of the training rows.

    Shallow models, each trained for a few steps, pick up the easiest features. One of them has
    found a shortcut if its accuracy differs between environments even on like rows, while the rest
    of the signal does not. BLOOD cancels such shortcuts, and any link between environment and
    label, and minimises the loss of the worst group. `report_` says what it found.

    Parameters
    ----------
    module : torch module, its class, or a Hugging Face model, default=None
        The main network, as in :class:`ERMClassifier`.
    biased_transform : transformer, default=None
        What the shallow models see. None is the whole rows.
    n_environments : int, default=None
        Deal the rows at random into this many environments, in place of `groups`.
    algorithm : {"peeling", "published"}, default="peeling"
        "peeling" finds the shortcuts first, with new shallow models that it tests and keeps.
        "published" derives shallow models from the network at every step, untested.
        docs/departures.md compares the two.
    inner_steps : int or "auto", default="auto"
        A shallow model's steps. "auto" is 3 as published. When peeling it is a limit of 16 for
        each class, and 256 in all.
    inner_lr : float or "auto", default="auto"
        Their rate. "auto" is AdamW's 0.01 when peeling, and plain SGD's 0.1 as published.
    group_lr : float, default=0.01
        How fast weight moves to the worst group. When peeling, it is divided by one less than the
        number of classes. With 0, the groups keep their shares.
    max_shortcuts : int, default=4
        The most shallow models that peeling keeps, up to 8. 0 is ERM fitted without groups.
    losses_at : {"shallow", "main"}, default="shallow"
        The model at which the published algorithm takes the groups' losses.
    second_order : bool, default=False
        Whether it differentiates through the inner steps' gradients.
    class_weight : "auto", "balanced", dict or None, default="auto"
        "auto" counts the classes equally, as "balanced" does, but a class of under 5 rows counts
        for less. None keeps the classes' priors, and so does "auto" if `max_shortcuts` is 0.
    max_epochs, lr, batch_size, optimizer, average_weights, callbacks, \
validation_fraction, freeze_backbone, augment, image_size, channel_axis, device, mixed_precision, \
gradient_accumulation, compile, distributed, checkpoint_dir, random_state, verbose, \
**skorch_params
        As in :class:`ERMClassifier`, whose fitted attributes this class has too.

    Attributes
    ----------
    report_ : str
        What BLOOD found and cancelled, or why it held back.
    environments_ : list
        The distinct values of `groups`, sorted.
    shortcut_accuracy_ : ndarray of shape (n_shortcuts, n_environments)
        The accuracy in each environment of each shallow model that peeling kept.
    shortcut_errors_ : ndarray of shape (n, n_shortcuts)
        True where such a model is wrong about a row of `X`.
    group_names_ : list of tuple
        The groups, in the order of "group_sizes", "group_losses", "group_accuracies" and
        "group_weights" in each row of `history_`. When peeling, a name has "right" or "wrong"
        for each shortcut, then an environment and, if the classes count equally, a class. As
        published, it is an environment and "right" or "wrong". A fit that ends as ERM has none.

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
    >>> model = BLOODClassifier(random_state=0).fit(train.X, train.y, groups=train.environment)
    >>> model.shortcut_accuracy_.round(1)
    array([[0.9, 0.8]])
    >>> model.score(flipped.X, flipped.y) > 0.8
    True
    """

    biased_transform: Any
    algorithm: str
    inner_steps: int | str
    inner_lr: float | str
    group_lr: float
    max_shortcuts: int
    losses_at: str
    second_order: bool

    _parameter_constraints = EnvironmentClassifier._parameter_constraints | {
        "biased_transform": TRANSFORM,
        "algorithm": [StrOptions({"peeling", "published"})],
        "inner_steps": [AUTO, Interval(Integral, 1, None, closed="left")],
        "inner_lr": [AUTO, Interval(Real, 0, None, closed="neither")],
        "group_lr": [Interval(Real, 0, None, closed="left")],
        "max_shortcuts": [Interval(Integral, 0, 8, closed="both")],
        "losses_at": [StrOptions({"shallow", "main"})],
        "second_order": ["boolean"],
        "class_weight": CLASS_WEIGHT_OR_AUTO,
    }

    def _is_switched_off(self) -> bool:
        return self.max_shortcuts == 0

    def _plan(self, data: Data, validation: Data | None, trainer: Trainer, seed: Seed) -> Plan:
        self._record(np.zeros((len(data), 0), dtype=bool), data)
        if self.algorithm == "published":
            self._report("ran the published algorithm, which tests for no shortcut.", trainer)
            return self._published_plan(data, trainer, seed)
        if self.max_shortcuts == 0:
            self._report("trains as ERM, because max_shortcuts=0.", trainer)
            return Plan(rule=None)

        # Class weights say what to train for. They are no evidence, and would distort the tests.
        counted = data.without_class_weights()
        steps = self.inner_steps
        steps = min(16 * data.n_classes, 256) if isinstance(steps, str) else steps
        lr = 0.01 if isinstance(self.inner_lr, str) else self.inner_lr
        shallow = ShallowModels(self.biased_transform, steps, lr, counted, trainer, seed)
        shortcuts, finding = Peeling(shallow).run(self.max_shortcuts, trainer, seed.child("pilot"))
        guesses = shallow.predict(shortcuts, counted)
        errors = guesses != data.y[:, None]
        self._record(errors, counted)

        has_label_shift = label_follows_environment(counted)
        if shortcuts:
            self._report(report.found(self.shortcut_accuracy_, errors, data), trainer)
            fewest = int(errors[data.active].sum(axis=0).min())
            self._warn(*diagnostics.of_contradictions(fewest, data))
        else:
            # Training for an environment with noisier labels would only fit its noise.
            evens_out = has_label_shift or finding is Finding.ROWS_DIFFER
            self._report(reason := report.held_back(finding, evens_out), trainer)
            self._warn(reason)
            if not evens_out:
                return Plan(rule=None)

        plan = self._worst_group_plan(errors, data)
        plan.extras["evidence"] = shortcut_evidence(guesses, counted)
        plan.balance = Balance(balancing_factors(guesses, counted), strata=patterns(errors))
        if validation is not None:
            if validation.groups is None and has_label_shift:
                self._warn(
                    "needs groups_val to keep the sites' shortcut out of the choice of epoch."
                )
            plan.balance.validation_factors = balancing_factors(
                shallow.predict(shortcuts, validation), validation.without_class_weights()
            )
        return plan

    def _worst_group_plan(self, errors: np.ndarray, data: Data) -> Plan:
        """Group the rows by which shortcuts are wrong, by environment and by class."""
        # Weight that moved between classes would undo the priors, or the user's class weights.
        by_class = self._counts_classes_equally()
        columns = np.c_[errors[:, ::-1], data.environments, data.y * by_class]
        _, firsts, group = np.unique(columns, axis=0, return_index=True, return_inverse=True)
        classes = data.classes.tolist()
        self.group_names_: list[tuple] = [
            (
                *("wrong" if is_wrong else "right" for is_wrong in errors[row]),
                self.environments_[data.environments[row]],
                *([classes[data.y[row]]] if by_class else []),
            )
            for row in firsts
        ]
        share = np.bincount(group, data.weight) / data.weight.sum()
        # The more classes, the more of the groups' losses is down to how hard each class is.
        group_lr = self.group_lr / (data.n_classes - 1)
        return Plan(
            WorstGroupLoss(share, group_lr, max_growth=_MAX_GROWTH),
            extras={"group": group},
            # Cancelling a shortcut leaves a few heavy rows, too few to rank validation groups by.
            rule=MEAN_AND_WORST_LOSS if by_class and not errors.size else None,
        )

    def _published_plan(self, data: Data, trainer: Trainer, seed: Seed) -> Plan:
        self.group_names_ = list(product(self.environments_, ("right", "wrong")))
        extras: dict = {"environment": data.environments}
        if self.biased_transform is not None:
            view = View(self.biased_transform, data, data.active, trainer, seed)
            if not data.rows.is_like(view.rows):
                raise ValueError(
                    "With algorithm='published' the shallow models are copies of the network, so "
                    "biased_transform must keep the rows' shape."
                )
            extras["X_biased"] = view.rows
        objective = BiLevelLoss(
            len(self.environments_),
            min(len(np.unique(data.environments[data.active])), ENVIRONMENTS_PER_STEP),
            steps=3 if isinstance(self.inner_steps, str) else self.inner_steps,
            lr=0.1 if isinstance(self.inner_lr, str) else self.inner_lr,
            group_lr=self.group_lr,
            at_shallow=self.losses_at == "shallow",
            second_order=self.second_order,
        )
        sampling = EvenSampling(data.environments, ENVIRONMENTS_PER_STEP)
        return Plan(objective, extras=extras, rule=WORST_TRAINING_GROUP, sampling=sampling)

    def _report(self, sentence: str, trainer: Trainer) -> None:
        self.report_ = f"{type(self).__name__} {sentence}"
        if trainer.verbose:
            print(f"[search for shortcuts] {self.report_}", flush=True)

    def _record(self, errors: np.ndarray, data: Data) -> None:
        self.shortcut_errors_ = errors
        self.shortcut_accuracy_ = accuracy_by_environment(errors, data)
        self.group_names_ = []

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
        checkpoint_dir: str | PathLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        **skorch_params: Any,
    ) -> None:
        self._store(locals())
