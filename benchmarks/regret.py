"""`RobustClassifier` with its defaults, against every simple rival on every natural task.

The regret is the best rival's mean less skood's, so it is negative where skood wins. skood gets the
raw images, texts and frames. The rivals get the pretrained features that it uses, and every row's
group. QQP and heart disease were set aside while the defaults were chosen.

SKOOD_DATA must hold what natural_tasks.py and photos.py read. Features are kept between runs.
"""

import time
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import natural_tasks as tasks
import numpy as np
import photos
import rivals
from runner import RESULTS, Run, arguments, collect, column, print_table, spread
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.utils import Bunch

from skood import ERMClassifier, RobustClassifier
from skood import corruptions as c
from skood.feature_extraction import FrozenFeatures
from skood.inspection import zero_shot_labels
from skood.metrics import worst_group_accuracy

KEPT = RESULTS / "features"
DINO, MINILM = {"module": "facebook/dinov2-small"}, {"module": tasks.MINILM}
NUISANCE, GROUPS, WORDS = "Told the nuisance", "Told the groups", "Told the words"
FEW_ROWS, CONCEPTS, NOTHING = "Told 200 rows", "Told two phrases", "Told nothing"
CORRUPTIONS, ERM, BALANCED = "Told four corruptions", "ERM", "Balanced ERM"
RIVALS = ["Classes", "Groups", "Covariates", "Words", "Boosting"]
FIGURES = {"worst": "Worst group", "auroc": "AUROC", "accuracy": "Accuracy"}
CUT, _CUT_ROWS = ", 3000 rows", 3000
_SHARE_WRONG = 0.05


class Task(NamedTuple):
    """`backbone` is what `RobustClassifier` chooses. `told_less` runs with --ladder."""

    splits: Callable[[int], list[tasks.Split]]
    told: list[str]
    told_less: tuple[str, ...] = ()
    backbone: dict | None = None
    figure: str = "worst"
    words: Callable[[], list[str]] | None = None
    is_large: bool = True


def planted_photos(seed: int) -> list[tasks.Split]:
    parts = photos.make_task(seed)
    return [tuple(Bunch(**each, group=each.environment) for each in (parts.train, parts.test))]


def diabetes_at_known_sources(seed: int) -> list[tasks.Split]:
    """The sources with under 500 test rows are scored as one group."""
    ((rows, test),) = tasks.diabetes(seed, new_source=False)
    test.scored_by = np.where(np.bincount(test.group)[test.group] < 500, 0, test.group)
    return [(rows, test)]


_GUESS = (BALANCED, NOTHING)
_LADDER = (ERM, *_GUESS, FEW_ROWS)
TASKS = {
    "CelebA": Task(
        tasks.faces, [NUISANCE, GROUPS], (*_LADDER, CONCEPTS), DINO | {"image_size": 70}
    ),
    "Stormfront": Task(
        tasks.posts, [NUISANCE, GROUPS, WORDS], _LADDER, MINILM, words=tasks.identity_words
    ),
    "Adult": Task(tasks.adult, [NUISANCE, GROUPS], _LADDER),
    "Biographies": Task(tasks.biographies, [NUISANCE, WORDS], _GUESS, MINILM, words=tasks.pronouns),
    "Diabetes": Task(diabetes_at_known_sources, [NUISANCE]),
    "Diabetes, new source": Task(tasks.diabetes, [NUISANCE, GROUPS], _GUESS),
    "QQP": Task(tasks.questions, [NUISANCE], (), MINILM),
    "Lesions": Task(
        tasks.lesions, [NUISANCE], (), DINO | {"image_size": (126, 168)}, "auroc", is_large=False
    ),
    "Brain scans": Task(tasks.brain_scans, [NUISANCE, GROUPS], figure="auroc", is_large=False),
    "Heart disease": Task(tasks.heart_disease, [NUISANCE, GROUPS], figure="auroc", is_large=False),
    "PACS": Task(
        tasks.pictures, [GROUPS], _GUESS, DINO | {"image_size": 98}, "accuracy", is_large=False
    ),
    "Photos": Task(planted_photos, [], (BALANCED, CORRUPTIONS), DINO | {"image_size": 98}),
}


def task_of(name: str) -> Task:
    return TASKS[name.removesuffix(CUT)]


def rivals_of(task: Task) -> dict[str, rivals.Rival]:
    found = {"Classes": rivals.classes, "Groups": rivals.groups, "Covariates": rivals.covariates}
    if task.words:
        found["Words"] = partial(rivals.words, named=task.words())
    return found if task.backbone else found | {"Boosting": rivals.boosting}


@lru_cache(1)
def splits(name: str, seed: int) -> list[tasks.Split]:
    found = task_of(name).splits(seed)
    if not name.endswith(CUT):
        return found
    rng = np.random.default_rng(seed)
    return [(tasks.take(a, rng.permutation(len(a.y)) < _CUT_ROWS), b) for a, b in found]


def add_features(task: Task, *parts: Bunch) -> None:
    if "features" in parts[0]:
        return
    network = task.backbone and FrozenFeatures(**task.backbone, memory=KEPT).fit(parts[0].X)
    for part in parts:
        part.features = network.transform(part.X) if network else part.encoded


def a_few_labels(rows: Bunch, rng: np.random.Generator) -> np.ndarray:
    """Label 100 rows of each class, some of them wrongly."""
    values, codes = np.unique(rows.group, return_inverse=True)
    given = values[codes ^ (rng.random(len(codes)) < _SHARE_WRONG)]
    labels = np.full(len(codes), None)
    for label in np.unique(rows.y):
        drawn = rng.choice(np.flatnonzero(rows.y == label), 100, replace=False)
        labels[drawn] = given[drawn]
    return labels


def model_and_knowledge(run: Run, task: Task, rows: Bunch) -> tuple:
    if run.method in (ERM, BALANCED):
        frozen = task.backbone | {"freeze_backbone": True, "memory": KEPT} if task.backbone else {}
        weights = "balanced" if run.method == BALANCED else None
        return ERMClassifier(class_weight=weights, random_state=run.seed, **frozen), {}
    model, known = RobustClassifier(memory=KEPT, random_state=run.seed, verbose=0), {}
    if run.method in (GROUPS, NUISANCE):
        known = {"groups" if run.method == GROUPS else "nuisance": rows.group}
    elif run.method == FEW_ROWS:
        known = {"nuisance": a_few_labels(rows, np.random.default_rng(run.seed))}
    elif run.method == CONCEPTS:
        concepts = ["a man", "a woman"]
        known = {"nuisance": zero_shot_labels(rows.X, concepts, y=rows.y, random_state=run.seed)}
    elif run.method == WORDS:
        model.set_params(biased_transform=c.KeepWords(task.words()))
    elif run.method == CORRUPTIONS:
        four = [c.PatchRandomization(), c.ROIMask(), c.FrequencyFilter(), c.RandomResizedCrop()]
        model.set_params(biased_transform=four)
    return model, known


def scores(test: Bunch, proba: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """With several test sets, the AUROC is that of the worst."""
    found = {
        "worst": worst_group_accuracy(test.y, predicted, groups=test.get("scored_by", test.group)),
        "accuracy": np.mean(predicted == test.y),
        "balanced": balanced_accuracy_score(test.y, predicted),
    }
    if proba.shape[1] == 2:
        part = test.get("part", np.zeros(len(proba)))
        sets = (part == each for each in np.unique(part))
        found["auroc"] = min(roc_auc_score(test.y[each], proba[each, 1]) for each in sets)
        found["risk"] = proba[:, 1].mean() / np.mean(test.y == np.unique(test.y)[1])
    return {key: 100 * float(value) for key, value in found.items()}


def evaluate(run: Run) -> dict:
    """Return each figure as a list, with a value for each split."""
    warnings.simplefilter("ignore", UserWarning)
    task, figures = task_of(run.task), []
    for rows, test in splits(run.task, run.seed):
        if run.method in RIVALS:
            add_features(task, rows, test)
            proba = rivals_of(task)[run.method](rows, run.seed)(test)
            figures.append(scores(test, proba, np.unique(rows.y)[proba.argmax(axis=1)]))
            continue
        model, known = model_and_knowledge(run, task, rows)
        start = time.process_time()
        model.fit(rows.X, rows.y, split_groups=rows.get("unit"), **known)
        result: dict = {"cpu": time.process_time() - start}
        if report := getattr(model, "report_", None):
            result |= {"chosen": f"{report.method}, {report.model}", "report": str(report)}
        figures.append(result | scores(test, model.predict_proba(test.X), model.predict(test.X)))
    return {key: [each[key] for each in figures] for key in figures[0]}


def print_results(results: dict[Run, dict]) -> None:
    def by_seed(name: str, method: str, key: str | None = None) -> np.ndarray:
        values = column(results, name, method, key or task_of(name).figure)
        return values.mean(axis=1) if len(values) else values

    def cell(name: str, method: str, key: str | None = None) -> str:
        return spread(values) if len(values := by_seed(name, method, key)) else ""

    ran = dict.fromkeys(run[:2] for run in results)
    rows, regrets = [], {False: [], True: []}
    for name, told in (pair for pair in ran if pair[1] in task_of(pair[0]).told):
        others = [each for rival in RIVALS if len(each := by_seed(name, rival))]
        regret = max(others, key=np.mean, default=np.nan) - by_seed(name, told)
        if (figure := task_of(name).figure) == "worst" and told != GROUPS:
            regrets[name.endswith(CUT)].append(regret.mean())
        cells = [cell(name, method) for method in (told, *RIVALS)]
        rows.append([name, FIGURES[figure], told, *cells, spread(regret)])
    print_table(["Task", "Figure", "skood is", "skood", *RIVALS, "Regret"], rows)
    rows = (
        [f"Cut to {_CUT_ROWS:,} rows" if is_cut else "Whole", f"{np.mean(r):.1f}", f"{max(r):.1f}"]
        for is_cut, r in regrets.items()
        if r
    )
    print_table(["Regret in worst group, told the nuisance or words", "Mean", "Largest"], rows)

    rows = []
    for name, method in ran:
        own = [result for run, result in results.items() if run[:2] == (name, method)]
        keys = ["worst", "accuracy", "balanced", "risk", "cpu"]
        chosen = dict.fromkeys(each for result in own for each in result.get("chosen", ()))
        cells = [cell(name, method, key) if key in own[0] else "" for key in keys]
        rows.append([name, method, *cells, "; ".join(chosen)])
    titles = ["Worst group", "Accuracy", "Balanced", "Mean probability / prevalence", "CPU seconds"]
    print_table(["Task", "Model", *titles, "Chosen"], rows)


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[0, 1, 2, 3, 4])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", help="by default, all that a task has")
    parser.add_argument("--sizes", nargs="+", choices=["whole", "cut"], default=["whole", "cut"])
    parser.add_argument("--ladder", action="store_true", help="also tell skood less")
    options = parser.parse_args()
    options.results /= "regret"
    runs = []
    for name in options.tasks:
        task = TASKS[name]
        compared = [*rivals_of(task), *task.told] if task.told else []
        by_size = (
            {name: [*compared, *task.told_less * options.ladder]}
            if "whole" in options.sizes
            else {}
        )
        if task.is_large and "cut" in options.sizes:
            by_size[name + CUT] = compared
        for sized, methods in by_size.items():
            methods = [each for each in methods if each in (options.methods or methods)]
            runs += [Run(sized, method, seed) for seed in options.seeds for method in methods]
    print_results(collect(runs, evaluate, options))
