"""`RobustClassifier` with its defaults, told less and less, on raw images, texts and frames.

Its rivals get the pretrained features that it uses, under a linear head. natural.py has the same
splits, but its own features and a network with hidden layers, so its ERM has other figures.

SKOOD_DATA must hold what natural_tasks.py and photos.py read. Features are kept between runs.
"""

import time
import warnings
from functools import cache, lru_cache
from itertools import product
from os import environ
from pathlib import Path

import natural_tasks as tasks
import numpy as np
import photos
from baseline import fit_baseline
from corruption_grid import name_of
from runner import RESULTS, Run, arguments, collect, column, print_table, spread
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils import Bunch

from skood import ERMClassifier, RobustClassifier
from skood import corruptions as c
from skood.datasets import fetch_colored_mnist
from skood.feature_extraction import FrozenFeatures
from skood.inspection import zero_shot_labels
from skood.metrics import worst_group_accuracy

KEPT = RESULTS / "features"
DINO = "facebook/dinov2-small"
# What RobustClassifier chooses for each task, for its rivals to use too.
BACKBONES = {
    "CelebA": {"module": DINO, "image_size": 70},
    "Stormfront": {"module": tasks.MINILM},
    "PACS": {"module": DINO, "image_size": 98},
    "Biographies": {"module": tasks.MINILM},
    "Lesions": {"module": DINO, "image_size": (126, 168)},
    "Photos": {"module": DINO, "image_size": 98},
}
BASELINE, ERM, BALANCED = "Baseline", "ERM", "ERM, balanced"
GROUPS, ALL_ROWS, FEW_ROWS = "Every row, as groups", "Every row, as nuisance", "200 rows"
WORDS, NOTHING, LIST = "Only words", "Nothing", "All four"
LADDER = [BASELINE, ERM, BALANCED, NOTHING, WORDS, FEW_ROWS, ALL_ROWS, GROUPS]
CORRUPTIONS = {
    name_of(each): each
    for each in (c.PatchRandomization(), c.ROIMask(), c.FrequencyFilter(), c.RandomResizedCrop())
}
METHODS = {
    "CelebA": LADDER,
    "Stormfront": LADDER,
    "Adult": [method for method in LADDER if method != WORDS],
    "Colored MNIST": [NOTHING],
    "Noisy MNIST": [ERM, NOTHING],
    "Diabetes": [BALANCED, NOTHING, ALL_ROWS, GROUPS],
    "Biographies": [BALANCED, NOTHING],
    "Lesions": [BALANCED, NOTHING],
    "PACS": [BALANCED, NOTHING],
    "Photos": [BALANCED, *CORRUPTIONS, LIST],
}
_SHARE_WRONG = 0.05

images = cache(tasks.read_images)


def split(rows: Bunch, training) -> tuple[Bunch, Bunch]:
    masks = np.asarray(training), ~np.asarray(training)
    return tuple(Bunch(**{k: np.asarray(v)[mask] for k, v in rows.items()}) for mask in masks)


@lru_cache(1)
def splits(task: str, seed: int) -> list[tuple[Bunch, Bunch]]:
    if task == "CelebA":
        table = tasks.read("celeba/metadata.csv.gz")
        rows = Bunch(X=images("celeba", 64), y=table.Blond_Hair, group=table.Male)
        return [split(rows, tasks.draw(np.arange(len(table)), seed))]
    if task == "Stormfront":
        table = tasks.read("hate_stormfront/data.csv.gz", keep_default_na=False)
        rows = Bunch(X=table.text, y=table.label, group=table.identity, unit=table.post)
        return [split(rows, tasks.draw(table.post, seed))]
    if task == "Biographies":
        table = tasks.read("bios/data.csv.gz")
        rows = Bunch(X=table.text, y=table.surgeon, group=table.gender)
        return [split(rows, tasks.draw(np.arange(len(table)), seed))]
    if task == "Lesions":
        # The artefacts are linked to the label in "val" as they are in training.
        table = tasks.read("isic/metadata.csv.gz")
        part = table[f"trap{seed % 5 + 1}"]
        table, part = table[used := part.isin(["train", "val"])], part[used]
        rows = Bunch(X=images("isic", 168, 126)[used], y=table.melanoma, group=table.ruler)
        return [split(rows, part == "train")]
    if task == "Diabetes":
        return tasks.diabetes(seed)
    if task == "PACS":
        table = tasks.read("pacs/metadata.csv.gz")
        rows = Bunch(X=images("pacs", 96), y=table.label, group=table.domain)
        return [split(rows, table.domain != domain) for domain in tasks.DOMAINS]
    if task == "Photos":
        parts = photos.make_task(seed)
        return [tuple(Bunch(**p, group=p.environment) for p in (parts.train, parts.test))]
    if task == "Adult":
        return tasks.adult(seed)
    noise = {"color_noise": (0.5, 0.5)} if task == "Noisy MNIST" else {}
    digits = fetch_colored_mnist(random_state=seed, **noise)
    return [
        (digits.train, Bunch(**digits.test, flipped=digits.test_flipped, group=digits.test.color))
    ]


def a_few_labels(rows: Bunch, rng: np.random.Generator) -> np.ndarray:
    """Label 100 rows of each class, some of them wrongly."""
    values, codes = np.unique(rows.group, return_inverse=True)
    given = values[codes ^ (rng.random(len(codes)) < _SHARE_WRONG)]
    labels = np.full(len(codes), None)
    for label in np.unique(rows.y):
        drawn = rng.choice(np.flatnonzero(rows.y == label), 100, replace=False)
        labels[drawn] = given[drawn]
    return labels


def model_and_knowledge(run: Run, rows: Bunch) -> tuple:
    backbone = BACKBONES.get(run.task)
    if run.method in (ERM, BALANCED):
        frozen = backbone | {"freeze_backbone": True, "memory": KEPT} if backbone else {}
        weights = "balanced" if run.method == BALANCED else None
        return ERMClassifier(class_weight=weights, random_state=run.seed, **frozen), {}
    model, known = RobustClassifier(memory=KEPT, random_state=run.seed, verbose=0), {}
    if run.method in (GROUPS, ALL_ROWS):
        known = {"groups" if run.method == GROUPS else "nuisance": rows.group}
    elif run.method == FEW_ROWS:
        known = {"nuisance": a_few_labels(rows, np.random.default_rng(run.seed))}
    elif run.method == WORDS and run.task == "CelebA":
        concepts = ["a man", "a woman"]
        known = {"nuisance": zero_shot_labels(rows.X, concepts, y=rows.y, random_state=run.seed)}
    elif run.method == WORDS:
        words = Path(environ["SKOOD_DATA"], "hate_stormfront/identity_words.txt").read_text()
        model.set_params(biased_transform=c.KeepWords(words.splitlines()))
    elif run.method != NOTHING:
        model.set_params(biased_transform=CORRUPTIONS.get(run.method, [*CORRUPTIONS.values()]))
    return model, known


def baseline_predictions(run: Run, rows: Bunch, test: Bunch) -> np.ndarray:
    if backbone := BACKBONES.get(run.task):
        network = FrozenFeatures(**backbone, memory=KEPT).fit(rows.X)
        X, X_test = network.transform(rows.X), network.transform(test.X)
    else:
        X, X_test = rows.encoded, test.encoded
    return fit_baseline(X, rows.y, rows.group, rows.get("unit"), run.seed).predict(X_test)


def evaluate(run: Run) -> dict:
    """Return each figure as a list, with a value for each split."""
    warnings.simplefilter("ignore", UserWarning)
    figures = []
    for rows, test in splits(run.task, run.seed):
        result = {}
        if run.method == BASELINE:
            predicted = baseline_predictions(run, rows, test)
        else:
            model, known = model_and_knowledge(run, rows)
            start = time.process_time()
            model.fit(rows.X, rows.y, split_groups=rows.get("unit"), **known)
            result["cpu"] = time.process_time() - start
            predicted = model.predict(test.X)
            risk = model.predict_proba(test.X)[:, -1].mean()
            result["risk"] = 100 * risk / np.mean(test.y == model.classes_[-1])
            if report := getattr(model, "report_", None):
                result |= {"chosen": f"{report.method}, {report.model}", "report": str(report)}
        result["worst"] = 100 * worst_group_accuracy(test.y, predicted, groups=test.group)
        result["accuracy"] = 100 * np.mean(predicted == test.y)
        result["balanced"] = 100 * balanced_accuracy_score(test.y, predicted)
        if flipped := test.get("flipped"):
            result["robust"] = min(result["accuracy"], 100 * model.score(flipped.X, flipped.y))
        figures.append(result)
    return {key: [each[key] for each in figures] for key in figures[0]}


def print_results(results: dict[Run, dict]) -> None:
    def cell(task: str, method: str, key: str) -> str:
        values = column(results, task, method, key)
        return spread(values.mean(axis=1)) if len(values) else ""

    natural = list(METHODS)[:3]
    for title, key in [("Worst group", "worst"), ("Accuracy", "accuracy")]:
        print_table([title, *natural], ([m, *(cell(t, m, key) for t in natural)] for m in LADDER))
    guessed = [*natural, "Diabetes", "Biographies", "Lesions", "PACS"]
    pairs = list(product(["balanced", "worst"], [BALANCED, NOTHING]))
    rows = ([task, *(cell(task, m, key) for key, m in pairs)] for task in guessed)
    print_table(["Task", *(f"{m}: {key}" for key, m in pairs)], rows)
    rows = ([m, *(cell(t, m, "risk") for t in guessed[:4])] for m in LADDER[1:])
    print_table(["Mean probability / prevalence", *guessed[:4]], rows)
    others = [("Colored MNIST", "robust"), ("Noisy MNIST", "accuracy")]
    rows = (
        [f"{task}, {key}", cell(task, ERM, key), cell(task, NOTHING, key)] for task, key in others
    )
    print_table(["Task", ERM, "Told nothing"], rows)
    print_table(
        ["Photos", "Worst group"], ([m, cell("Photos", m, "worst")] for m in METHODS["Photos"])
    )
    rows = (
        [
            run.task,
            run.method,
            str(run.seed),
            "; ".join(result["chosen"]),
            f"{sum(result['cpu']):.0f}",
        ]
        for run, result in results.items()
        if "chosen" in result
    )
    print_table(["Task", "Told", "Seed", "Chosen", "CPU seconds"], rows)


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[0, 1, 2])
    parser.add_argument("--tasks", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--methods", nargs="+", help="by default, all that a task has")
    options = parser.parse_args()
    options.results /= "robust"
    pairs = product(options.tasks, options.seeds)
    runs = [Run(task, method, seed) for task, seed in pairs for method in METHODS[task]]
    runs = [run for run in runs if run.method in (options.methods or [run.method])]
    print_results(collect(runs, evaluate, options))
