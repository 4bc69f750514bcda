"""A scikit-learn classifier as the main model, for the plans that come down to row weights."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from skood._fitting.features import FeatureRows, features_for_prediction
from skood._fitting.learners.base import Fitted
from skood._fitting.learners.checks import rare_class_warnings
from skood._fitting.plan import Plan
from skood._fitting.preprocessing import Preprocessor
from skood._fitting.problem import Problem
from skood._fitting.sklearn_models import (
    clone_for,
    fit_weighted,
    for_all_classes,
    for_classifier,
    for_main_classifier,
)
from skood._fitting.weights import effective_sample_size
from skood._inputs.data import Data, labels_for_sklearn, sklearn_takes
from skood._inputs.rows import Rows
from skood._inputs.text.rows import TextRows
from skood._training.objective import Objective
from skood._utils.device import CPU
from skood._utils.seeding import Seed
from skood._utils.warnings import warn_caller

_ROWS_TO_CHECK = 2000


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

    def fit(self, problem: Problem, plan: Plan) -> Fitted:
        if type(plan.objective) is not Objective or plan.sampling:
            raise ValueError("This method changes the loss or the batches, so it needs a network.")
        data = replace(problem.data, rows=for_main_classifier(problem.data.rows))
        weight = data.weight * plan.factors
        sample_weight = weight / weight[data.active].mean()
        estimator = clone_for(problem.estimator, data.rows, problem.seed.child("main"))
        X = for_classifier(estimator, data.rows, data.active)
        fit_weighted(estimator, X, data.labels(data.active), sample_weight[data.active])
        self._check_predictions(estimator, data, problem.seed.child("check"))
        attributes = {
            "estimator_": estimator,
            "sample_weight_": sample_weight,
            "effective_sample_size_": effective_sample_size(weight),
            "_input_format": problem.preprocessor.input_format,
        }
        model = FittedClassifier(estimator, data.classes, problem.preprocessor)
        if backbone := problem.backbone:
            model.backbone = attributes["_backbone"] = backbone.network
            model.device = backbone.device
        return Fitted(model, attributes)

    def _check_predictions(self, estimator: Any, data: Data, seed: Seed) -> None:
        """A classifier has no validation rows, so some of its training rows stand in for them."""
        rows = np.sort(seed.numpy().permutation(data.active)[:_ROWS_TO_CHECK])
        labels = np.ravel(estimator.predict(for_classifier(estimator, data.rows, rows)))
        counts = [np.count_nonzero(labels == label) for label in labels_for_sklearn(data.classes)]
        for message in rare_class_warnings(counts, data.y[rows], data, "training"):
            self.warn(message)


@dataclass
class FittedClassifier:
    """With a frozen `backbone`, the classifier gets its features, which `memory` may have."""

    estimator: Any
    classes: np.ndarray
    preprocessor: Preprocessor
    backbone: nn.Module | None = None
    device: torch.device = CPU
    memory: Any = None

    def predict(self, rows: Rows) -> np.ndarray:
        predicted = self.estimator.predict(self._input(rows))
        return predicted if sklearn_takes(self.classes) else self.classes[predicted]

    def predict_proba(self, rows: Rows) -> np.ndarray:
        # A class whose rows all have weight 0 is unknown to the classifier.
        known = self.estimator.predict_proba(self._input(rows))
        return for_all_classes(known, self.estimator, self.classes)

    def predict_log_proba(self, rows: Rows) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(rows))

    def _input(self, rows: Rows) -> Any:
        if self.backbone is not None and not isinstance(rows, FeatureRows):
            rows = features_for_prediction(self.backbone, rows, self.device, self.memory)
        return for_classifier(self.estimator, for_main_classifier(rows), np.arange(len(rows)))
