"""A metric's value on some rows, and on bootstrap resamples of their clusters."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from joblib import effective_n_jobs
from sklearn.utils import gen_even_slices
from sklearn.utils.parallel import Parallel, delayed

from skood._evaluation.formulas import Formula, formula_for
from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions

_VALUES_AT_ONCE, _DRAWS_AT_ONCE = 2**16, 2**19


@dataclass(eq=False)
class Score:
    """The `value` of `metric` on `data`. `resampled` is NaN where a resample has no value."""

    metric: Metric
    data: Predictions
    value: float
    resampled: np.ndarray = field(default_factory=lambda: np.empty(0))


def resample(
    scores: Sequence[Score], n_clusters: int, n_resamples: int, seed: int, n_jobs: int | None = 1
) -> None:
    """Fill in each score's `resampled`. One seed gives all the same draws, which pairs them."""
    if effective_n_jobs(n_jobs) == 1:
        rows = _on_resamples(scores, n_clusters, n_resamples, seed)
    else:
        # Drawing takes longer than scoring, so each worker draws once for all of its scores.
        shares = gen_even_slices(len(scores), effective_n_jobs(n_jobs))
        jobs = (delayed(_on_resamples)(scores[s], n_clusters, n_resamples, seed) for s in shares)
        rows = np.concatenate(Parallel(n_jobs)(jobs))
    for score, row in zip(scores, rows, strict=True):
        score.resampled = row


def _on_resamples(
    scores: Sequence[Score], n_clusters: int, n_resamples: int, seed: int
) -> np.ndarray:
    scorers = [(_scorer(each.metric, each.data), each.data.cluster_codes) for each in scores]
    blocks = [np.empty((len(scores), 0))]
    with warnings.catch_warnings():
        # The scores themselves have given any warning that is about the user's data.
        warnings.simplefilter("ignore")
        for counts in _draws(n_clusters, n_resamples, max(len(s.data) for s in scores), seed):
            blocks.append(np.stack([score(counts.take(of, 1)) for score, of in scorers]))
    return np.hstack(blocks)


def _draws(n_clusters: int, n_resamples: int, n_rows: int, seed: int) -> Iterator[np.ndarray]:
    """Yield how often each cluster is drawn, for as many resamples at once as suit the cache."""
    rng = np.random.default_rng(seed)
    at_once = max(1, min(_VALUES_AT_ONCE // n_rows, _DRAWS_AT_ONCE // n_clusters))
    for start in range(0, n_resamples, at_once):
        size = min(at_once, n_resamples - start)
        drawn = rng.integers(n_clusters, size=(size, n_clusters))
        drawn += n_clusters * np.arange(size)[:, None]
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


def _scorer(metric: Metric, data: Predictions) -> Formula:
    """Return a function from how often each row is drawn to the scores."""
    if (formula := formula_for(metric, data)) is None:
        return lambda counts: np.array([_on_copies(metric, data, each) for each in counts])
    if data.weights is None:
        return lambda counts: metric.sign * formula(counts)
    return lambda counts: metric.sign * formula(counts * data.weights)


def _on_copies(metric: Metric, data: Predictions, counts: np.ndarray) -> float:
    drawn = data[np.repeat(np.arange(len(data)), counts.astype(np.intp))]
    if not (len(drawn) and metric.can_score(drawn.y_true)):
        return math.nan
    try:
        return metric(drawn)
    except Exception:
        # A user's function may need a class that this resample has lost.
        if np.isin(data.y_true, drawn.y_true).all():
            raise
        return math.nan
