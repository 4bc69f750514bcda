"""Warn at the line of the user's that called skood."""

import inspect
import warnings

from skood._utils.sklearn_private import WRAPPING_MODULES

_INSIDE = ("skood.", "contextlib", "functools", *WRAPPING_MODULES)


def warn_caller(message: str) -> None:
    """Issue a UserWarning that points outside this package, however deep the cause lies."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_INSIDE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)
