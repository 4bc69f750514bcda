"""Fit each estimator on each fold, and keep what it predicts there."""

import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from skorch.helper import SliceDataset
from torch.utils.data import Dataset, Subset

from skood._evaluation.folds import Fold, on_each_fold
from skood._evaluation.metric import Metric
from skood._inputs.nuisance import Named
from skood._utils.sklearn_private import take_rows
from skood.model_selection._candidates import Candidate

_SCORES = ("predict_proba", "decision_function")


@dataclass(frozen=True)
class Fit:
    rows: np.ndarray  # that were tested
    scored: dict[str, np.ndarray]  # what each metric scores, by its name
    kept: dict[str, np.ndarray]  # the labels and the scores, by the method that gave them
    seconds: float
    warnings: list[str]


@dataclass(frozen=True)
class Run:
    """One estimator's fit on each fold of one seed."""

    seed: int
    fits: list[Fit]

    @cached_property
    def rows(self) -> np.ndarray:
        return np.concatenate([fit.rows for fit in self.fits])

    def scored(self, metric: Metric) -> np.ndarray:
        return np.concatenate([fit.scored[metric.name] for fit in self.fits])

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The predictions as the user gets them, in the order of the rows."""
        sizes = [len(fit.rows) for fit in self.fits]
        columns = {"row": self.rows, "fold": np.repeat(np.arange(len(sizes)), sizes)}
        for method in self.fits[0].kept:
            # A search may choose a model with probabilities in one fold, and without in another.
            if all(method in fit.kept for fit in self.fits):
                output = np.concatenate([fit.kept[method] for fit in self.fits])
                is_pair = method in _SCORES and output.shape[1:] == (2,)
                columns["y_score" if method in _SCORES else "y_pred"] = (
                    output[:, 1] if is_pair else output
                )
        order = np.argsort(columns["row"], kind="stable")
        return {name: values[order] for name, values in columns.items()}


def fit_all(
    candidates: dict[str, Candidate],
    folds: dict[int, list[Fold]],
    X: Any,
    y: np.ndarray,
    metadata: dict[str, Any],
    metrics: list[Metric],
    n_jobs: int | None,
    verbose: int | str,
) -> dict[str, list[Run]]:
    """Return each estimator's run for each seed."""
    tasks = [(seed, number, fold) for seed in folds for number, fold in enumerate(folds[seed])]
    if verbose:
        n_folds, seeds = len(tasks) / len(folds), f"{len(folds)} seed{'s' * (len(folds) > 1)}"
        plan = f"{len(candidates)} estimators x {n_folds:g} fold{'s' * (n_folds > 1)} x {seeds}"
        print(f"compare will make {len(tasks) * len(candidates)} fits: {plan}.", file=sys.stderr)
    job = partial(_fit_and_predict, X=X, y=y, metadata=metadata, metrics=metrics)
    done = on_each_fold(job, list(candidates.values()), tasks, "compare", n_jobs, verbose)
    return {
        name: [Run(seed, list(islice(fits, len(folds[seed])))) for seed in folds]
        for name, fits in zip(candidates, map(iter, done), strict=True)
    }


def _fit_and_predict(
    candidate: Candidate,
    task: tuple[int, int, Fold],
    X: Any,
    y: np.ndarray,
    metadata: dict[str, Any],
    metrics: list[Metric],
) -> Fit:
    seed, number, (train, test) = task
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
    return Fit(test, *outputs, seconds, [str(warning.message) for warning in caught])


def _predict(
    model: Any, X: Any, classes: np.ndarray, metrics: list[Metric]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Call each of the model's methods at most once."""
    call = cache(lambda method: np.asarray(getattr(model, method)(X)))
    unseen = np.setdiff1d(classes, getattr(model, "classes_", classes)).tolist()
    scored = {}
    for metric in metrics:
        if unseen and not metric.takes_labels:
            raise ValueError(
                f"{metric.name} needs a score for every class, but the training rows lack "
                f"{unseen}. Use stratified folds, or a metric of labels such as accuracy."
            )
        scored[metric.name] = metric.output_of(model, call)
    kept = {}
    for methods in [("predict",), () if unseen else _SCORES]:
        for method in methods:
            # No metric needs this output, or it would have failed above.
            with suppress(Exception):
                kept[method] = call(method)
                break
    return scored, kept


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


def count_warnings(runs: list[Run]) -> dict[str, int]:
    """Count the fits that gave each warning. Those that differ only in figures count as one."""
    first: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for fit in (fit for run in runs for fit in run.fits):
        texts = (first.setdefault(re.sub(r"\d[\d.,]*", "0", text), text) for text in fit.warnings)
        counts.update(list(dict.fromkeys(texts)))
    return dict(counts)


def _take(values: Any, rows: np.ndarray) -> Any:
    """Select rows by position, and read no image. A suspect serves any rows."""
    if isinstance(values[0] if isinstance(values, list | tuple) else values, Named):
        return values
    if isinstance(values, SliceDataset | torch.Tensor):
        return values[rows]
    if isinstance(values, Dataset):
        return Subset(values, rows.tolist())
    return take_rows(values, rows)
