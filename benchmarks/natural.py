"""Shortcuts and shifts that nobody planted: each method with its defaults, beside the baseline.

The baseline is a logistic regression with each class in each group weighted equally. SKOOD_DATA
must hold the folders that natural_tasks.py and natural_corruptions.py read.
"""

from functools import lru_cache
from itertools import product

import natural_corruptions
import natural_tasks as tasks
import numpy as np
from rivals import fit_baseline
from runner import Run, arguments, clear_memory, collect, column, fit, print_table, spread
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Bunch
from torch import nn

import skood
from skood.metrics import worst_group_accuracy

TASKS = {
    "CelebA": tasks.celeba,
    "Stormfront": tasks.stormfront,
    "Adult": tasks.adult,
    "Diabetes": tasks.diabetes,
}
# The same features under a linear head, as freeze_backbone=True trains it.
HEADS = {f"{name}, linear head": name for name in ("CelebA", "Stormfront")}

BASELINE = "Baseline"
# Each has the argument of `fit` that gets the groups, if any does.
METHODS = {
    "ERM": (skood.ERMClassifier(), None),
    "ERM, balanced": (skood.ERMClassifier(class_weight="balanced"), None),
    "BLOOD": (skood.BLOODClassifier(), "groups"),
    "GroupDRO": (skood.GroupDROClassifier(), "groups"),
    "IRM": (skood.IRMClassifier(), "groups"),
    "PI": (skood.PIClassifier(), "groups"),
    "XRM": (skood.XRMClassifier(), None),
    "Vanilla JTT": (skood.JTTClassifier(), None),
    "NURD, known groups": (skood.NURDClassifier(), "nuisance"),
    "JTT, known groups": (skood.JTTClassifier(), "nuisance"),
    "PoE, known groups": (skood.PoEClassifier(), "nuisance"),
    "DFL, known groups": (skood.DFLClassifier(), "nuisance"),
}
RIVALS = [BASELINE, "ERM", "ERM, balanced"]
ON_HEADS = [*RIVALS[1:], "BLOOD", "Vanilla JTT", "NURD, known groups"]

# The worst group's accuracy for each attribute, in Table 5 of the BLOOD paper.
ATTRIBUTES = ["Attractive", "Black_Hair", "Brown_Hair", "Bushy_Eyebrows"]
PAPER = {
    "ERM": [67.2, 76.0, 43.7, 72.7],
    "GroupDRO": [90.8, 89.6, 64.4, 72.7],
    "BLOOD": [89.9, 88.2, 74.7, 90.6],
}


def methods_of(task: str) -> list[str]:
    return ON_HEADS if task in HEADS else [BASELINE, *METHODS]


@lru_cache(1)
def splits(task: str, seed: int) -> list[tasks.Split]:
    return TASKS[task](seed)


def train(run: Run, rows: Bunch) -> BaseEstimator:
    if run.method == BASELINE:
        return fit_baseline(rows.X, rows.y, rows.group, rows.get("unit"), run.seed)
    model, argument = METHODS[run.method]
    model = clone(model).set_params(random_state=run.seed)
    if run.task in HEADS:
        head = nn.Linear(rows.X.shape[1], len(np.unique(rows.y)))
        model.set_params(module=nn.Sequential(nn.Identity(), head), freeze_backbone=True)
    known = {argument: rows.group} if argument else {}
    fit(model, rows.X, rows.y, split_groups=rows.get("unit"), **known)
    return model


def evaluate(run: Run) -> dict:
    ((rows, test),) = splits(HEADS.get(run.task, run.task), run.seed)
    if run.method == BASELINE:
        rows, test = (Bunch(**part | {"X": part.get("encoded", part.X)}) for part in (rows, test))
    model = train(run, rows)
    proba, predicted = model.predict_proba(test.X), model.predict(test.X)
    by = {"worst": test.group} | {a: test.attributes[a] for a in ATTRIBUTES if "attributes" in test}
    result = {name: worst_group_accuracy(test.y, predicted, groups=by[name]) for name in by}
    result["accuracy"] = np.mean(predicted == test.y)
    result["risk"] = proba[:, 1].mean() / np.mean(test.y == model.classes_[1])
    return {name: 100 * float(value) for name, value in result.items()}


def print_results(results: dict[Run, dict]) -> None:
    def cell(task: str, method: str, key: str) -> str:
        values = column(results, HEADS.get(task, task) if method == BASELINE else task, method, key)
        return spread(values) if len(values) else ""

    def table(title: str, key: str, names: list[str], methods: list[str]) -> None:
        print_table([title, *names], ([m, *(cell(t, m, key) for t in names)] for m in methods))

    table("Worst group", "worst", list(TASKS), [BASELINE, *METHODS])
    table("Worst group", "worst", list(HEADS), [BASELINE, *ON_HEADS])
    table("Mean probability / prevalence", "risk", list(TASKS), [BASELINE, *METHODS])
    table("Accuracy", "accuracy", list(TASKS), [*RIVALS, "BLOOD", "Vanilla JTT"])

    methods = [*RIVALS, "GroupDRO", "BLOOD"]
    rows = [[m, *(cell("CelebA", m, each) for each in ATTRIBUTES)] for m in methods]
    rows += [[f"{method} in the paper", *map(str, row)] for method, row in PAPER.items()]
    print_table(["CelebA, worst group by", *ATTRIBUTES], rows)


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[0, 1, 2])
    parser.add_argument("--part", choices=["groups", "corruptions"], help="by default, both")
    parser.add_argument("--methods", nargs="+", choices=[BASELINE, *METHODS], help="with groups")
    options = parser.parse_args()
    if options.part != "corruptions":
        for name in TASKS:
            splits(name, options.seeds[0])  # Compute the features once, before the workers start.
        pairs = product(options.seeds, [*TASKS, *HEADS])
        runs = [Run(task, method, seed) for seed, task in pairs for method in methods_of(task)]
        runs = [run for run in runs if run.method in (options.methods or [run.method])]
        print_results(collect(runs, evaluate, options))
    if options.part != "groups":
        clear_memory(options)
        natural_corruptions.main(options)
