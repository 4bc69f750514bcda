"""With no metadata, does the audit name the known shortcut, and does confirming it repair a model?

The audit gets the training rows and no model. The suspects that are the known shortcut go to
`RobustClassifier`, as a user would pass them. Beside it are the same estimator told the truth, and
ERM with the classes counted equally. `--null` counts false alarms instead, and `--time` times
audits on both cores with nothing cached.

SKOOD_DATA must hold what natural_tasks.py and photos.py read. Features are kept between runs.
"""

import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import natural_tasks as tasks
import numpy as np
import regret
from PIL import Image
from runner import Run, arguments, collect, column, print_table, spread
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch

from skood import ERMClassifier, RobustClassifier
from skood.corruptions import KeepWords
from skood.datasets import fetch_colored_mnist
from skood.inspection import audit_shortcuts
from skood.metrics import worst_group_accuracy

CONFIRMED, TOLD, PLAIN = "Confirmed", "Told the truth", "Balanced ERM"
SHUFFLED, BLIND, SEEING = "Shuffled labels", "Blind to the pronouns", "Sees the pronouns"
_ROWS_OF_NULL, _ROWS_OF_DIGITS = 2000, 5000


class Task(NamedTuple):
    """The known shortcut is among the first `depth` suspects, by a part of each of its `names`."""

    splits: Callable[[int], list[tasks.Split]]
    names: list[str]
    depth: int
    words: Callable[[], list[str]] | None = None
    backbone: dict | None = None


def digits(seed: int) -> list[tasks.Split]:
    data = fetch_colored_mnist(random_state=seed)
    rows, test = (Bunch(X=e.X, y=e.y, group=e.color) for e in (data.train, data.test_flipped))
    return [(tasks.take(rows, np.arange(len(rows.y)) < _ROWS_OF_DIGITS), test)]


def _like(name: str, *arguments) -> Task:
    task = regret.TASKS[name]
    return Task(task.splits, *arguments, task.words, task.backbone)


TASKS = {
    "Biographies": _like("Biographies", ["gender words"], 2),
    "Stormfront": _like("Stormfront", ["identity words"], 3),
    "CelebA": _like("CelebA", ["sex"], 3),
    "Lesions": _like("Lesions", ["a ruler", "dark corners"], 5),
    "Photos": _like("Photos", ["in the background"], 1),
    "Colored MNIST": Task(digits, ["colour"], 1),
}


def evaluate(run: Run) -> dict:
    warnings.simplefilter("ignore", UserWarning)
    task, result = TASKS[run.task], {}
    ((rows, test),) = task.splits(run.seed)
    shared = {"memory": regret.KEPT, "random_state": run.seed}
    model, known = RobustClassifier(verbose=0, **shared), {"split_groups": rows.get("unit")}
    if run.method == PLAIN:
        frozen = task.backbone | {"freeze_backbone": True} if task.backbone else {}
        model = ERMClassifier(class_weight="balanced", **frozen, **shared)
    elif run.method == TOLD and task.words:
        model.set_params(biased_transform=KeepWords(task.words()))
    elif run.method == TOLD:
        known["nuisance"] = rows.group
    else:
        audit = audit_shortcuts(rows.X, rows.y, verbose=0, **known, **shared)
        names = [each.name for each in audit.suspects]
        places = [next((k for k, n in enumerate(names) if part in n), None) for part in task.names]
        result = {"places": places, "audit": str(audit)}
        if found := [audit.suspects[k] for k in places if k is not None]:
            known["nuisance"] = found
    model.fit(rows.X, rows.y, **known)
    result["report"] = str(getattr(model, "report_", ""))
    if "part" in test:
        test = tasks.take(test, test.part == "test")
        return result | {"figure": 100 * roc_auc_score(test.y, model.predict_proba(test.X)[:, 1])}
    worst = worst_group_accuracy(test.y, model.predict(test.X), groups=test.group)
    return result | {"figure": 100 * worst}


def false_alarm(run: Run) -> dict:
    """With the pronouns, only a suspect that holds one of them counts."""
    splits = tasks.adult if run.task == "Adult" else TASKS[run.task].splits
    ((rows, test),) = splits(run.seed)
    rng = np.random.default_rng(run.seed)
    test = tasks.take(test, rng.permutation(len(test.y)) < _ROWS_OF_NULL)
    options = {"memory": regret.KEPT, "random_state": run.seed, "verbose": 0}
    if run.method == SHUFFLED:
        return {"relies": audit_shortcuts(test.X, rng.permutation(test.y), **options).is_relied_on}
    words = TfidfVectorizer(stop_words=tasks.pronouns() if run.method == BLIND else None)
    model = make_pipeline(words, LogisticRegression(C=10, max_iter=1000)).fit(rows.X, rows.y)
    audit = audit_shortcuts(test.X, test.y, estimator=model, **options)
    blamed = {word for each in audit.suspects if each.is_relied_on for word in each.words}
    return {"relies": bool(blamed & set(tasks.pronouns()))}


def print_times() -> None:
    def seconds(X, y) -> str:
        start = time.perf_counter()
        audit = audit_shortcuts(X, y, verbose=0)
        return f"{time.perf_counter() - start:.0f}", "; ".join(e.name for e in audit.suspects[:5])

    posts = tasks.read("hate_stormfront/data.csv.gz", keep_default_na=False)[:10_000]
    bios = tasks.read("bios/data.csv.gz")
    lesions = tasks.read("isic/metadata.csv.gz").melanoma[:2000]
    rows = [
        ["10,000 forum sentences", *seconds(posts.text, posts.label)],
        [f"{len(bios):,} biographies", *seconds(bios.text, bios.surgeon)],
    ]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.jpg") for number in range(len(lesions))]
        for path, pixels in zip(paths, tasks.read_images("isic", 256, 192), strict=False):
            Image.fromarray(pixels).resize((1024, 768)).save(path)
        rows.append(["2,000 JPEG files of 1024 x 768", *seconds(paths, lesions)])
    print_table(["Input", "Seconds", "First suspects"], rows)


def print_results(results: dict[Run, dict], names: list[str]) -> None:
    rows = []
    for name in names:
        places = [r["places"] for run, r in results.items() if run[:2] == (name, CONFIRMED)]
        shown = (" and ".join("-" if k is None else str(k + 1) for k in each) for each in places)
        n_found = sum(all(k is not None and k < TASKS[name].depth for k in p) for p in places)
        figures = [column(results, name, method, "figure") for method in (CONFIRMED, TOLD, PLAIN)]
        by_seed = ", ".join(f"{each:+.1f}" for each in figures[0] - figures[1])
        found = f"{n_found} of {len(places)}"
        rows.append([name, ", ".join(shown), found, *map(spread, figures), by_seed])
    header = ["Task", "Place, by seed", "High enough", CONFIRMED, TOLD, PLAIN, "Less the truth"]
    print_table(header, rows)


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[0, 1, 2, 3, 4])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--null", action="store_true", help="count false alarms, in 20 runs each")
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    options.results /= "suspects"
    if options.time:
        print_times()
    elif options.null:
        cases = [(name, SHUFFLED) for name in ("Stormfront", "Adult", "Colored MNIST")]
        cases += [("Biographies", BLIND), ("Biographies", SEEING)]
        results = collect(
            (Run(*c, seed) for c in cases for seed in range(20)), false_alarm, options
        )
        counts = ([*c, f"{column(results, *c, 'relies').sum()} of 20"] for c in cases)
        print_table(["Task", "Model", '"Relies"'], counts)
    else:
        methods = (CONFIRMED, TOLD, PLAIN)
        runs = [Run(t, m, seed) for t in options.tasks for seed in options.seeds for m in methods]
        print_results(collect(runs, evaluate, options), options.tasks)
