"""The calibration slope and intercept: logistic regressions of the label on the risk's logit."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

# As in scikit-learn's log loss, since a risk of 0 or 1 has no logit.
_TINY = np.finfo(float).eps


def calibration_slope(
    y_true: np.ndarray, risk: np.ndarray, *, pos_label: Any = None, sample_weight: Any = None
) -> float:
    """Return b in logit P(y) = a + b logit(risk). Under 1, the risks are too extreme."""
    return Recalibration(y_true == pos_label, risk, sample_weight, has_slope=True).value


def calibration_intercept(
    y_true: np.ndarray, risk: np.ndarray, *, pos_label: Any = None, sample_weight: Any = None
) -> float:
    """Return a in logit P(y) = a + logit(risk). Under 0, the risks are too high."""
    return Recalibration(y_true == pos_label, risk, sample_weight, has_slope=False).value


IDEALS: dict[Callable, float] = {calibration_slope: 1, calibration_intercept: 0}


class Recalibration:
    """The `value` is the slope or the intercept, or NaN if the best fit has no finite one."""

    def __init__(self, y: np.ndarray, risk: np.ndarray, weight: Any, has_slope: bool) -> None:
        if risk.ndim > 1 or not np.all((risk >= 0) & (risk <= 1)):
            raise ValueError(
                "The calibration slope and intercept need the probabilities of two classes, from 0 "
                "to 1. Pass the output of predict_proba."
            )
        self.y, logits = y, logit(risk.clip(_TINY, 1 - _TINY))
        self.weight = np.ones(len(y)) if weight is None else weight
        self.value = math.nan
        of_positives, of_negatives = logits[y], logits[~y]
        if y.all() or not y.any():
            return
        self.X, self.offset = np.ones((len(y), 1)), logits
        if has_slope:
            if of_positives.min() >= of_negatives.max() or of_positives.max() <= of_negatives.min():
                return
            # Risks that hardly vary would otherwise leave the fit too flat to converge.
            self.X, self.offset = np.c_[(logits - logits.mean()) / logits.std(), self.X], 0
        self.scale, start = logits.std() if has_slope else 1, np.zeros(self.X.shape[1])
        self.coef = minimize(
            self._loss, start, jac=True, hess=self._curvature, method="trust-exact", tol=1e-10
        ).x
        self.value = float(self.coef[0] / self.scale)

    def on_resamples(self, weights: np.ndarray) -> np.ndarray:
        """Take one Newton step for each weighting, as a resample may have no finite best fit."""
        direction = np.linalg.pinv(self._curvature(self.coef))[0] / self.scale
        influence = self.X @ direction * (self.y - expit(self._logits(self.coef)))
        return self.value + weights @ influence / self.weight.sum()

    def _logits(self, coef: np.ndarray) -> np.ndarray:
        return self.X @ coef + self.offset

    def _loss(self, coef: np.ndarray) -> tuple[float, np.ndarray]:
        logits, share = self._logits(coef), self.weight / self.weight.sum()
        losses = np.logaddexp(0, np.where(self.y, -logits, logits))
        return share @ losses, share * (expit(logits) - self.y) @ self.X

    def _curvature(self, coef: np.ndarray) -> np.ndarray:
        logits = self._logits(coef)
        return (
            self.X.T * (self.weight * expit(logits) * expit(-logits)) @ self.X / self.weight.sum()
        )
