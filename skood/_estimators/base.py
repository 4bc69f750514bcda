"""The `fit` that the estimators of every method share."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted
from skorch.history import History
from torch import nn

from skood._estimators.constraints import (
    EXECUTION_PARAMS,
    SHARED_CONSTRAINTS,
    check_main_classifier,
)
from skood._estimators.export.wrappers import export
from skood._estimators.params import without_self
from skood._estimators.plan import Plan
from skood._estimators.shell import Shell, record_feature_names
from skood._estimators.storage import without_rare_group_names
from skood._fitting.learners.base import Fitted, MainModel
from skood._fitting.learners.classifier import ClassifierLearner, FittedClassifier
from skood._fitting.learners.exact import ExactLearner, is_solvable
from skood._fitting.learners.network import FittedNetwork, NetworkLearner
from skood._fitting.method import Method, TrainingPlan, outcome_warnings
from skood._fitting.preprocessing import Preprocessor, preprocessor_of
from skood._fitting.problem import Problem
from skood._fitting.settings import Settings
from skood._inputs.formats import InputFormat
from skood._training.callbacks import copy_callbacks
from skood._training.net import Net
from skood._utils.device import CPU
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import check_constraints
from skood.modules._pretrained import device_for

# A fit may be resumed with other values of these.
_INCIDENTAL = ("checkpoint_dir", "memory", "verbose")
_FOR_NETWORKS = (
    "max_epochs",
    "lr",
    "batch_size",
    "optimizer",
    "average_weights",
    "callbacks",
    "validation_fraction",
    "augment",
    "biased_max_epochs",
    "joint",
    "algorithm",
    "group_lr",
    "checkpoint_dir",
    *EXECUTION_PARAMS,
)


class BaseClassifier(Shell):
    """Checks its parameters, runs the stages in `_run_stages`, and keeps what they found.

    A subclass names its `_method`, and spells out all its parameters in a constructor, since
    scikit-learn reads them off the signature. Its `_parameter_constraints` list only those that no
    other estimator has.
    """

    _method: ClassVar[type[Method]]
    _parameter_constraints: ClassVar[dict[str, list]] = {}

    __metadata_request__fit = {
        "groups": False,
        "split_groups": True,
        "X_val": True,
        "y_val": True,
        "groups_val": True,
        "sample_weight_val": True,
    }

    net_: Net
    estimator_: Any
    best_epoch_: int
    validation_mask_: np.ndarray
    logit_offset_: np.ndarray
    _decision_offset: np.ndarray | None = None
    _input_format: InputFormat

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Add the constraints of the shared parameters that the constructor takes."""
        super().__init_subclass__(**kwargs)
        shared = {k: SHARED_CONSTRAINTS[k] for k in cls._defaults().keys() & SHARED_CONSTRAINTS}
        cls._parameter_constraints = shared | cls._parameter_constraints

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        split_groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        groups_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train a new network. If that fails, the estimator is left as it was.

        Parameters
        ----------
        X : table of shape (n, n_features), images, or texts
            Images are (n, c, h, w), (n, h, w, c) or (n, h, w), paths, PIL images or a torch
            Dataset. Texts are strings, or pairs of them with the premise first.
        y : array-like of shape (n,)
            The labels. None takes them from a Dataset of (image, label) items.
        groups : array-like of shape (n,) or (n, n_columns), default=None
            Each row's environment, such as its hospital. BLOOD, GroupDRO, IRM and PI train on
            it. The other estimators use it only to choose the epoch or penalty, by the worst group.
        sample_weight : array-like of shape (n,), default=None
            The rows' weights. A row of weight 0 is left out.
        split_groups : array-like of shape (n,), default=None
            The unit that no internal split may divide, such as the patient. Copies of a row are
            kept together too.
        X_val, y_val, groups_val, sample_weight_val : default=None
            Rows on which to choose the epoch or penalty, in place of rows held out of `X`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(**without_self(locals()))

    def plan(self, X: Any, y: Any, **arguments: Any) -> Plan:
        """Work out the method's loss for a training loop of your own, and train no main model.

        Any biased or trial models are fitted as in `fit`, with the same warnings if the method
        holds back. They may be copies of `module`, so a Hugging Face model is loaded, which for
        text is the default encoder unless you name another. The estimator is left as it was.

        Parameters
        ----------
        X, y, **arguments
            As in `fit`. All of `X` is planned for, so leave out the rows that you validate on.

        Returns
        -------
        plan : Plan
            Weights, offsets and groups for the rows of `X`, and the loss that uses them.
        """
        signature(self.fit).bind(X, y, **arguments)
        self._check_params()
        for name in self._changed(["joint", "algorithm"]):
            raise ValueError(
                f"With {name}={getattr(self, name)!r}, {type(self).__name__} trains a second "
                f"network at every step, which a Plan cannot do. Leave {name} at its default, or "
                "use fit."
            )
        twin = self._unfitted_twin()
        twin.checkpoint_dir = None  # It may hold a stopped fit, which must still resume.
        with twin._problem(X, y, arguments) as problem:
            return Plan._of(twin._plan_for(problem), problem.data)

    def export(self, *, decisions: bool = False) -> nn.Module:
        """Return `predict_proba` as a torch module that needs nothing of skood.

        Parameters
        ----------
        decisions : bool, default=False
            Have the module return the pair `(probabilities, decisions)`. A decision is the position
            in `classes` of the label that `predict` gives, which need not be the most probable.

        Returns
        -------
        module : torch.nn.Module
            A copy on the CPU, in eval mode, with the preprocessing included. It takes a tensor
            laid out as the training rows were or, for text, the tensors from its `tokenizer`
            attribute. Its `classes` attribute lists the labels of the output's columns.
        """
        return export(self, decisions=decisions)

    @property
    def module_(self) -> nn.Module:
        """The trained network."""
        return self._fitted_net().module_

    @property
    def history_(self) -> History:
        """The main model's skorch history."""
        return self._fitted_net().history

    def _run_stages(self, X: Any, y: Any, arguments: dict[str, Any]) -> None:
        with self._problem(X, y, arguments) as problem:
            self._learner().prepare(problem)
            self._warn_of_idle_params()
            self._train(problem, self._plan_for(problem))

    @contextmanager
    def _problem(self, X: Any, y: Any, arguments: dict[str, Any]) -> Iterator[Problem]:
        """Read the problem. The later stages run within, where they are seeded and resumable."""
        settings, method = self._settings(), self._from_params(self._method)
        seed = Seed.of(copy.deepcopy(self.random_state))
        with settings.fitting(seed):
            problem = Problem.read(X, y, settings, seed, **arguments)
            record_feature_names(self, X, arguments.get("X_val"), problem)
            problem = without_rare_group_names(problem)
            is_off = self.class_weight == "auto" and method.is_switched_off
            problem = problem.with_class_weight(None if is_off else self.class_weight)
            params = {k: v for k, v in self.get_params(deep=False).items() if k not in _INCIDENTAL}
            with problem.resumable(self.checkpoint_dir, params | {"class": type(self)}) as problem:
                yield self._prepared(problem)

    def _prepared(self, problem: Problem) -> Problem:
        return problem.on_features(self.memory) if self.freeze_backbone else problem

    def _plan_for(self, problem: Problem) -> TrainingPlan:
        plan = self._from_params(self._method).plan(problem)
        ignored = self._changed(plan.outcome.unused)
        self._warn(*outcome_warnings(plan.outcome, problem.data, ignored))
        return plan

    def _train(self, problem: Problem, plan: TrainingPlan) -> None:
        is_exact = is_solvable(problem, plan) and not self._has_settings_of_epochs
        learner = ExactLearner(warn=self._warn) if is_exact else self._learner()
        self._keep(problem, plan, learner.fit(problem, plan))

    def _keep(self, problem: Problem, plan: TrainingPlan, fitted: Fitted) -> None:
        self.__dict__.update(
            plan.outcome.attributes | fitted.attributes, classes_=problem.data.classes
        )
        self._note_suspects(problem)
        self._warn_after_fit(problem)

    @property
    def _has_settings_of_epochs(self) -> bool:
        of_callbacks = [name for name in self._skorch_params if name.startswith("callbacks")]
        return bool(
            self._changed(["max_epochs", "validation_fraction", "callbacks", *of_callbacks])
        )

    def _settings(self) -> Settings:
        return self._from_params(Settings, skorch_params=self._skorch_params)

    def _learner(self) -> ClassifierLearner | NetworkLearner:
        if self._main_classifier is not None:
            return ClassifierLearner(uses_groups=self._method.needs_environments, warn=self._warn)
        return self._from_params(NetworkLearner, skorch_params=self._skorch_params, warn=self._warn)

    def _check_params(self) -> None:
        self._check_skorch_params()
        check_constraints(self)
        if any(isinstance(callback, str) for callback in self.callbacks or ()):
            raise ValueError("callbacks must be a list of callbacks or of (name, callback) pairs.")
        if self.freeze_backbone:
            self._refuse(
                EXECUTION_PARAMS, "is of no use to the one layer that freeze_backbone=True trains"
            )
        if self.mixed_precision == "fp16" and self.optimizer is torch.optim.LBFGS:
            raise ValueError("LBFGS cannot work with the scaled losses of 'fp16'. Use 'bf16'.")
        if self.batch_size == -1:
            self._refuse(["gradient_accumulation"], "has one batch to work on with batch_size=-1")
        if (estimator := self._main_classifier) is None:
            return
        check_main_classifier(estimator)
        names = ["module", *_FOR_NETWORKS, *self._skorch_params]
        if self.freeze_backbone:  # The module then gives the classifier its features.
            names = [name for name in names if name.partition("__")[0] != "module"]
        self._refuse(names, "is for a network, which estimator replaces")

    def _warn_of_idle_params(self) -> None:
        """Name what other parameters leave without effect, once it is sure that the fit can run."""
        if "optimizer__lr" in self._skorch_params:
            self._ignore(["lr"], "optimizer__lr takes its place")
        if not self.freeze_backbone and (reason := self._why_nothing_else_is_cached()):
            self._ignore(["memory"], reason)

    def _why_nothing_else_is_cached(self) -> str | None:
        return "it caches only the features of freeze_backbone=True"

    def _warn_after_fit(self, problem: Problem) -> None:
        held_out_none = hasattr(self, "net_") and not self.validation_mask_.any()
        if self.validation_fraction is not None and held_out_none:
            why = (
                "X_val takes its place" if problem.validation else "too few rows could be held out"
            )
            self._ignore(["validation_fraction"], why)

    def _main_model(self) -> MainModel:
        check_is_fitted(self)
        if hasattr(self, "estimator_"):
            backbone = getattr(self, "_backbone", None)
            return FittedClassifier(
                self.estimator_,
                self.classes_,
                preprocessor_of(self._input_format, backbone),
                self.logit_offset_,
                self._decision_offset,
                backbone,
                device=CPU if backbone is None else device_for(backbone, self.device),
                memory=self.memory,
            )
        net = self.net_
        net.device = device_for(net.module_, self.device)
        # Moving a large network to where it is would take a millisecond.
        if any(each.device != net.device for each in net.module_.parameters()):
            net.module_.to(net.device)
        assert isinstance(net.preprocessor, Preprocessor)
        return FittedNetwork(
            net,
            self.classes_,
            net.preprocessor,
            batch_size=None if self.batch_size in ("auto", -1) else int(self.batch_size),
            memory=self.memory if self.freeze_backbone else None,
            decision_offset=self._decision_offset,
        )

    def _with_network(self) -> Self:
        check_is_fitted(self)
        if not hasattr(self, "net_"):
            raise ValueError(
                "There is no network to export, as estimator replaced it. Use the fitted "
                "classifier in estimator_, or fit with estimator=None."
            )
        return self

    def _fitted_net(self) -> Net:
        check_is_fitted(self)
        if not hasattr(self, "net_"):
            raise AttributeError("There is no network, as estimator replaced it. See estimator_.")
        return self.net_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_") or hasattr(self, "estimator_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = self.module is None
        if not self.freeze_backbone and hasattr(self._main_classifier, "__sklearn_tags__"):
            inner = get_tags(self._main_classifier).input_tags
            tags.input_tags.allow_nan, tags.input_tags.sparse = inner.allow_nan, inner.sparse
        return tags

    def __sklearn_clone__(self) -> Self:
        """Clone as scikit-learn does, but let the callbacks keep the objects that they hold."""
        callbacks = {
            k: v for k, v in self.get_params(deep=False).items() if k.startswith("callbacks")
        }
        twin = self._unfitted_twin()
        twin.callbacks = None
        twin._skorch_params = {k: v for k, v in self._skorch_params.items() if k not in callbacks}
        cloned = super(BaseClassifier, twin).__sklearn_clone__()
        return cloned.set_params(**{name: copy_callbacks(v) for name, v in callbacks.items()})
