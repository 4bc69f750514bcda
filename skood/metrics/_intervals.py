"""Confidence intervals for the score of one group."""

import math
import warnings
from statistics import NormalDist

import numpy as np

from skood.metrics._metric import Metric
from skood.metrics._predictions import Predictions


def wilson_interval(accuracy: float, data: Predictions, level: float) -> tuple[float, float]:
    """Return Wilson's score interval, which keeps a width at accuracies of 0 and 1."""
    weights = np.ones(len(data)) if data.weights is None else data.weights / data.weights.max()
    n = float(weights.sum() ** 2 / (weights**2).sum())  # Kish's effective sample size
    z = NormalDist().inv_cdf((1 + level) / 2)
    centre = (n * accuracy + z**2 / 2) / (n + z**2)
    radius = z * math.sqrt(n * accuracy * (1 - accuracy) + z**2 / 4) / (n + z**2)
    # Rounding would leave the ends a hair away from an accuracy of 0 or 1.
    return (centre - radius if accuracy > 0 else 0.0), (centre + radius if accuracy < 1 else 1.0)


def bootstrap_interval(
    metric: Metric, data: Predictions, level: float, n_resamples: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Return the percentile interval over the resamples on which the metric is defined."""
    if len(data) == 1:  # every resample is the same, which would read as certainty
        return math.nan, math.nan
    resamples = (data[rng.integers(len(data), size=len(data))] for _ in range(n_resamples))
    with warnings.catch_warnings():
        # The group's own score has given any warning that is about the user's data.
        warnings.simplefilter("ignore")
        scores = np.array([metric(each) for each in resamples if metric.can_score(each.y_true)])
    scores = scores[~np.isnan(scores)]
    if scores.size == 0:
        return math.nan, math.nan
    low, high = np.quantile(scores, [(1 - level) / 2, (1 + level) / 2], method="inverted_cdf")
    return float(low), float(high)
