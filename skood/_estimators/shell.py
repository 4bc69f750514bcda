"""What every classifier has: a fit that is all or nothing, predictions, and a stored form."""

import copy
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if

from skood._estimators.params import SkorchParamsEstimator
from skood._estimators.storage import PER_ROW, from_stored, is_fitted_state, to_stored
from skood._fitting.learners.base import MainModel
from skood._fitting.problem import Problem
from skood._inputs.containers import as_container
from skood._inputs.data import labels_and_weights, sklearn_takes
from skood._inputs.formats import InputFormat, TableFormat, TextFormat
from skood._inputs.images.rows import ArrayImages
from skood._inputs.rows import Rows
from skood._inputs.tables.rows import TableRows
from skood._utils.sklearn_private import validate_features


def _has_probabilities(model: "Shell") -> bool:
    return model._main_classifier is None or hasattr(model._main_classifier, "predict_proba")


class Shell(ClassifierMixin, SkorchParamsEstimator):
    """A subclass writes `_check_params`, `_run_stages`, `_main_model` and `_with_network`."""

    classes_: np.ndarray
    # The keys of the suspects that `fit` got as its nuisance, for an audit to examine again.
    _confirmed: tuple[tuple, ...] = ()

    def predict(self, X: Any) -> np.ndarray:
        """Return a label for each row of `X`.

        If the classes count equally, as with `class_weight="auto"`, a rare class may be named where
        it is not the most probable one.
        """
        model, rows = self._model_and_rows(X)
        return model.predict(rows)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's class probabilities, in the order of `classes_`."""
        model, rows = self._model_and_rows(X)
        return model.predict_proba(rows)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`. A network's are not rounded to 0 or 1 first."""
        model, rows = self._model_and_rows(X)
        return model.predict_log_proba(rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of the rows of `X` that are predicted to have their label in `y`."""
        predicted = self.predict(X)
        y, sample_weight = labels_and_weights(X, y, sample_weight, self.classes_)
        if not sklearn_takes(self.classes_):
            y, predicted = y.astype(str), predicted.astype(str)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def _fit(self, X: Any, y: Any, **arguments: Any) -> Self:
        self._check_params()
        # A twin is fitted, so that this estimator changes all at once or not at all.
        twin = self._unfitted_twin()
        twin._run_stages(X, y, arguments)
        self.__dict__ = twin.__dict__
        return self

    def _check_params(self) -> None:
        raise NotImplementedError

    def _run_stages(self, X: Any, y: Any, arguments: dict[str, Any]) -> None:
        raise NotImplementedError

    def _main_model(self) -> MainModel:
        raise NotImplementedError

    def _with_network(self) -> "Shell":
        """Return the estimator whose `net_` predicts, or say why there is none to export."""
        raise NotImplementedError

    @property
    def _main_classifier(self) -> Any:
        """The `estimator` parameter, which only some methods have."""
        return getattr(self, "estimator", None)

    def _model_and_rows(self, X: Any) -> tuple[MainModel, Rows]:
        # Both come from one fit, even if another thread's refit ends meanwhile.
        fitted = object.__new__(type(self))
        fitted.__dict__ = self.__dict__
        model = fitted._main_model()
        check_feature_names(fitted, X, model.preprocessor.input_format, "X")
        return model, model.preprocessor(X)

    def _note_suspects(self, problem: Problem) -> None:
        if problem.data.nuisance and problem.data.nuisance.keys:
            self._confirmed = problem.data.nuisance.keys

    def _unfitted_twin(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = {name: v for name, v in vars(self).items() if not is_fitted_state(name)}
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return to_stored(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(from_stored(state, self._defaults()))

    def __deepcopy__(self, memo: dict) -> Self:
        """A copy stays in this process, so it keeps what a pickle leaves out."""
        twin = object.__new__(type(self))
        memo[id(self)] = twin
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        for name in vars(self).keys() & PER_ROW:
            setattr(twin, name, copy.deepcopy(getattr(self, name), memo))
        return twin


def record_feature_names(estimator: Any, X: Any, X_val: Any, problem: Problem) -> None:
    X = as_container(X, "X") if hasattr(X, "columns") else X
    if hasattr(X, "columns") or isinstance(problem.data.rows, TableRows | ArrayImages):
        validate_features(estimator, X, reset=True)
    if X_val is not None:
        check_feature_names(estimator, X_val, problem.preprocessor.input_format, "X_val")


def check_feature_names(estimator: Any, X: Any, input_format: InputFormat, name: str) -> None:
    X = as_container(X, name) if hasattr(X, "columns") else X
    if isinstance(input_format, TextFormat):
        has_features = hasattr(X, "columns") and hasattr(estimator, "feature_names_in_")
    else:
        has_features = isinstance(input_format, TableFormat) and len(getattr(X, "shape", ())) == 2
    if has_features:
        try:
            validate_features(estimator, X, reset=False)
        except ValueError as error:
            raise ValueError(str(error).replace("X has", f"{name} has")) from None
