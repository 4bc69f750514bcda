"""BLOOD's estimator: its parameters, and which of them go together."""

from numbers import Integral, Real
from os import PathLike
from typing import Any

import numpy as np
import torch

from skood._estimators.constraints import AUTO, ESTIMATOR, EXECUTION_PARAMS, TRANSFORM
from skood._estimators.families import EnvironmentClassifier
from skood._fitting.method import TrainingPlan
from skood._fitting.problem import Problem
from skood._methods.blood.method import BLOOD, describe
from skood._utils.sklearn_private import Interval, StrOptions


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

    biased_transform: Any
    algorithm: str
    max_shortcuts: int
    losses_at: str
    second_order: bool

    _method = BLOOD
    _parameter_constraints = EnvironmentClassifier._parameter_constraints | {
        "estimator": ESTIMATOR,
        "biased_transform": TRANSFORM,
        "algorithm": [StrOptions({"peeling", "published"})],
        "inner_steps": [AUTO, Interval(Integral, 1, None, closed="left")],
        "inner_lr": [AUTO, Interval(Real, 0, None, closed="neither")],
        "group_lr": [Interval(Real, 0, None, closed="left")],
        "max_shortcuts": [Interval(Integral, 0, 8, closed="both")],
        "losses_at": [StrOptions({"shallow", "main"})],
        "second_order": ["boolean"],
    }

    def _train(self, problem: Problem, plan: TrainingPlan) -> None:
        found = describe(plan.outcome, problem.data, self.algorithm)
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
