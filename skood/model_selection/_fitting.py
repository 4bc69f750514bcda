"""One estimator on one fold, as a worker runs it."""

import re
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from skorch.helper import SliceDataset
from torch.utils.data import Dataset, Subset

from skood._utils.sklearn_private import take_rows
from skood.metrics._metric import Metric
from skood.metrics._scorer import predict_for
from skood.model_selection._candidates import Candidate
from skood.model_selection._folds import Fold


@dataclass(frozen=True)
class Fit:
    y_pred: np.ndarray
    seconds: float
    warnings: list[str]


def fit_and_predict(
    candidate: Candidate,
    seed: int,
    number: int,
    fold: Fold,
    X: Any,
    y: np.ndarray,
    metadata: dict[str, Any],
    metric: Metric,
) -> Fit:
    train, test = fold
    try:
        with config_context(enable_metadata_routing=candidate.needs_routing), recording() as caught:
            model, X_train = candidate.seeded(seed), _take(X, train)
            params = {k: _take(metadata[v], train) for k, v in candidate.arguments.items()}
            start = time.perf_counter()
            model.fit(X_train, y[train], **params)
            seconds = time.perf_counter() - start
            if not metric.takes_labels and (unseen := np.setdiff1d(y, model.classes_).tolist()):
                raise ValueError(
                    f"{metric.name} needs a score for every class, but the training rows lack "
                    f"{unseen}. Use stratified folds, or a metric of labels such as accuracy."
                )
            y_pred = np.asarray(predict_for(metric, model, _take(X, test)))
    except Exception as error:
        raise RuntimeError(
            f"{candidate.name!r} failed at seed {seed}, fold {number} (counting from 0). "
            f"{type(error).__name__}: {error}"
        ) from error
    return Fit(y_pred, seconds, [str(warning.message) for warning in caught])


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
