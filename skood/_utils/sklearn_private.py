"""All that skood takes from scikit-learn's private modules, so that a change there is one here."""

from typing import Any

from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    Options,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
    validate_params,
)

__all__ = [
    "HasMethods",
    "Interval",
    "Options",
    "RealNotInt",
    "StrOptions",
    "take_rows",
    "validate_parameter_constraints",
    "validate_params",
]

# These wrap the functions whose parameters they check, and every `transform`.
WRAPPING_MODULES = ("sklearn.utils._param_validation", "sklearn.utils._set_output")


def check_constraints(estimator: Any) -> None:
    """Check an estimator's parameters against its `_parameter_constraints`."""
    validate_parameter_constraints(
        estimator._parameter_constraints, estimator.get_params(deep=False), type(estimator).__name__
    )
