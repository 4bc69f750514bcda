"""Keep scikit-learn's `n_features_in_` and `feature_names_in_`, for input that has features."""

from typing import Any

from skood._fitting.problem import Problem
from skood._inputs.containers import as_container
from skood._inputs.formats import InputFormat, TableFormat
from skood._inputs.images.rows import ArrayImages
from skood._inputs.tables.rows import TableRows
from skood._inputs.text.format import TextFormat
from skood._utils.sklearn_private import validate_features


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
