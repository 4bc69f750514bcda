"""Fit each estimator on each fold, and keep what it predicts there."""

import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from sklearn.utils.parallel import Parallel, delayed
from skorch.helper import SliceDataset
from torch.utils.data import Dataset, Subset
from tqdm import tqdm

from skood._utils.display import progress_bar
from skood._utils.sklearn_private import take_rows
from skood.metrics._metric import Metric
from skood.metrics._scorer import method_for, oriented
from skood.model_selection._candidates import Candidate
from skood.model_selection._folds import Fold

_SCORES = ("predict_proba", "decision_function")


@dataclass(frozen=True)
class Fit:
    scored: list[np.ndarray]  # what each metric scores
    kept: dict[str, np.ndarray]  # the labels and the scores, by the method that gave them
    seconds: float
    warnings: list[str]


def fit_all(
    candidates: dict[str, Candidate],
    folds: dict[int, list[Fold]],
    X: Any,
    y: np.ndarray,
    metadata: dict[str, Any],
    metrics: list[Metric],
    n_jobs: int | None,
    verbose: int | str,
) -> dict[str, dict[int, list[Fit]]]:
    """Return the fits by name, seed and fold."""
    # The estimators take turns, so that one that cannot fit says so early.
    tasks = [
        (candidate, seed, number, fold)
        for seed in folds
        for number, fold in enumerate(folds[seed])
        for candidate in candidates.values()
    ]
    if verbose:
        n_folds = len(tasks) / len(candidates) / len(folds)
        seeds = f"{len(folds)} seed{'s' * (len(folds) > 1)}"
        plan = f"{len(candidates)} estimators x {n_folds:g} fold{'s' * (n_folds > 1)} x {seeds}"
        print(f"compare will make {len(tasks)} fits: {plan}.", file=sys.stderr)
    # Threads that record warnings at once undo each other's changes out of order, and would leave
    # every later warning swallowed.
    with progress_bar("compare", len(tasks), "fit", verbose) as bar, warnings.catch_warnings():
        parallel = _ParallelWithBar(n_jobs)
        parallel.bar = bar
        done = parallel(delayed(fit_and_predict)(*task, X, y, metadata, metrics) for task in tasks)
    fits: dict[str, dict[int, list[Fit]]] = {n: {seed: [] for seed in folds} for n in candidates}
    for (candidate, seed, _, _), fit in zip(tasks, done, strict=True):
        fits[candidate.name][seed].append(fit)
    return fits


class _ParallelWithBar(Parallel):
    """Not every backend can return its results one by one, but all of them call this hook."""

    bar: tqdm

    def print_progress(self) -> None:
        self.bar.update(self.n_completed_tasks - self.bar.n)


def fit_and_predict(
    candidate: Candidate,
    seed: int,
    number: int,
    fold: Fold,
    X: Any,
    y: np.ndarray,
    metadata: dict[str, Any],
    metrics: list[Metric],
) -> Fit:
    train, test = fold
    try:
        with config_context(enable_metadata_routing=candidate.needs_routing), recording() as caught:
            model, X_train = candidate.seeded(seed), _take(X, train)
            params = {k: _take(metadata[v], train) for k, v in candidate.arguments.items()}
            start = time.perf_counter()
            model.fit(X_train, y[train], **params)
            seconds = time.perf_counter() - start
            outputs = _predict(model, _take(X, test), np.unique(y), metrics)
    except Exception as error:
        raise RuntimeError(
            f"{candidate.name!r} failed at seed {seed}, fold {number} (counting from 0). "
            f"{type(error).__name__}: {error}"
        ) from error
    return Fit(*outputs, seconds, [str(warning.message) for warning in caught])


def _predict(
    model: Any, X: Any, classes: np.ndarray, metrics: list[Metric]
) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """Call each of the model's methods at most once."""
    call = cache(lambda method: np.asarray(getattr(model, method)(X)))
    unseen = np.setdiff1d(classes, getattr(model, "classes_", classes)).tolist()
    scored = []
    for metric in metrics:
        if unseen and not metric.takes_labels:
            raise ValueError(
                f"{metric.name} needs a score for every class, but the training rows lack "
                f"{unseen}. Use stratified folds, or a metric of labels such as accuracy."
            )
        method = method_for(metric, model)
        scored.append(oriented(metric, method, call(method), model))
    kept = {}
    for methods in [("predict",), () if unseen else _SCORES]:
        for method in methods:
            # No metric needs this output, or it would have failed above.
            with suppress(Exception):
                kept[method] = call(method)
                break
    return scored, kept


def out_of_fold(fits: list[Fit], folds: list[Fold]) -> dict[str, np.ndarray]:
    """Return one seed's predictions as columns, in the order of the rows."""
    tests = [test for _, test in folds]
    columns = {
        "row": np.concatenate(tests),
        "fold": np.repeat(np.arange(len(tests)), list(map(len, tests))),
    }
    for method in fits[0].kept:
        # A search may choose a model with probabilities in one fold, and without in another.
        if all(method in fit.kept for fit in fits):
            output = np.concatenate([fit.kept[method] for fit in fits])
            is_pair = method in _SCORES and output.shape[1:] == (2,)
            columns["y_score" if method in _SCORES else "y_pred"] = (
                output[:, 1] if is_pair else output
            )
    order = np.argsort(columns["row"], kind="stable")
    return {name: values[order] for name, values in columns.items()}


@contextmanager
def recording() -> Iterator[list[warnings.WarningMessage]]:
    """Record every warning that the user's filters would show, repeats included."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filters = [
            (action if action in ("ignore", "error") else "always", *rest)  # type: ignore[misc]
            for action, *rest in warnings.filters
        ]
        warnings.simplefilter("always", append=True)
        yield caught


def count_warnings(fits: list[Fit]) -> dict[str, int]:
    """Count the fits that gave each warning. Those that differ only in figures count as one."""
    first: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for fit in fits:
        texts = (first.setdefault(re.sub(r"\d[\d.,]*", "0", text), text) for text in fit.warnings)
        counts.update(list(dict.fromkeys(texts)))
    return dict(counts)


def _take(values: Any, rows: np.ndarray) -> Any:
    """Select rows by position, and read no image."""
    if isinstance(values, SliceDataset | torch.Tensor):
        return values[rows]
    if isinstance(values, Dataset):
        return Subset(values, rows.tolist())
    return take_rows(values, rows)
