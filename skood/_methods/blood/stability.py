"""Statistical tests of whether something differs between environments."""

from typing import NamedTuple

import numpy as np
from scipy.stats import chi2, chi2_contingency

from skood._fitting.weights import effective_sample_size
from skood._inputs.data import Data

# Removing a stable feature does great harm, so a difference must be beyond doubt.
SIGNIFICANCE = 5e-4


class Profile(NamedTuple):
    """A model's weighted accuracy in each environment, less the pooled one.

    `precisions` are the inverse variances of `deviations`, and `skill` is the pooled accuracy
    above chance.
    """

    deviations: np.ndarray
    precisions: np.ndarray
    skill: float

    @property
    def statistic(self) -> float:
        """Cochran's Q, for the hypothesis that accuracy is the same everywhere."""
        return float(self.precisions @ self.deviations**2)

    @property
    def is_unstable(self) -> bool:
        return bool(chi2.sf(self.statistic, max(len(self.deviations) - 1, 1)) < SIGNIFICANCE)

    def is_steadier_than(self, other: "Profile", *, clearly: bool = True) -> bool:
        """Tell whether this model is spared what weakens `other` in some environments.

        Label noise scales every model's skill alike, so the slope of these deviations on the
        other's is then the ratio of the skills. If only `other` is unstable, the slope is 0. It
        must be below the ratio by half a standard error or, to be `clearly` so, by a whole one and
        nearer to 0.
        """
        pattern = other.deviations - np.average(other.deviations, weights=self.precisions)
        information = self.precisions @ pattern**2
        if information == 0 or other.skill <= 0:
            return False
        slope = self.precisions @ (self.deviations * pattern) / information
        ratio = self.skill / other.skill
        margin = (ratio - slope) * np.sqrt(information)
        return bool(margin > 1 and slope < ratio / 2 if clearly else margin > 0.5)


def accuracy_profile(right: np.ndarray, weight: np.ndarray, data: Data) -> Profile:
    """Compare the environments, under `weight` that makes the classes equal."""
    y, environment = data.y, data.environments
    skill = float(np.average(right, weights=weight)) - 1 / len(np.unique(y))
    # Accuracy in an environment with one class shows only how a model leans.
    n_classes = y.max() + 1
    mixed = (np.bincount(np.unique(environment * n_classes + y) // n_classes) > 1)[environment]
    if not mixed.any():
        return Profile(np.zeros(1), np.ones(1), skill)
    environment = np.unique(environment[mixed], return_inverse=True)[1]
    right, weight, y = right[mixed], weight[mixed], y[mixed]

    by_class = np.bincount(y, weight * right) / np.maximum(np.bincount(y, weight), 1e-30)
    excess = right - by_class[y]
    totals = np.bincount(environment, weight)
    means = np.bincount(environment, weight * excess) / totals
    variance = max(np.average(excess**2, weights=weight**2), 1e-12)
    split_groups = None if data.split_groups is None else data.split_groups[mixed]
    variance *= design_effect(weight * (excess - means[environment]), split_groups)
    precisions = totals**2 / np.bincount(environment, weight**2) / variance
    return Profile(means - np.average(means, weights=precisions), precisions, skill)


def label_follows_environment(data: Data) -> bool:
    """Tell whether the classes' shares differ between environments, which is a shortcut too."""
    counts = np.zeros((data.environments.max() + 1, data.n_classes))
    np.add.at(counts, (data.environments, data.y), data.weight)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    shares = counts / counts.sum()
    effects = [
        design_effect(data.weight * ((data.y == k) - prior), data.split_groups)
        for k, prior in enumerate(data.prior)
    ]
    counts = shares * effective_sample_size(data.weight) / max(effects)
    return bool(chi2_contingency(counts).pvalue < SIGNIFICANCE)


def design_effect(residuals: np.ndarray, split_groups: np.ndarray | None) -> float:
    """Return how many times larger a mean's variance is because a patient's rows are alike."""
    if split_groups is None or not residuals.any():
        return 1.0
    totals = [
        np.bincount(split_groups, column) for column in residuals.reshape(len(split_groups), -1).T
    ]
    return max(1.0, float(np.square(totals).sum() / np.square(residuals).sum()))
