"""Tell labels that count or measure something from codes that name classes."""

from typing import Any

import numpy as np

from skood._inputs.containers import has_categorical_column
from skood._utils.warnings import warn_caller

# Fewer values than this make a grade or a rating, which is often meant as classes.
_MIN_VALUES = 8
_MANY_VALUES = 20


def warn_if_labels_are_quantities(y: Any, values: np.ndarray, counts: np.ndarray) -> None:
    """`values` are the distinct labels in the user's `y`, sorted, and `counts` their rows."""
    if values.dtype.kind not in "iuf" or len(values) < _MIN_VALUES or has_categorical_column(y):
        return
    if _has_smooth_tail(counts) or _is_a_range(values, counts):
        warn_caller(
            f"y looks like a count or a measurement: it has {len(values)} values from {values[0]} "
            f"to {values[-1]}. Each is taken as a class of its own, with no order among them. To "
            "predict a range, cut y first, as in y > threshold. If the values do name classes, "
            "pass them as strings."
        )


def _has_smooth_tail(counts: np.ndarray) -> bool:
    """Neighbouring values of a quantity are about equally common, and the far ones are rare."""
    logs = np.log(counts)
    # For codes in an arbitrary order, the mean square step is twice the variance.
    return bool(counts.max() > 10 * counts.min() and np.mean(np.diff(logs) ** 2) < 0.6 * logs.var())


def _is_a_range(values: np.ndarray, counts: np.ndarray) -> bool:
    """Codes run on from 0 or 1, or lie far apart. Ages and prices do neither, or seldom repeat."""
    span = float(values[-1]) - float(values[0]) + 1
    if len(values) <= _MANY_VALUES or (values[0] in (0, 1) and span == len(values)):
        return False
    return bool(np.median(counts) < 5 or (values[0] not in (0, 1) and span < 2 * len(values)))
