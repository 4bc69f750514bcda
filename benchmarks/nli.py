"""Shortcuts that nobody planted, in SNLI and MultiNLI: each method beside ERM.

Each model trains on 8,000 pairs, with a frozen all-MiniLM-L6-v2 unless --fine-tune is given. Seeds
change the model, and not the data. "SNLI hard", CAD and HANS are built so that negation, word
overlap and the like fail, and each test set is a subset of 800 to a few thousand pairs. "(noise)"
marks a difference from ERM that is within a 95% margin of error, over the seeds and the test pairs.
"Shuffled dev" has each text's words in a random order: it shows how much that corruption leaves.

SKOOD_DATA must hold the folders snli, multinli, hans and cad, with the files that are named below.
"""

import os
from functools import cache, partial
from pathlib import Path

import numpy as np
from runner import (
    MEMORY,
    Run,
    arguments,
    clear_memory,
    collect,
    column,
    fit,
    predict,
    print_table,
    spread,
)
from scipy.stats import t as student
from sklearn.base import clone
from sklearn.utils import Bunch

from skood import DFLClassifier, JTTClassifier, NURDClassifier, PoEClassifier
from skood.corruptions import NGramRandomization, PremiseMask
from skood.datasets import fetch_cad, has_negation, load_nli, word_overlap

KNOWN = {"PoE, word overlap": word_overlap, "PoE, negation": has_negation}
# With nothing to adjust for, PoE is ERM exactly, and it can share the others' embeddings.
METHODS = {
    "SNLI": {
        "ERM": PoEClassifier(class_weight=None),
        "PoE, premise mask": PoEClassifier(biased_transform=PremiseMask()),
        "DFL, premise mask": DFLClassifier(biased_transform=PremiseMask()),
        "JTT, premise mask": JTTClassifier(biased_transform=PremiseMask()),
        "NURD, premise mask": NURDClassifier(biased_transform=PremiseMask()),
    },
    "MultiNLI": {
        "ERM": PoEClassifier(class_weight=None),
        "vanilla JTT": JTTClassifier(),
        "JTT, n-grams": JTTClassifier(biased_transform=NGramRandomization()),
        "PoE, n-grams": PoEClassifier(biased_transform=NGramRandomization()),
        "DFL, n-grams": DFLClassifier(biased_transform=NGramRandomization()),
        **dict.fromkeys(KNOWN, PoEClassifier()),
    },
}
WORST = "Worst negation group"


def load(name: str, n_rows: int | None = None) -> Bunch:
    data = load_nli(Path(os.environ["SKOOD_DATA"], name))
    return take(data, np.random.default_rng(0).permutation(len(data.y))[:n_rows])


def take(data: Bunch, rows: np.ndarray) -> Bunch:
    return Bunch(**{key: values[rows] for key, values in data.items()})


@cache
def test_sets(corpus: str) -> dict[str, Bunch]:
    if corpus == "SNLI":
        cad = fetch_cad(download_if_missing=False).test
        return {
            "SNLI test": load("snli/test.tsv.gz", 1000),
            "SNLI hard": load("snli/snli_1.0_test_hard.jsonl.gz", 1500),
            "CAD, revised premise": take(cad, cad.environment == "revised_premise"),
            "CAD, revised hypothesis": take(cad, cad.environment == "revised_hypothesis"),
        }
    dev = load("multinli/dev_matched.tsv.gz")
    # Rows with a negation are few, so all of them are kept.
    is_kept = dev.environment.astype(bool) | (np.arange(len(dev.y)) < 1200)
    usual = take(dev, np.arange(1200))
    shuffled = NGramRandomization(random_state=0).transform(usual.X)
    return {
        "MultiNLI dev": usual,
        "Shuffled dev": Bunch(X=shuffled, y=usual.y),
        WORST: take(dev, is_kept),
        "HANS": load("hans/hans_sample_1000.tsv.gz"),
    }


def evaluate(n_rows: int, settings: dict, run: Run) -> dict:
    corpus = run.task.partition(",")[0]
    train = load(f"{corpus.lower()}/train_subset.tsv.gz", n_rows)
    model = clone(METHODS[corpus][run.method])
    model.set_params(random_state=run.seed, memory=MEMORY, **settings)
    known = {"nuisance": KNOWN[run.method](train.X)} if run.method in KNOWN else {}
    result = fit(model, train.X, train.y, split_groups=train.premise_id, **known)
    for name, test in test_sets(corpus).items():
        predicted = predict(model, test.X)
        if name == "HANS":
            predicted = np.where(predicted == "entailment", predicted, "non-entailment")
        result[name] = (predicted == test.y).tolist()
    return result


def scores(right: np.ndarray, name: str, test: Bunch, rows: np.ndarray) -> np.ndarray:
    """Return each seed's accuracy on `rows`, or its worst group's."""
    groups = [rows]
    if name == WORST:
        cell = 2 * np.unique(test.y, return_inverse=True)[1] + test.environment
        groups = [rows[cell[rows] == each] for each in np.unique(cell)]
    return 100 * np.min([right[:, group].mean(axis=1) for group in groups], axis=0)


def cell(right: np.ndarray, of_erm: np.ndarray, name: str, test: Bunch) -> str:
    """Mark a difference from ERM that lies within 95% of what seeds and test rows vary by."""
    n_seeds, n_rows = right.shape
    own, erm = (scores(each, name, test, np.arange(n_rows)) for each in (right, of_erm))
    if right is of_erm:
        return spread(own)
    resampled = [
        np.mean(scores(right, name, test, rows) - scores(of_erm, name, test, rows))
        for rows in np.random.default_rng(0).integers(n_rows, size=(500, n_rows))
    ]
    over_seeds = 0
    if n_seeds > 1:
        over_seeds = student.isf(0.025, n_seeds - 1) * np.std(own - erm, ddof=1) / n_seeds**0.5
    margin = np.hypot(1.96 * np.std(resampled), over_seeds)
    return spread(own) + (" (noise)" if abs(np.mean(own - erm)) < margin else "")


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[0, 1, 2])
    parser.add_argument("--rows", type=int, default=8000, help="training rows")
    parser.add_argument("--fine-tune", type=int, metavar="EPOCHS", help="by default it is frozen")
    parser.add_argument("--corpora", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--methods", nargs="+", help="those beside ERM; by default, all")
    options = parser.parse_args()
    clear_memory(options)
    settings = {"max_epochs": options.fine_tune} if options.fine_tune else {"freeze_backbone": True}
    for corpus in options.corpora:
        methods = [m for m in METHODS[corpus] if m in ("ERM", *(options.methods or [m]))]
        task = f"{corpus}, {options.rows} rows, " + (
            f"fine-tuned for {options.fine_tune}" if options.fine_tune else "frozen"
        )
        runs = [Run(task, method, seed) for seed in options.seeds for method in methods]
        results = collect(runs, partial(evaluate, options.rows, settings), options)
        columns = []
        for name, test in test_sets(corpus).items():
            right = [
                np.array([results[Run(task, method, seed)][name] for seed in options.seeds])
                for method in methods
            ]
            columns.append([cell(each, right[0], name, test) for each in right])
        columns.append([spread(100 * column(results, task, m, "biased")) for m in methods])
        header = [task, *test_sets(corpus), "Biased model, on training rows"]
        print_table(header, map(list, zip(methods, *columns, strict=True)))
