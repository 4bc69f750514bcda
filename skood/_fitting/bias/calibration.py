"""What a biased model makes of each row, once calibrated, and whether that beats chance."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from scipy.stats import chi2
from threadpoolctl import threadpool_limits

from skood._fitting.weights import effective_sample_size, truncate
from skood._inputs.data import Data

# A model that knows nothing passes for an informative one in about 1 of 100 fits.
_CRITICAL_VALUE = chi2.isf(0.01, df=1)


@dataclass(frozen=True)
class Bias:
    """Calibrated log-probabilities for the rows of `data`. `logits` are from before calibration.

    At chance, they are the classes' priors. `validation` is the same for the user's validation
    rows, if there are any. `columns` are what the model saw, if they are few.
    """

    data: Data
    log_proba: np.ndarray
    at_chance: bool
    logits: np.ndarray | None = None
    validation: "Bias | None" = None
    columns: np.ndarray | None = None

    @property
    def p(self) -> np.ndarray:
        """The probability of each row's own label, kept above 0."""
        return np.maximum(np.exp(self.log_proba[np.arange(len(self.data)), self.data.y]), 1e-30)

    @property
    def errors(self) -> np.ndarray:
        """The rows that contradict the shortcut: the evidence favours another class over theirs.

        Evidence is probability over prior, so that a row is not an error for being in a rare
        class.
        """
        evidence = self.log_proba - np.log(self.data.prior)
        evidence[:, self.data.class_totals(self.data.weight) == 0] = -np.inf
        return (
            (evidence.argmax(axis=1) != self.data.y) & (self.data.weight > 0) & (not self.at_chance)
        )

    @property
    def accuracy(self) -> float:
        right = self.log_proba.argmax(axis=1) == self.data.y
        return float(np.average(right, weights=self.data.weight))

    def disattenuated(self, reliability: float) -> "Bias":
        """Undo the shrinking of a nuisance's effect by the error in its values, as Spearman did."""
        if reliability == 1:
            return self
        log_prior = np.log(self.data.prior)
        log_proba = log_softmax(log_prior + (self.log_proba - log_prior) / reliability, axis=1)
        validation = self.validation and self.validation.disattenuated(reliability)
        return replace(self, log_proba=log_proba, validation=validation)

    def independence_factors(self) -> np.ndarray:
        """Return weights under which a score gives no credit for what the biased model sees."""
        if self.at_chance:
            return np.ones(len(self.data))
        return truncate(self.data.prior[self.data.y] / self.p, self.data)


def calibrate(logits: np.ndarray, data: Data, *, may_reverse: bool = False) -> Bias:
    """Fit softmax(scale * logits + an offset for each class) to the labels of `data`.

    `scale` stays at or above 0, unless the rows come from a distribution where the shortcut
    `may_reverse`.
    """
    # Class weights are no evidence. Under them, one stray label could hide a shortcut.
    counted = data.without_class_weights()
    # BLAS's idle threads would spin on, and take the cores from the network that trains next.
    with threadpool_limits(1, "blas"):
        log_proba, at_chance = _fit(logits, counted, may_reverse)
    if counted is not data:
        log_proba = log_softmax(log_proba + np.log(data.prior / counted.prior), axis=1)
    return Bias(data, log_proba, at_chance, logits)


def _fit(logits: np.ndarray, data: Data, may_reverse: bool) -> tuple[np.ndarray, bool]:
    """Return the log-probabilities, and whether they are at chance."""
    share = data.weight / data.weight.sum()
    n_rows = effective_sample_size(data.weight)
    log_prior = np.log(data.prior)
    logits = log_softmax(logits.astype(np.float64), axis=1)
    logits -= logits.mean(axis=1, keepdims=True)
    logits -= share @ logits
    logits /= max(np.sqrt(share @ np.square(logits).mean(axis=1)), 1e-6)

    # One row's worth of doubt keeps the scale finite when no row contradicts the model.
    doubt = 1 / (n_rows + 1)
    targets = (1 - doubt) * np.eye(data.n_classes)[data.y] + doubt * data.prior
    targets *= share[:, None]

    def log_proba(params: np.ndarray) -> np.ndarray:
        return log_softmax(params[0] * logits + params[1:], axis=1)

    def loss_and_gradient(params: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_proba(params)
        excess = share[:, None] * np.exp(logs) - targets
        return -(targets * logs).sum(), np.r_[(excess * logits).sum(), excess.sum(axis=0)]

    start = np.r_[0, log_prior]
    bounds = [(None if may_reverse else 0, None)] + [(None, None)] * data.n_classes
    fit = minimize(loss_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-10)
    # The likelihood-ratio test of scale = 0.
    if 2 * n_rows * (loss_and_gradient(start)[0] - fit.fun) < _CRITICAL_VALUE:
        return np.tile(log_prior, (len(data), 1)), True
    return log_proba(fit.x), False
