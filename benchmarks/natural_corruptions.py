"""Corruptions on natural shortcuts, with frozen backbones: places in BAR, shared words in QQP.

natural.py runs this. Each model trains on rows where the shortcut mostly holds, and is tested on
rows that were collected to contradict it.

BAR (Nam, Cha, Ahn, Lee and Shin, 2020) has 2,595 photos of six actions, in their usual places for
training and in unusual ones for testing. In the 8,600 Quora question pairs (Iyer et al., 2017),
those that share at least half of their words tend to be duplicates. The 677 pairs of PAWS (Zhang,
Baldridge and He, 2019) share nearly all of their words, whatever their label.
"""

import argparse
from functools import cache
from itertools import product

import numpy as np
from natural_tasks import MINILM, RESNET, read, read_images
from rivals import fit_baseline
from runner import MEMORY, Run, collect, column, features, fit, predict, print_table, spread
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils import Bunch

from skood import JTTClassifier, NURDClassifier, PoEClassifier
from skood.corruptions import NGramRandomization, PatchRandomization, ROIMask
from skood.metrics import worst_group_accuracy

BASELINE = "Baseline"
# With nothing to adjust for, PoE is ERM exactly, and it can share the others' features.
PLAIN = {
    "ERM": PoEClassifier(class_weight=None),
    "ERM, balanced": PoEClassifier(class_weight="balanced"),
    "Vanilla JTT": JTTClassifier(),
}
CORRUPTIONS = {
    "BAR": {"patches": PatchRandomization(), "ROI mask": ROIMask()},
    "QQP": {"n-grams": NGramRandomization()},
}
METHODS = {"NURD": NURDClassifier, "JTT": JTTClassifier, "PoE": PoEClassifier}


@cache
def load(task: str) -> Bunch:
    if task == "BAR":
        table, X = read("bar/metadata.csv.gz"), read_images("bar", 128)
        group, module = table.place, RESNET
    else:
        table = read("qqp_paws/data.csv.gz", keep_default_na=False)
        X, group, module = table[["sentence1", "sentence2"]].to_numpy(), table.high_overlap, MINILM
    parts = {name: (table.split == name).to_numpy() for name in table.split.unique()}
    y, group = table.label.to_numpy(), group.to_numpy()
    rows = {name: Bunch(X=X[part], y=y[part], group=group[part]) for name, part in parts.items()}
    return Bunch(module=module, **rows)


def methods_of(task: str) -> dict:
    pairs = product(METHODS.items(), CORRUPTIONS[task].items())
    return PLAIN | {f"{m}, {name}": cls(biased_transform=c) for (m, cls), (name, c) in pairs}


def scores(task: str, predict) -> dict[str, float]:
    data = load(task)
    test, predicted = data.test, predict(data.test.X)
    if task == "BAR":
        return {"Accuracy in unusual places": np.mean(predicted == test.y)}
    paws, on_paws = data.test_ood, predict(data.test_ood.X)
    return {
        "QQP accuracy": np.mean(predicted == test.y),
        "QQP worst group": worst_group_accuracy(test.y, predicted, groups=test.group),
        "PAWS accuracy": np.mean(on_paws == paws.y),
        "PAWS balanced accuracy": balanced_accuracy_score(paws.y, on_paws),
    }


def evaluate(run: Run) -> dict:
    data = load(run.task)
    train = data.train
    model = clone(methods_of(run.task)["ERM" if run.method == BASELINE else run.method])
    model.set_params(module=data.module, freeze_backbone=True, memory=MEMORY, random_state=run.seed)
    fit(model, train.X, train.y)
    if run.method == BASELINE:
        rival = fit_baseline(features(model, train.X).numpy(), train.y, train.group, None, run.seed)
        result = scores(run.task, lambda X: rival.predict(features(model, X).numpy()))
    else:
        result = scores(run.task, lambda X: predict(model, X))
    return {name: 100 * float(score) for name, score in result.items()}


def main(options: argparse.Namespace) -> None:
    for task in CORRUPTIONS:
        methods = [BASELINE, *methods_of(task)]
        runs = [Run(task, method, seed) for seed in options.seeds for method in methods]
        results = collect(runs, evaluate, options)
        names = list(results[runs[0]])
        rows = ([m, *(spread(column(results, task, m, name)) for name in names)] for m in methods)
        print_table([task, *names], rows)
