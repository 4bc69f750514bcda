"""The exact head's path of penalties and whole fits of `RobustClassifier`, and how they grow.

`LogisticRegressionCV` has the same folds and penalties, on the number of threads that suits it.
"""

import os
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from natural_tasks import celeba
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from timing.ratios import Row, Skipped, in_turns, seconds

from skood import RobustClassifier
from skood._fitting.regressions import Loss, Regressions
from skood._inputs.data import Data
from skood._inputs.tables.rows import TableRows

N_ROWS, PENALTIES = 16_000, np.logspace(-2, -6, 9)
SMALL = {"rows": 2000, "columns": 200, "classes": 2}


def path(X: np.ndarray, y: np.ndarray, folds: list) -> None:
    """Go down all of the path, which a fit would leave once the held-out loss rises."""
    weight = np.ones(len(y))
    data = Data(TableRows(X), y, np.arange(2), weight)
    regressions = Regressions(torch.tensor(X), data, None, torch.device("cpu"))
    list(regressions._path([Loss(weight, weight)], folds, PENALTIES))
    regressions.fit(Loss(weight, weight), PENALTIES[4])


def rival(X: np.ndarray, y: np.ndarray, folds: list, n_threads: int) -> None:
    Cs = 1 / (PENALTIES * X.shape[1] * len(folds[0][0]))
    options = {"scoring": "neg_log_loss", "l1_ratios": (0,), "use_legacy_attributes": False}
    with threadpool_limits(n_threads):
        LogisticRegressionCV(Cs=Cs, cv=folds, **options).fit(X, y)


def whole(X: np.ndarray, y: np.ndarray, nuisance: np.ndarray) -> None:
    RobustClassifier(random_state=0, verbose=0, device="cpu").fit(X, y, nuisance=nuisance)


def make_table(rows: int, columns: int, classes: int) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    site = np.where(rng.random(rows) < 0.7, y, rng.integers(classes, size=rows))
    X = rng.normal(size=(rows, columns)).astype(np.float32)
    X[np.arange(rows), y] += 1.5
    X[np.arange(rows), -1 - site] += 3
    return X, y, site


def measure() -> Iterator[Row]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    tables = {name: make_table(**SMALL | {name: 10 * size}) for name, size in SMALL.items()}
    tables["small"] = make_table(**SMALL)
    times = in_turns({name: partial(seconds, whole, *table) for name, table in tables.items()}, 1)
    for name in SMALL:
        yield f"RobustClassifier, ten times the {name}", list(times[name] / times["small"]), 10

    if not Path(os.getenv("SKOOD_DATA", ""), "celeba").exists():
        raise Skipped("SKOOD_DATA has no CelebA")
    ((train, _),) = celeba(0)
    raw, y, sex = train.X[:N_ROWS], train.y[:N_ROWS], train.group[:N_ROWS]
    X, folds = StandardScaler().fit_transform(raw), list(StratifiedKFold(4).split(raw, y))
    works = {n: partial(rival, X, y, folds, n) for n in {1, torch.get_num_threads()}}
    works |= {"path": partial(path, X, y, folds), "whole": partial(whole, raw, y, sex)}
    times = in_turns({key: partial(seconds, work) for key, work in works.items()}, 3, False)
    ours, entire = times.pop("path"), times.pop("whole")
    best = min(times.values(), key=np.median)
    name = f"9 penalties, 4 folds, {N_ROWS:,} x {X.shape[1]} features / LogisticRegressionCV"
    yield name, list(ours / best), 0.4
    yield "A whole fit of RobustClassifier / the same", list(entire / best), 1
