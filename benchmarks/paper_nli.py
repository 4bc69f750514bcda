"""The corruptions paper's NLI tables, with BERT-base on all of MultiNLI: days on a GPU.

"hans" trains PoE and DFL and prints Tables 5, 15 and 16, which score the same models on HANS, ANLI
and CAD. "negation" trains JTT and prints Table 6. As in the paper, the n-gram size is chosen on
1,000 pairs of HANS's training set, or by the worst validation group. These things differ:

- Texts are truncated at 128 tokens.
- For PoE and DFL, a cross-fitted bag of words chooses the epoch. It also keeps DFL's class priors.
- JTT's first model always trains for two epochs on one random draw of the corruption. Its errors
  are found on another draw.
"""

import argparse
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from runner import Run, arguments, collect, fit, print_table, spread
from sklearn.base import clone
from sklearn.utils import Bunch
from skorch.callbacks import GradientNormClipping

from skood import DFLClassifier, ERMClassifier, JTTClassifier, PoEClassifier, datasets
from skood.corruptions import NGramRandomization, PremiseMask
from skood.metrics import hans_accuracy, worst_group_accuracy

SHARED = {"lr": 2e-5, "average_weights": False, "module__max_length": 128}
SETTINGS = {
    "hans": SHARED | {"optimizer": torch.optim.Adam, "batch_size": 8, "max_epochs": 3},
    "negation": SHARED
    | {
        "optimizer": torch.optim.AdamW,
        "optimizer__weight_decay": 0,
        "callbacks": [GradientNormClipping(1.0)],
        "batch_size": 32,
        "max_epochs": 5,
    },
}
PAPER = {
    "hans": "HANS: ERM 63.6; PoE 66.3 known, 66.7 n-grams, 64.5 mask; DFL 69.3, 68.4, 65.2",
    "negation": "worst group: ERM 67.9, vanilla JTT 71.3, premise mask 72.1, n-grams 74.3",
}
KNOWN = "known nuisance"


def rows_of_table(experiment: str, settings: dict, sizes: range) -> dict[str, list]:
    """Return each row's candidates, of which the best on validation rows is reported."""
    views = {"premise mask": [PremiseMask()], "n-grams": [NGramRandomization(n) for n in sizes]}
    rows = {"ERM": [ERMClassifier(**settings)]}
    if experiment == "hans":
        for name, method in {"PoE": PoEClassifier, "DFL": partial(DFLClassifier, gamma=2)}.items():
            for view, transforms in ({KNOWN: [None]} | views).items():
                rows[f"{name}, {view}"] = [
                    method(biased_transform=each, joint=True, **settings) for each in transforms
                ]
        return rows

    # The paper's identification model is BERT after two epochs, not a bag of words.
    first = ERMClassifier(**settings).set_params(
        max_epochs=min(2, settings["max_epochs"]), validation_fraction=None
    )
    for view, transforms in ({"vanilla": [None]} | views).items():
        rows[f"JTT, {view}"] = [
            JTTClassifier(
                biased_transform=each, biased_estimator=first, cv=None, upweight=6, **settings
            )
            for each in transforms
        ]
    return rows


def take(data: Bunch, n_rows: int | None) -> Bunch:
    rows = np.random.default_rng(0).permutation(len(data.y))[:n_rows]
    return Bunch(X=data.X[rows], y=data.y[rows], environment=data.environment[rows])


@cache
def load(experiment: str, n_rows: int | None) -> Bunch:
    if experiment == "negation":
        splits = dict(datasets.fetch_multinli(setup="jtt"))
    else:
        multinli, hans = datasets.fetch_multinli(), datasets.fetch_hans()
        splits = {
            "train": multinli.train,
            "val": multinli.val,
            "HANS training": take(hans.train, 1000),
            "HANS": hans.test,
            "ANLI": datasets.fetch_anli(splits=["test"]).test,
            "CAD": datasets.fetch_cad().test,
        }
    return Bunch(**{name: take(split, n_rows) for name, split in splits.items()})


def evaluate(options: argparse.Namespace, models: dict, run: Run) -> dict:
    data = load(options.experiment, options.rows)
    model = clone(models[run.method]).set_params(random_state=run.seed)
    if options.rows and model.get_params().get("joint"):
        model.set_params(cv=2, biased_max_epochs=1)
    arguments = {"X_val": data.val.X, "y_val": data.val.y}
    if options.experiment == "negation":
        arguments["groups_val"] = data.val.environment
    if KNOWN in run.method:
        overlaps = (datasets.word_overlap(split.X) for split in (data.train, data.val))
        arguments |= dict(zip(("nuisance", "nuisance_val"), overlaps, strict=True))
    result = fit(model, data.train.X, data.train.y, **arguments)

    if options.experiment == "negation":
        (validation, _), (worst, average) = (negation(model, data[s]) for s in ("val", "test"))
        scores = {"Worst group": worst, "Average": average}
    else:
        validation, test = (
            hans_accuracy(data[name].y, model.predict(data[name].X))
            for name in ("HANS training", "HANS")
        )
        scores = {"HANS": test}
        for name in ("ANLI", "CAD"):
            right, part = model.predict(data[name].X) == data[name].y, data[name].environment
            scores |= {f"{name} {each}": right[part == each].mean() for each in np.unique(part)}
    return result | {"validation": validation, "scores": scores}


def negation(model, split: Bunch) -> tuple[float, float]:
    predicted = model.predict(split.X)
    worst = worst_group_accuracy(split.y, predicted, groups=split.environment)
    return worst, np.mean(predicted == split.y)


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[0, 1, 2, 3])
    parser.set_defaults(jobs=1)
    parser.add_argument("experiment", choices=SETTINGS)
    parser.add_argument("--module", default="google-bert/bert-base-uncased")
    parser.add_argument("--rows", type=int, help="a trial: one epoch on this many rows, and n = 1")
    options = parser.parse_args()

    settings = SETTINGS[options.experiment] | {"module": options.module}
    task, sizes = f"{options.experiment}, {Path(options.module).name}", range(1, 5)
    if options.rows:
        settings, task, sizes = (
            settings | {"max_epochs": 1},
            f"{task}, {options.rows} rows",
            range(1, 2),
        )
    rows = rows_of_table(options.experiment, settings, sizes)
    models = {f"{row} {i}": model for row in rows for i, model in enumerate(rows[row])}
    runs = [Run(task, name, seed) for seed in options.seeds for name in models]
    results = collect(runs, partial(evaluate, options, models), options)

    def best(row: str, seed: int) -> dict:
        fits = (results[Run(task, f"{row} {i}", seed)] for i in range(len(rows[row])))
        return max(fits, key=lambda fit: fit["validation"])["scores"]

    def cell(row: str, name: str) -> str:
        return spread(100 * np.array([best(row, seed)[name] for seed in options.seeds]))

    names = list(best("ERM", options.seeds[0]))
    print_table([task, *names], ([row, *(cell(row, name) for name in names)] for row in rows))
    print(f"The paper, {PAPER[options.experiment]}")
