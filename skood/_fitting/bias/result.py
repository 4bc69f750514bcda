"""What a biased model makes of each row."""

from dataclasses import dataclass

import numpy as np

from skood._fitting.weights import truncate
from skood._inputs.data import Data


@dataclass(frozen=True)
class Bias:
    """Calibrated log-probabilities for the rows of `data`. `logits` are from before calibration.

    `validation` is the same for the user's validation rows, if there are any.
    """

    data: Data
    log_proba: np.ndarray
    at_chance: bool
    logits: np.ndarray | None = None
    validation: "Bias | None" = None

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

    def independence_factors(self) -> np.ndarray:
        """Return weights under which a score gives no credit for what the biased model sees."""
        if self.at_chance:
            return np.ones(len(self.data))
        return truncate(self.data.prior[self.data.y] / self.p, self.data)
