"""Groups of rows on which shallow models are right or wrong, and weights that balance them."""

import numpy as np

from skood._inputs.data import Data
from skood._training.weights import truncate

# An environment's frequencies are drawn towards the pooled ones by this many rows' worth.
_SMOOTHING_ROWS = 10


def patterns(errors: np.ndarray) -> np.ndarray:
    """Return each row's group: bit i is set if model i is wrong about the row."""
    return errors @ 2 ** np.arange(errors.shape[1])


def balancing_factors(errors: np.ndarray, data: Data) -> np.ndarray:
    """Return factors that make the label independent of the environment and of the shortcuts.

    Within each environment and class, each pattern of right and wrong models gets the share
    that it would have if the models guessed.
    """
    n_classes, pattern = data.n_classes, patterns(errors)
    environment = np.zeros(len(data), dtype=np.int64) if data.groups is None else data.groups
    counts = np.zeros((environment.max() + 1, n_classes, 2 ** errors.shape[1]))
    np.add.at(counts, (environment, data.y, pattern), data.weight / data.weight[data.active].mean())

    label_given_environment = _smoothed_shares(counts.sum(axis=2))[environment, data.y]
    pattern_given_both = _smoothed_shares(counts)[environment, data.y, pattern]
    by_guessing = np.where(errors, 1 - 1 / n_classes, 1 / n_classes).prod(axis=1)
    observed = np.maximum(label_given_environment * pattern_given_both, 1e-30)
    return truncate(data.prior[data.y] * by_guessing / observed, data)


def accuracy_by_environment(errors: np.ndarray, data: Data) -> np.ndarray:
    """Return an array of shape (n_models, n_environments), with NaN where no row has weight."""
    totals = np.bincount(data.environments, data.weight)
    right = [np.bincount(data.environments, data.weight * ~column) for column in errors.T]
    return np.reshape(right, (-1, len(totals))) / np.where(totals > 0, totals, np.nan)


def _smoothed_shares(counts: np.ndarray) -> np.ndarray:
    """Normalise the last axis. The first is the environment."""
    pooled = counts.sum(axis=0)
    pooled /= np.maximum(pooled.sum(axis=-1, keepdims=True), 1e-30)
    smoothed = counts + _SMOOTHING_ROWS * pooled
    return smoothed / (counts.sum(axis=-1, keepdims=True) + _SMOOTHING_ROWS)
