"""What the estimators need of a learner, and of the main model that it returns."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from skood._fitting.method import TrainingPlan
from skood._fitting.preprocessing import Preprocessor
from skood._fitting.problem import Problem
from skood._inputs.rows import Rows


class MainModel(Protocol):
    """A fitted model, whose `preprocessor` turns a user's input into the rows that it takes."""

    preprocessor: Preprocessor

    def predict(self, rows: Rows) -> np.ndarray: ...

    def predict_proba(self, rows: Rows) -> np.ndarray: ...

    def predict_log_proba(self, rows: Rows) -> np.ndarray: ...


class Fitted(NamedTuple):
    """A main model, and what an estimator keeps of it, under its attributes' names."""

    model: MainModel
    attributes: dict[str, Any]


class Learner(Protocol):
    def prepare(self, problem: Problem) -> None:
        """Raise for a problem that `fit` would fail on, before a method spends time on it."""

    def fit(self, problem: Problem, plan: TrainingPlan) -> Fitted: ...
