"""Each estimator's pooled scores -> its row of the table, and its score in each group."""

import math
from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np

from skood.metrics._intervals import from_resamples
from skood.model_selection._candidates import Candidate
from skood.model_selection._comparison import CONFIDENCE_LEVEL, Row
from skood.model_selection._fitting import Fit
from skood.model_selection._interval import WorstScore, paired_interval
from skood.model_selection._pooling import Pooled


def summarise(
    candidate: Candidate,
    fits: list[Fit],
    seeds: list[Pooled],
    worst: WorstScore,
    baseline: WorstScore,
    level: float,
) -> Row:
    low = high = math.nan
    if worst is baseline:
        outcome = "baseline"
    else:
        low, high = paired_interval(worst, baseline, level)
        undecided = "no interval" if math.isnan(low) else "unclear"
        outcome = "better" if low > 0 else "worse" if high < 0 else undecided

    scores, reference = worst.by_seed, baseline.by_seed
    if not seeds[0].metric.greater_is_better:
        scores, reference, low, high = -scores, -reference, -high, -low
    averages = np.array([pooled.average for pooled in seeds])
    return Row(
        estimator=candidate.name,
        worst=fmean(scores),
        worst_std=_spread(scores),
        average=fmean(averages),
        average_std=_spread(averages),
        difference=fmean(scores - reference),
        low=low,
        high=high,
        outcome=outcome,
        fit_time=fmean(fit.seconds for fit in fits),
        labels=candidate.labels,
    )


def summarise_groups(
    seeds: list[Pooled], resamples: list[np.ndarray]
) -> tuple[dict[Any, float], dict[Any, tuple[float, float]]]:
    """Return each group's mean score over the seeds, and its interval."""
    by_group = defaultdict(list)
    for pooled, resampled in zip(seeds, resamples, strict=True):
        for (label, score), *rest in zip(
            pooled.scores.items(), pooled.parts, resampled.T, strict=True
        ):
            by_group[label].append((score, *rest))
    means, intervals = {}, {}
    for label, runs in by_group.items():
        scores, parts, resampled = zip(*runs, strict=True)
        means[label] = fmean(scores)
        # All seeds meet the same resamples of the rows, so more seeds shrink only their own part.
        intervals[label] = from_resamples(
            seeds[0].metric, scores, parts[0], np.mean(resampled, axis=0), CONFIDENCE_LEVEL
        )
    return means, intervals


def _spread(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else math.nan
