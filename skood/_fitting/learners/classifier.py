"""A scikit-learn classifier as the main model, for the plans that come down to row weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import nn

from skood._fitting import prevalence
from skood._fitting.backbone import FeatureRows, features_for_prediction
from skood._fitting.learners.base import Fitted, rare_class_warnings
from skood._fitting.method import TrainingPlan
from skood._fitting.preprocessing import Preprocessor
from skood._fitting.problem import Problem
from skood._fitting.sklearn_models import (
    clone_for,
    decisions_of_all_classes,
    fit_weighted,
    for_classifier,
    for_main_classifier,
    proba_of_all_classes,
)
from skood._fitting.splits import make_folds
from skood._fitting.weights import effective_sample_size
from skood._inputs.data import Data, sklearn_takes
from skood._inputs.rows import Rows
from skood._inputs.text.rows import TextRows
from skood._training.objective import Objective
from skood._utils.device import CPU
from skood._utils.messages import warn_caller
from skood._utils.seeding import Seed

_ROWS_TO_CHECK = 2000
_N_FOLDS = 3
# A classifier's own decisions stand, unless they lean towards a class by this much in log-odds.
_MAX_LEANING = 0.5
# A classifier that is further off on its own rows is too unstable for copies to speak for it.
_MAX_MISS_OF_COPIES = 0.5


@dataclass
class FittedClassifier:
    """With a frozen `backbone`, the classifier gets its features, which `memory` may have.

    `offset` is added to its log-probabilities. Its labels are its own, unless there is a
    `decision_offset` to add to them instead.
    """

    estimator: Any
    classes: np.ndarray
    preprocessor: Preprocessor
    offset: np.ndarray
    decision_offset: np.ndarray | None = None
    backbone: nn.Module | None = None
    device: torch.device = CPU
    memory: Any = None

    def predict(self, rows: Rows, positions: np.ndarray | None = None) -> np.ndarray:
        if self.decision_offset is not None:
            shifted = self.logits(rows, positions) + self.decision_offset
            return self.classes[shifted.argmax(axis=1)]
        predicted = self.estimator.predict(self._input(rows, positions))
        return predicted if sklearn_takes(self.classes) else self.classes[predicted]

    def predict_proba(self, rows: Rows) -> np.ndarray:
        if not self.offset.any():
            return proba_of_all_classes(self.estimator, self._input(rows), self.classes)
        return softmax(self.logits(rows) + self.offset, axis=1)

    @np.errstate(divide="ignore")
    def predict_log_proba(self, rows: Rows) -> np.ndarray:
        return np.log(self.predict_proba(rows))

    @np.errstate(divide="ignore")
    def logits(self, rows: Rows, positions: np.ndarray | None = None) -> np.ndarray:
        X = self._input(rows, positions)
        if not hasattr(self.estimator, "predict_proba"):
            return decisions_of_all_classes(self.estimator, X, self.classes)
        return np.log(proba_of_all_classes(self.estimator, X, self.classes))

    def _input(self, rows: Rows, positions: np.ndarray | None = None) -> Any:
        if self.backbone is not None and not isinstance(rows, FeatureRows):
            rows = features_for_prediction(self.backbone, rows, self.device, self.memory)
        positions = np.arange(len(rows)) if positions is None else positions
        return for_classifier(self.estimator, for_main_classifier(rows), positions)


@dataclass(frozen=True, kw_only=True)
class ClassifierLearner:
    """Fits a copy of the problem's `estimator`. `warn` gets each doubt about the result.

    `uses_groups` says that the method has a use for groups, which the classifier has not.
    """

    uses_groups: bool = False
    warn: Callable[[str], None] = warn_caller

    def prepare(self, problem: Problem) -> None:
        has_idle_groups = problem.data.groups is not None and not self.uses_groups
        if problem.validation is not None or has_idle_groups:
            raise ValueError(
                f"{'groups' if problem.validation is None else 'X_val'} serves to choose a "
                "network's epoch, and estimator has none. Leave it out."
            )
        if self.uses_groups and isinstance(problem.data.rows, TextRows):
            raise ValueError(
                "The search for shortcuts needs numbers, but X holds text. Set "
                "freeze_backbone=True, or put the vectorizer before this estimator in a Pipeline."
            )

    def fit(self, problem: Problem, plan: TrainingPlan) -> Fitted:
        if type(plan.objective) is not Objective or plan.extras:
            raise ValueError("This method changes the loss or the batches, so it needs a network.")
        data = replace(problem.data, rows=for_main_classifier(problem.data.rows))
        weight = data.weight * plan.factors
        sample_weight = weight / weight[data.active].mean()
        fit = partial(_fitted_copy, problem, replace(data, weight=sample_weight))
        model = fit(data.active)
        if problem.class_weight == "auto" and hasattr(model.estimator, "predict_proba"):
            _fit_offsets(model, fit, data, sample_weight, problem.seed.child("prevalence"))
        self._check_predictions(model, data, problem.seed.child("check"))
        attributes = {
            "estimator_": model.estimator,
            "logit_offset_": model.offset,
            "_decision_offset": model.decision_offset,
            "sample_weight_": sample_weight,
            "effective_sample_size_": effective_sample_size(weight),
            "_input_format": problem.preprocessor.input_format,
        }
        if backbone := problem.backbone:
            model.backbone = attributes["_backbone"] = backbone.network
            model.device = backbone.device
        return Fitted(model, attributes)

    def _check_predictions(self, model: FittedClassifier, data: Data, seed: Seed) -> None:
        """A classifier has no validation rows, so some of its training rows stand in for them."""
        rows = np.sort(seed.numpy().permutation(data.active)[:_ROWS_TO_CHECK])
        labels = np.ravel(model.predict(data.rows, rows))
        counts = [np.count_nonzero(labels == label) for label in data.classes]
        for message in rare_class_warnings(counts, data.y[rows], data, "training"):
            self.warn(message)


def _fitted_copy(problem: Problem, data: Data, positions: np.ndarray) -> FittedClassifier:
    estimator = clone_for(problem.estimator, data.rows, problem.seed.child("main"))
    X = for_classifier(estimator, data.rows, positions)
    fit_weighted(estimator, X, data.labels(positions), data.weight[positions])
    return FittedClassifier(estimator, data.classes, problem.preprocessor, np.zeros(data.n_classes))


def _fit_offsets(
    model: FittedClassifier, fit: Callable, data: Data, sample_weight: np.ndarray, seed: Seed
) -> None:
    """Trees know their training rows by heart, so copies predict rows that they have not seen."""
    rows = prevalence.sample_by_class(data.active, data, seed.numpy())
    own = prevalence.Scored(model.logits(data.rows, rows), data.y[rows], data.weight[rows])
    if not prevalence.has_uneven_classes(data):
        model.offset = prevalence.risk_offsets(own, data)
        return
    folds = make_folds(data, _N_FOLDS, seed.numpy())
    folds = folds[: math.ceil(len(folds) * prevalence.ENOUGH_ROWS / len(data.active))]
    held = np.concatenate([each for _, each in folds])
    try:
        found = np.concatenate([fit(rest).logits(data.rows, each) for rest, each in folds])
    except ValueError:  # A fold may lack a class, or a category that an encoder insists on.
        found = model.logits(data.rows, held)
    model.offset = prevalence.risk_offsets(
        prevalence.Scored(found, data.y[held], data.weight[held]), data
    )
    if prevalence.largest_miss(own, model.offset, data) > _MAX_MISS_OF_COPIES:
        model.offset = prevalence.risk_offsets(own, data)
        return

    # For the same reason, weights hardly move a forest's decisions, so they are moved here.
    as_trained = prevalence.Scored(found, data.y[held], sample_weight[held])
    shift = prevalence.matching_offsets(as_trained, start=np.zeros(data.n_classes))
    if np.ptp(shift) > _MAX_LEANING:
        model.decision_offset = shift
