"""Fit each (task, method, seed) once, keep each result as it ends, and print tables of them."""

import argparse
import json
import shutil
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.utils import Bunch

RESULTS = Path(__file__).parent / "results"
MEMORY = RESULTS / "memory"

_FEATURES: dict[tuple, torch.Tensor] = {}


class Run(NamedTuple):
    """`seed` draws the data, and seeds the model."""

    task: str
    method: str
    seed: int


def arguments(description: str | None, seeds: list[int]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds)
    parser.add_argument(
        "--jobs", type=int, default=2, help="fits at a time; several get a thread each"
    )
    parser.add_argument("--results", type=Path, default=RESULTS, help="the folder to save them in")
    parser.add_argument("--resume", action="store_true", help="reuse saved results, of any code")
    return parser


def clear_memory(options: argparse.Namespace) -> None:
    """The estimators' cache does not know when skood's code has changed."""
    if not options.resume:
        shutil.rmtree(MEMORY, ignore_errors=True)


def collect(
    runs: Iterable[Run], evaluate: Callable[[Run], dict], options: argparse.Namespace
) -> dict[Run, dict]:
    """Return `evaluate` of each run, which is saved as soon as it ends."""
    options.results.mkdir(exist_ok=True, parents=True)
    paths = {run: options.results / _file_name(run) for run in runs}
    if options.jobs > 1:
        evaluate = _importable(evaluate)
    Parallel(options.jobs, batch_size=1)(
        delayed(_save)(evaluate, run, path, options.jobs)
        for run, path in paths.items()
        if not (options.resume and path.exists())
    )
    return {run: json.loads(path.read_text()) for run, path in paths.items()}


def measure(
    runs: Iterable[Run],
    tasks: dict[str, Callable[..., Bunch]],
    methods: dict[str, Any],
    options: argparse.Namespace,
) -> dict[Run, dict]:
    """Return each run's usual and flipped accuracy in percent, and the seconds of its fit."""
    return collect(runs, partial(_usual_and_flipped, tasks, methods), options)


def fit(model: Any, *args: Any, **kwargs: Any) -> dict:
    """Fit `model`, and return how that went."""
    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(*args, **kwargs)
    return {
        "seconds": time.perf_counter() - start,
        "rule": model.selection_rule_,
        "epoch": model.best_epoch_,
        "biased": getattr(model, "biased_accuracy_", None),
        "warnings": [str(warning.message) for warning in caught],
    }


@torch.no_grad()
def features(model: Any, X: np.ndarray) -> torch.Tensor:
    """Return what a frozen model's head sees. Such models share their backbone, which runs once."""
    if (key := (model.module, joblib.hash(X))) not in _FEATURES:
        parts = []
        with _head(model).register_forward_pre_hook(lambda _, x: parts.append(x[0].cpu())):
            # Unlike the estimator, its net goes through the rows in their order.
            model.net_.predict_proba(X)
        _FEATURES[key] = torch.cat(parts)
    return _FEATURES[key]


@torch.no_grad()
def predict(model: Any, X: np.ndarray) -> np.ndarray:
    """Return `model.predict(X)`, from shared `features` if its backbone is frozen."""
    if not model.freeze_backbone:
        return model.predict(X)
    head = _head(model)
    return model.classes_[head(features(model, X).to(head.weight.device)).argmax(dim=1).cpu()]


def column(results: dict[Run, dict], task: str, method: str, key: str) -> np.ndarray:
    return np.array([result[key] for run, result in results.items() if run[:2] == (task, method)])


def spread(values: np.ndarray) -> str:
    """Format the mean and the sample standard deviation."""
    return f"{values.mean():.1f}" + (f" ± {values.std(ddof=1):.1f}" if len(values) > 1 else "")


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        print("| " + " | ".join(row) + " |", flush=True)
    print()


def _head(model: Any) -> torch.nn.Linear:
    return [layer for layer in model.module_.modules() if isinstance(layer, torch.nn.Linear)][-1]


def _file_name(run: Run) -> str:
    return "-".join(map(str, run)).replace(" ", "_").replace("%", "") + ".json"


def _importable(evaluate: Callable) -> Callable:
    """A worker cannot find the cached functions of `__main__`, so it imports the script by name."""
    if isinstance(evaluate, partial):
        return partial(_importable(evaluate.func), *evaluate.args, **evaluate.keywords)
    if evaluate.__module__ != "__main__":
        return evaluate
    return getattr(import_module(Path(sys.argv[0]).stem), evaluate.__name__)


def _save(evaluate: Callable[[Run], dict], run: Run, path: Path, n_jobs: int) -> None:
    if n_jobs > 1:
        torch.set_num_threads(1)
    unfinished = path.with_suffix(".part")
    unfinished.write_text(json.dumps(evaluate(run)))
    unfinished.replace(path)


def _usual_and_flipped(tasks: dict[str, Callable[..., Bunch]], methods: dict, run: Run) -> dict:
    data = tasks[run.task](random_state=run.seed)
    model = clone(methods[run.method]).set_params(random_state=run.seed)
    groups = data.train.environment if "n_environments" in model.get_params() else None
    result = fit(model, data.train.X, data.train.y, groups=groups)
    usual, flipped = (100 * model.score(t.X, t.y) for t in (data.test, data.test_flipped))
    return result | {"usual": usual, "flipped": flipped, "robust": min(usual, flipped)}
