"""BLOOD with its defaults on natural tasks, beside simple rivals and `RobustClassifier`.

Every model gets the same table, or the same pretrained features. "Groups" is a logistic regression
with each class in each group weighted equally. "BLOOD, linear" is the exact head that
freeze_backbone=True gives. The lesions and QQP were set aside while the defaults were chosen.

SKOOD_DATA must hold what natural_tasks.py reads. Features are kept between runs.
"""

import time
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import natural_tasks as tasks
import numpy as np
from regret import diabetes_at_known_sources
from rivals import fit_baseline
from runner import Run, arguments, collect, column, print_table, spread
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.utils import Bunch

from skood import BLOODClassifier, ERMClassifier, RobustClassifier
from skood.metrics import worst_group_accuracy

CUT, _CUT_ROWS = ", 3000 rows", 3000
RIVAL, ERM, BALANCED, BLOOD, LINEAR = "Groups", "ERM", "Balanced ERM", "BLOOD", "BLOOD, linear"
MODELS = {
    ERM: ERMClassifier,
    BALANCED: partial(ERMClassifier, class_weight="balanced"),
    BLOOD: BLOODClassifier,
    LINEAR: partial(BLOODClassifier, module__hidden_layer_sizes=()),
    "ERM, linear": partial(ERMClassifier, module__hidden_layer_sizes=()),
    "RobustClassifier": partial(RobustClassifier, verbose=0),
}
METHODS = [RIVAL, *MODELS]
TIMED = [(BLOOD, ERM), (BLOOD, BALANCED), (LINEAR, "ERM, linear")]


class Task(NamedTuple):
    splits: Callable[[int], list[tasks.Split]]
    has_new_sites: bool = False
    is_large: bool = True


TASKS = {
    "CelebA": Task(tasks.celeba),
    "Stormfront": Task(tasks.stormfront),
    "Adult": Task(tasks.adult),
    "Biographies": Task(tasks.biography_features),
    "Diabetes": Task(diabetes_at_known_sources),
    "QQP": Task(tasks.question_features),
    "Lesions": Task(tasks.lesion_features, is_large=False),
    "Diabetes, new source": Task(tasks.diabetes, True),
    "PACS": Task(tasks.pacs, True, False),
    "Heart disease": Task(tasks.heart_disease, True, False),
    "Brain scans": Task(tasks.brain_scans, True, False),
}


@lru_cache(1)
def splits(name: str, seed: int) -> list[tasks.Split]:
    found = TASKS[name.removesuffix(CUT)].splits(seed)
    if not name.endswith(CUT):
        return found
    rng = np.random.default_rng(seed)
    return [(tasks.take(a, rng.permutation(len(a.y)) < _CUT_ROWS), b) for a, b in found]


def scores(test: Bunch, proba: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    groups = test.get("scored_by", test.group)
    found = {
        "worst": worst_group_accuracy(test.y, predicted, groups=groups),
        "balanced": balanced_accuracy_score(test.y, predicted),
    }
    if proba.shape[1] == 2:
        own = [groups == each for each in np.unique(groups)]
        found["auroc"] = np.mean(
            [roc_auc_score(test.y[m], proba[m, 1]) for m in own if np.ptp(test.y[m])]
        )
    return {key: 100 * float(value) for key, value in found.items()}


def evaluate(run: Run) -> dict:
    """Return each figure as a list, with a value for each split."""
    warnings.simplefilter("ignore", UserWarning)
    figures = []
    for rows, test in splits(run.task, run.seed):
        start, unit = time.process_time(), rows.get("unit")
        if run.method == RIVAL:
            X, X_test = (each.get("encoded", each.X) for each in (rows, test))
            model = fit_baseline(X, rows.y, rows.group, unit, run.seed)
        else:
            groups, X_test = None if run.method in (ERM, BALANCED) else rows.group, test.X
            model = MODELS[run.method](random_state=run.seed)
            model.fit(rows.X, rows.y, groups=groups, split_groups=unit)
        result = {
            "cpu": time.process_time() - start,
            "shortcuts": len(getattr(model, "shortcut_accuracy_", ())),
        }
        figures.append(result | scores(test, model.predict_proba(X_test), model.predict(X_test)))
    return {key: [each[key] for each in figures] for key in figures[0]}


def print_results(results: dict[Run, dict]) -> None:
    def figure(name: str, method: str, key: str) -> np.ndarray:
        return column(results, name, method, key).mean(axis=1)

    def table(title: str, key: str, names: list[str], rival: str) -> None:
        rows = [
            [
                name,
                *(spread(figure(name, method, key)) for method in methods),
                spread(figure(name, BLOOD, key) - figure(name, rival, key)),
            ]
            for name in names
            if key != "auroc" or name != "PACS"
        ]
        print_table([title, *methods, f"BLOOD less {rival}"], rows)

    names, methods = ([*dict.fromkeys(run[k] for run in results)] for k in (0, 1))
    new = [name for name in names if TASKS[name.removesuffix(CUT)].has_new_sites]
    known = [name for name in names if name not in new]
    table("Worst group", "worst", known, RIVAL)
    table("AUROC within groups", "auroc", known, ERM)
    table("New sites: balanced accuracy", "balanced", new, BALANCED)
    table("New sites: worst class", "worst", new, BALANCED)
    table("New sites: AUROC", "auroc", new, BALANCED)
    rows = []
    for name in names:
        found = column(results, name, BLOOD, "shortcuts")
        ratios = (figure(name, a, "cpu").sum() / figure(name, b, "cpu").sum() for a, b in TIMED)
        rows.append(
            [name, f"{np.count_nonzero(found)} of {found.size}", *map("{:.2f}".format, ratios)]
        )
    times = (f"Time of {a} / {b}" for a, b in TIMED)
    print_table(["BLOOD", "Fits that cancel a shortcut", *times], rows)


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[10, 11, 12, 13, 14])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options = parser.parse_args()
    options.results /= "blood_natural"
    for name in options.tasks:
        splits(name, options.seeds[0])  # Compute the features once, before the workers start.
    names = [
        name + size for name in options.tasks for size in ["", CUT][: 1 + TASKS[name].is_large]
    ]
    runs = [Run(name, each, seed) for name in names for seed in options.seeds for each in METHODS]
    print_results(collect(runs, evaluate, options))
