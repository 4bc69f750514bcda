"""Tell whether a user's metric function is meant for predicted labels or for scores."""

import inspect
import re
import warnings
from collections.abc import Callable

import numpy as np

_NAMES_OF_SCORES = re.compile("score|prob|risk", re.IGNORECASE)
# Made-up rows, on which a function shows what it reads.
_TRUTH = np.arange(200) % 2
_SCORES = np.random.default_rng(0).beta(2 + _TRUTH, 3 - _TRUTH)
_REORDERED = np.where(_SCORES > 0.5, 1.5, 0.5) - _SCORES  # Each stays on its side of one half.


def asks_for_scores(func: Callable, classes: np.ndarray) -> bool:
    """Tell whether the second argument is named as scores are, such as `y_score` or `proba`.

    A function that only compares that argument with the true labels has just misnamed it.
    """
    try:
        names = list(inspect.signature(func).parameters)[1:2]
    except ValueError:  # A compiled function has no signature.
        return False
    if not any(map(_NAMES_OF_SCORES.search, names)):
        return False
    return len(classes) != 2 or _tells_apart(func, classes, 1 - _SCORES)


def reads_more_than_labels(func: Callable, classes: np.ndarray) -> bool:
    """Tell whether the function's value differs between scores that give the same labels."""
    return len(classes) == 2 and _tells_apart(func, classes, _REORDERED)


def _tells_apart(func: Callable, classes: np.ndarray, others: np.ndarray) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            first, second = (func(classes[_TRUTH], each.copy()) for each in (_SCORES, others))
        return bool(abs(first - second) > 1e-9)
    except Exception:  # As scikit-learn's metrics of labels do, it refuses scores.
        return False
