"""Corruptions on natural shortcuts: places in BAR, shared words in QQP.

natural.py runs this too, with frozen backbones. Each model trains on rows where the shortcut mostly
holds, and is tested on rows that contradict it.

BAR (Nam, Cha, Ahn, Lee and Shin, 2020) has 2,595 photos of six actions, in their usual places for
training and in unusual ones for testing. In the 8,600 Quora question pairs (Iyer et al., 2017),
those that share at least half of their words tend to be duplicates. The 677 pairs of PAWS (Zhang,
Baldridge and He, 2019) share nearly all of their words, whatever their label.

The worst group depends on the threshold. "AUROC against the overlap" does not: it ranks the
duplicates that share few words against the other pairs that share many.
"""

import argparse
from collections.abc import Iterable
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
from natural_tasks import MINILM, RESNET, read, read_images
from rivals import fit_baseline
from runner import (
    MEMORY,
    Run,
    arguments,
    clear_memory,
    collect,
    column,
    features,
    fit,
    print_table,
    spread,
)
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import Bunch

from skood import JTTClassifier, NURDClassifier, PoEClassifier
from skood.corruptions import NGramRandomization, PatchRandomization, ROIMask
from skood.metrics import worst_group_accuracy

BASELINE, KNOWN = "Baseline", "PoE, known overlap"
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
ONLY_FOR_QQP = {
    "PoE, n-grams, not balanced": PoEClassifier(
        biased_transform=NGramRandomization(), class_weight=None
    ),
    KNOWN: PoEClassifier(),
}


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
    methods = {f"{m}, {name}": cls(biased_transform=c) for (m, cls), (name, c) in pairs}
    return PLAIN | methods | (ONLY_FOR_QQP if task == "QQP" else {})


def scores_of_pairs(model: Any) -> dict[str, float]:
    test, paws = load("QQP").test, load("QQP").test_ood
    shuffled = NGramRandomization(random_state=0).transform(test.X)
    predicted, against = model.predict(test.X), test.y != test.group
    risk, of_shuffled = (model.predict_proba(X)[:, 1] for X in (test.X, shuffled))
    return {
        "Accuracy": np.mean(predicted == test.y),
        "Worst group": worst_group_accuracy(test.y, predicted, groups=test.group),
        "AUROC": roc_auc_score(test.y, risk),
        "AUROC against the overlap": roc_auc_score(test.y[against], risk[against]),
        "AUROC, words shuffled": roc_auc_score(test.y, of_shuffled),
        "PAWS balanced accuracy": balanced_accuracy_score(paws.y, model.predict(paws.X)),
    }


def evaluate(task: str, settings: dict, run: Run) -> dict:
    data = load(task)
    train = data.train
    model = clone(methods_of(task)["ERM" if run.method == BASELINE else run.method])
    model.set_params(module=data.module, memory=MEMORY, random_state=run.seed, **settings)
    fit(model, train.X, train.y, **({"nuisance": train.group} if run.method == KNOWN else {}))
    if run.method == BASELINE:
        rival = fit_baseline(features(model, train.X).numpy(), train.y, train.group, None, run.seed)
        model = make_pipeline(FunctionTransformer(partial(features, model)), *rival)
    if task == "BAR":
        result = {"Accuracy in unusual places": model.score(data.test.X, data.test.y)}
    else:
        result = scores_of_pairs(model)
    return {name: 100 * float(score) for name, score in result.items()}


def main(
    options: argparse.Namespace,
    tasks: Iterable[str] = tuple(CORRUPTIONS),
    chosen: list[str] | None = None,
    epochs: int | None = None,
) -> None:
    """Compare the `chosen` methods, or all. With `epochs`, fine-tune the backbones."""
    settings = {"max_epochs": epochs} if epochs else {"freeze_backbone": True}
    for task in tasks:
        title = f"{task}, fine-tuned for {epochs}" if epochs else task
        methods = [*([] if epochs else [BASELINE]), *methods_of(task)]
        methods = [method for method in methods if method in (chosen or methods)]
        runs = [Run(title, method, seed) for seed in options.seeds for method in methods]
        results = collect(runs, partial(evaluate, task, settings), options)
        names = list(results[runs[0]])
        rows = ([m, *(spread(column(results, title, m, name)) for name in names)] for m in methods)
        print_table([title, *names], rows)


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[0, 1, 2])
    parser.add_argument("--tasks", nargs="+", choices=CORRUPTIONS, default=list(CORRUPTIONS))
    parser.add_argument("--methods", nargs="+", help="by default, all")
    parser.add_argument("--fine-tune", type=int, metavar="EPOCHS", help="by default it is frozen")
    options = parser.parse_args()
    clear_memory(options)
    main(options, options.tasks, options.methods, options.fine_tune)
