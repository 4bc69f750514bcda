"""Predict with a fitted scikit-learn classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from torch import nn

from skood._fitting.features import FeatureRows, features_for_prediction
from skood._fitting.preprocessing import Preprocessor
from skood._fitting.sklearn_models import for_all_classes, for_classifier, for_main_classifier
from skood._inputs.data import sklearn_takes
from skood._inputs.rows import Rows
from skood._utils.device import CPU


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

    def predict(self, rows: Rows) -> np.ndarray:
        return self.labels_of(self._input(rows))

    def predict_proba(self, rows: Rows) -> np.ndarray:
        X = self._input(rows)
        if not self.offset.any():
            return self._own_proba(X)
        return softmax(self.logits_of(X) + self.offset, axis=1)

    @np.errstate(divide="ignore")
    def predict_log_proba(self, rows: Rows) -> np.ndarray:
        return np.log(self.predict_proba(rows))

    def labels_of(self, X: Any) -> np.ndarray:
        if self.decision_offset is not None:
            return self.classes[(self.logits_of(X) + self.decision_offset).argmax(axis=1)]
        predicted = self.estimator.predict(X)
        return predicted if sklearn_takes(self.classes) else self.classes[predicted]

    @np.errstate(divide="ignore")
    def logits_of(self, X: Any) -> np.ndarray:
        return np.log(self._own_proba(X))

    def _own_proba(self, X: Any) -> np.ndarray:
        # A class whose rows all have weight 0 is unknown to the classifier.
        return for_all_classes(self.estimator.predict_proba(X), self.estimator, self.classes)

    def _input(self, rows: Rows) -> Any:
        if self.backbone is not None and not isinstance(rows, FeatureRows):
            rows = features_for_prediction(self.backbone, rows, self.device, self.memory)
        return for_classifier(self.estimator, for_main_classifier(rows), np.arange(len(rows)))
