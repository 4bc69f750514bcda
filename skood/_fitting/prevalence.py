"""Give the classes their shares back, in the probabilities of a model that counted them equally.

By Bayes' rule, subtracting the logarithms of the class weights from the logits would do it. That
holds only for a calibrated model, and those that train for the worst group or stop early are far
from it. So the offsets are fitted: the mean probability of each class must come out as its share.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import logsumexp, softmax
from threadpoolctl import threadpool_limits

from skood._inputs.data import Data

# So many rows fix a mean probability to within a few percent of itself.
ENOUGH_ROWS = 4000
# For classes within this ratio, Bayes' rule stands unless a mean is off by this share of itself.
_NEARLY_EVEN, _MAX_MISS = 1.25, 0.15
# A model with hard zeros may have no offsets that reach the shares.
_MAX_SHIFT = 30


class Scored(NamedTuple):
    """A model's logits for some rows, with their labels and weights."""

    logits: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def with_shares(self, shares: np.ndarray) -> "Scored":
        """Scale each class's total weight to its share, if it has any rows."""
        totals = np.bincount(self.y, self.weight, len(shares))
        return self._replace(weight=self.weight * shares[self.y] / totals[self.y])

    def loss(self) -> float:
        """Return the weighted mean cross-entropy."""
        columns = np.ascontiguousarray(self.logits.T)  # numpy is slow along a short last axis.
        columns = columns - columns.max(axis=0)
        losses = np.log(np.exp(columns).sum(axis=0)) - columns[self.y, np.arange(len(self.y))]
        return float(np.average(losses, weights=self.weight))

    def doubt(self) -> float:
        """Return what one row's worth of random labels would add to the loss.

        Without it, a few rows that all happen to be right would ask for infinite logits.
        """
        gaps = self.logits[np.arange(len(self.y)), self.y] - self.logits.mean(axis=1)
        return float(np.average(gaps, weights=self.weight) / len(self.y))

    def best_scale(self) -> float:
        """Return the factor on the logits that calibrates them. It changes no decision."""
        doubt = self.doubt()

        def loss(power: float) -> float:
            return self._replace(logits=10**power * self.logits).loss() + 10**power * doubt

        return 10 ** minimize_scalar(loss, bounds=(-1, 3), options={"xatol": 0.01}).x


def offsets_by_bayes(data: Data) -> np.ndarray:
    assert data.class_factors is not None
    return -np.log(np.where(data.class_factors > 0, data.class_factors, 1))


def has_uneven_classes(data: Data) -> bool:
    return bool(np.ptp(offsets_by_bayes(data)) > np.log(_NEARLY_EVEN))


def risk_offsets(scored: Scored, data: Data) -> np.ndarray:
    """Return what to add to the logits, for the classes to get their shares of `data`."""
    start = offsets_by_bayes(data)
    if np.allclose(start, start[0]):
        return np.zeros_like(start)  # Nothing was weighted, so predict is the most probable class.
    if not has_uneven_classes(data) and largest_miss(scored, start, data) < _MAX_MISS:
        return start
    return matching_offsets(scored.with_shares(data.without_class_weights().prior), start)


def largest_miss(scored: Scored, offsets: np.ndarray, data: Data) -> float:
    """Return how far a class's mean probability is from its share of `data`, relative to that."""
    logits, y, weight = scored.with_shares(data.without_class_weights().prior)
    means, shares = weight @ softmax(logits + offsets, axis=1), np.bincount(y, weight)
    present = np.flatnonzero(shares)
    return float(np.abs(means[present] / shares[present] - 1).max())


def matching_offsets(scored: Scored, start: np.ndarray) -> np.ndarray:
    """Return the offsets under which each class's mean probability is its share of the weight.

    They are the intercepts of a logistic regression. A class with no rows keeps its `start`.
    """
    logits, weight = scored.logits.astype(np.float64), scored.weight / scored.weight.sum()
    shares = np.bincount(scored.y, weight, len(start))

    def loss_and_gradient(offsets: np.ndarray) -> tuple[float, np.ndarray]:
        shifted = logits + offsets
        totals = logsumexp(shifted, axis=1)
        proba = np.exp(shifted - totals[:, None])
        return weight @ totals - shares @ offsets, weight @ proba - shares

    reach = _MAX_SHIFT * (shares > 0)
    bounds = np.c_[start - reach, start + reach]
    # BLAS's idle threads would spin on, and take the cores from whatever runs next.
    with threadpool_limits(1, "blas"):
        return minimize(
            loss_and_gradient, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-9
        ).x


def sample_by_class(positions: np.ndarray, data: Data, rng: np.random.Generator) -> np.ndarray:
    """Draw about `ENOUGH_ROWS` of `positions`, as evenly from the classes as they allow."""
    shuffled = rng.permutation(positions)
    y, each = data.y[shuffled], -(-ENOUGH_ROWS // data.n_classes)
    return np.sort(np.concatenate([shuffled[y == label][:each] for label in np.unique(y)]))
