"""All that skood takes from scikit-learn's private modules, so that a change there is one here."""

# ruff: noqa: F401  (Most of these names are imported for other files.)

from types import SimpleNamespace
from typing import Any

from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    Options,
    StrOptions,
    validate_parameter_constraints,
    validate_params,
)
from sklearn.utils.validation import _get_feature_names, validate_data

# These wrap the functions whose parameters they check, and every `transform`.
WRAPPING_MODULES = ("sklearn.utils._param_validation", "sklearn.utils._set_output")


def check_constraints(estimator: Any) -> None:
    """Check an estimator's parameters against its `_parameter_constraints`."""
    validate_parameter_constraints(
        estimator._parameter_constraints, estimator.get_params(deep=False), type(estimator).__name__
    )


def is_unknown_frame(X: Any) -> bool:
    """Older versions know a polars frame by `__dataframe__`, which polars 2 no longer has."""
    is_polars = any(kind.__module__.startswith("polars.dataframe") for kind in type(X).__mro__)
    return is_polars and _get_feature_names(X) is None


def validate_features(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record the number and the names of the columns or, without `reset`, check them."""
    validate_data(
        estimator, _Named(X) if is_unknown_frame(X) else X, reset=reset, skip_check_array=True
    )


class _Named:
    def __init__(self, frame: Any) -> None:
        self.shape, self.names = frame.shape, frame.columns

    def __len__(self) -> int:
        return self.shape[0]

    def __dataframe__(self) -> Any:
        return SimpleNamespace(column_names=lambda: self.names)


def tuned_pos_label(model: Any) -> Any:
    """Return the label that a TunedThresholdClassifierCV's scorer took as positive, or None."""
    return model._curve_scorer._get_pos_label()
