"""Results and scorers that earlier releases stored."""

import inspect
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Any

import numpy as np
from scipy.special import softmax


def set_state(result: Any, state: dict[str, Any]) -> None:
    """Unpickle a dataclass. Fields that are newer than the pickle take their defaults."""
    made = {f.name: f.default_factory() for f in fields(result) if f.default_factory is not MISSING}
    vars(result).update(made | state)


def outputs_for_stored_function(func: Callable, classes: np.ndarray) -> tuple[str, ...]:
    """Name the estimator's methods whose output a user's bare function got up to format 4.

    Only a stored scorer can hold such a function. It is tried on made-up rows, by the main rules of
    those releases.
    """
    codes, parameters = np.arange(400) % len(classes), list(inspect.signature(func).parameters)
    noise = np.random.default_rng(0).normal(scale=2.5, size=(400, len(classes)))
    proba = softmax(noise + 3 * np.eye(len(classes))[codes], axis=1)
    scores = proba[:, 1] if len(classes) == 2 else proba

    def on(y_pred: np.ndarray) -> float:
        weights = {"sample_weight": np.ones(400)} if "sample_weight" in parameters else {}
        try:
            with warnings.catch_warnings(action="ignore"):
                return float(func(classes[codes], y_pred, **weights))
        except Exception:
            return math.nan

    if not abs(on(scores) - on(1 - scores)) > 1e-9:  # It refuses scores, or ignores them.
        return ("predict",)
    if math.isclose(on(scores), on(scores**3)) and math.isclose(on(scores), on(scores**0.2)):
        return ("predict_proba", "decision_function")
    is_named = re.search("score|prob|risk", "".join(parameters[1:2]), re.IGNORECASE)
    refuses_labels = math.isnan(on(classes[proba.argmax(axis=1)]))
    return ("predict_proba",) if is_named or refuses_labels else ("predict",)
