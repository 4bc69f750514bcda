"""Deal the rows into folds that keep each cluster whole, and run a job on each fold."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from skood._utils.messages import progress_bar

Fold = tuple[np.ndarray, np.ndarray]  # the positions to train on, and those held out
_Result = TypeVar("_Result")


def deal(
    strata: np.ndarray, clusters: np.ndarray | None, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each row's fold. With fewer clusters than folds, the last folds stay empty."""
    cluster, rank = rank_clusters(strata, clusters, rng)
    return rank[cluster] % n_folds


def rank_clusters(
    strata: np.ndarray, clusters: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's cluster, numbered from 0, and each cluster's rank: by stratum, then random.

    scikit-learn's StratifiedGroupKFold loops over groups in Python, which is slow for the tens
    of thousands of patients that are usual here.
    """
    cluster = np.arange(len(strata))
    if clusters is not None:
        cluster = np.unique(clusters, return_inverse=True)[1]
    # A cluster stands in the rarest stratum among its rows, as that is the one to spread evenly.
    rarest_first = np.argsort(np.bincount(strata)[strata], kind="stable")
    first_row = rarest_first[np.unique(cluster[rarest_first], return_index=True)[1]]
    order = np.lexsort((rng.random(len(first_row)), strata[first_row]))
    return cluster, np.argsort(order)


def draw_evenly(classes: np.ndarray, size: int | None, rng: np.random.Generator) -> np.ndarray:
    """Return sorted positions. The classes take turns to give a random row, while each has any."""
    turns = np.empty(len(classes))
    for code in np.unique(classes):
        members = np.flatnonzero(classes == code)
        turns[members] = rng.permutation(len(members)) + rng.random()
    return np.sort(turns.argsort()[:size])


def on_each_fold(
    fit_and_predict: Callable[[Any, Any], _Result],
    candidates: Sequence,
    folds: Sequence,
    title: str,
    n_jobs: int | None,
    verbose: int | str,
) -> list[list[_Result]]:
    """Return what each candidate gives on each fold."""
    # The candidates take turns, so that one that cannot fit says so early.
    jobs = (delayed(fit_and_predict)(candidate, fold) for fold in folds for candidate in candidates)
    parallel = _ParallelWithBar(n_jobs)
    parallel.bar = progress_bar(title, len(candidates) * len(folds), "fit", verbose)
    # Threads that record warnings at once undo each other's changes out of order, and would leave
    # every later warning swallowed.
    with parallel.bar, warnings.catch_warnings():
        done = parallel(jobs)
    return [done[number :: len(candidates)] for number in range(len(candidates))]


class _ParallelWithBar(Parallel):
    """Not every backend can return its results one by one, but all of them call this hook."""

    bar: tqdm

    def print_progress(self) -> None:
        self.bar.update(self.n_completed_tasks - self.bar.n)
