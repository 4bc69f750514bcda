"""Statistical tests of whether something differs between environments."""

from typing import NamedTuple

import numpy as np
from scipy.stats import chi2, chi2_contingency

from skood._inputs.data import Data
from skood._training.weights import effective_sample_size

# Removing a stable feature does great harm, so a difference must be beyond doubt.
SIGNIFICANCE = 5e-4


class Instability(NamedTuple):
    """Cochran's Q for equal accuracies, and their standard deviation beyond sampling noise."""

    statistic: float
    is_significant: bool
    spread: float


def instability(
    right: np.ndarray, weight: np.ndarray, y: np.ndarray, environment: np.ndarray
) -> Instability:
    """Test whether a model's weighted accuracy is the same in all environments."""
    # Accuracy in an environment with one class shows only how a model leans.
    n_classes = y.max() + 1
    mixed = (np.bincount(np.unique(environment * n_classes + y) // n_classes) > 1)[environment]
    labels, environment = np.unique(environment[mixed], return_inverse=True)
    if len(labels) < 2:
        return Instability(0.0, False, 0.0)
    right, weight, y = right[mixed], weight[mixed], y[mixed]

    by_class = np.bincount(y, weight * right) / np.maximum(np.bincount(y, weight), 1e-30)
    excess = right - by_class[y]
    totals = np.bincount(environment, weight)
    means = np.bincount(environment, weight * excess) / totals
    variance = max(np.average(excess**2, weights=weight**2), 1e-12)
    precisions = totals**2 / np.bincount(environment, weight**2) / variance
    statistic = float(precisions @ (means - np.average(means, weights=precisions)) ** 2)
    freedom = len(labels) - 1
    spread = float(np.sqrt(max(statistic - freedom, 0) / precisions.sum()))
    return Instability(statistic, bool(chi2.sf(statistic, freedom) < SIGNIFICANCE), spread)


def label_follows_environment(data: Data) -> bool:
    """Tell whether the classes' shares differ between environments, which is a shortcut too."""
    counts = np.zeros((data.environments.max() + 1, data.n_classes))
    np.add.at(counts, (data.environments, data.y), data.weight)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    counts *= effective_sample_size(data.weight) / counts.sum()
    return bool(chi2_contingency(counts).pvalue < SIGNIFICANCE)
