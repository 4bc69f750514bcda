"""Learn what a user's metric function is meant for, by trying it on labels and on scores."""

import inspect
import math
import re
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from scipy.special import softmax

_NAMES_OF_SCORES = re.compile("score|prob|risk", re.IGNORECASE)
_N_ROWS = 400


class Probe:
    """A function, and made-up rows on which it shows what it reads."""

    def __init__(self, func: Callable, classes: np.ndarray) -> None:
        self.func, self.is_binary = func, len(classes) == 2
        codes = np.arange(max(_N_ROWS, len(classes))) % len(classes)
        is_true = codes[:, None] == np.arange(len(classes))
        # The noise is wide, so that there are scores on both sides of any likely threshold.
        noise = np.random.default_rng(0).normal(scale=2.5, size=is_true.shape)
        proba, faultless = (softmax(noise + gap * is_true, axis=1) for gap in (3, 20))
        self.y_true, self.labels = classes[codes], classes[proba.argmax(axis=1)]
        self.scores, self.faultless = (p[:, 1] if self.is_binary else p for p in (proba, faultless))

    @cached_property
    def methods(self) -> tuple[str, ...]:
        """The estimator's methods that can give what the function is meant for, best first."""
        is_named = any(map(_NAMES_OF_SCORES.search, list(parameters_of(self.func))[1:2]))
        if not self._reads_scores:
            # The name counts only if the function cannot be tried. Otherwise it is misnamed.
            cannot_try = math.isnan(self._on_labels) and math.isnan(self._on_scores)
            return ("predict_proba",) if is_named and cannot_try else ("predict",)
        if self._reads_order_alone:
            return ("predict_proba", "decision_function")
        # A decision function is on another scale, where a threshold would mean something else.
        if is_named and self.is_binary and not self.reads_more_than_labels:
            return ("predict_proba", "predict")
        return ("predict_proba",) if is_named or math.isnan(self._on_labels) else ("predict",)

    @cached_property
    def reads_more_than_labels(self) -> bool:
        """Whether the function makes something else of scores than of the labels that they give."""
        return self._reads_scores and (
            self._reads_order or _differ(self._on_scores, self._on_labels)
        )

    @property
    def gain_from_second_class(self) -> float:
        """How much higher the value is on scores for the second class than for the first."""
        return self._on(self.faultless) - self._on(1 - self.faultless)

    @property
    def is_row_mean(self) -> bool:
        """Whether the value on all rows is the mean of those on two parts with unlike classes."""
        is_first = self.y_true == self.y_true[0]
        part = np.arange(len(is_first)) % 7 < np.where(is_first, 6, 1)
        gaps = [
            part.mean() * self._on(each, part) + (~part).mean() * self._on(each, ~part) - whole
            for each, whole in [(self.labels, self._on_labels), (self.scores, self._on_scores)]
            if not math.isnan(whole)
        ]
        return bool(gaps) and all(abs(gap) < 1e-9 for gap in gaps)

    @cached_property
    def _reads_scores(self) -> bool:
        others = 1 - self.scores, self.faultless, 1 - self.faultless
        return any(_differ(self._on_scores, self._on(each)) for each in others)

    @cached_property
    def _reads_order(self) -> bool:
        reordered = np.where(self.scores > 0.5, 1.5, 0.5) - self.scores  # The labels stay.
        return self.is_binary and _differ(self._on_scores, self._on(reordered))

    @property
    def _reads_order_alone(self) -> bool:
        same_order = self.scores**3, self.scores**0.2
        return self._reads_order and all(
            math.isclose(self._on_scores, self._on(each), abs_tol=1e-9) for each in same_order
        )

    @cached_property
    def _on_scores(self) -> float:
        return self._on(self.scores)

    @cached_property
    def _on_labels(self) -> float:
        return self._on(self.labels)

    def _on(self, y_pred: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float:
        """Return the function's value, or NaN if it refuses these predictions."""
        y_true, y_pred = self.y_true[rows].copy(), y_pred[rows].copy()
        is_weighted = "sample_weight" in parameters_of(self.func)
        weights = {"sample_weight": np.ones(len(y_pred))} if is_weighted else {}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return float(self.func(y_true, y_pred, **weights))
        except Exception:
            return math.nan


def parameters_of(func: Callable) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(func).parameters
    except ValueError:  # A compiled function may have no signature.
        return {}


def _differ(first: float, second: float) -> bool:
    """NaN differs from nothing."""
    return abs(first - second) > 1e-9
