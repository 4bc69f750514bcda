"""SNLI with a word planted in the hypothesis: accuracy where that word is random.

One of three words goes to a random place. It gives the label in 90% of the training pairs, and is
random in the 1,000 validation pairs and the 2,000 test pairs. The encoder is all-MiniLM-L6-v2. The
biased model, a bag of words, was tuned on seed 100. A fine-tuned fit takes about 8 CPU-minutes.

SKOOD_DATA must hold snli/train_subset.tsv.gz, dev.tsv.gz and test.tsv.gz.
"""

import os
from functools import cache, partial
from pathlib import Path

import numpy as np
from corruption_grid import KNOWN, METHODS, candidates, print_grid
from runner import MEMORY, Run, arguments, clear_memory, collect, fit, predict
from sklearn.utils import Bunch

from skood import ERMClassifier, PoEClassifier
from skood.corruptions import NGramRandomization, PremiseMask
from skood.datasets import load_nli

WORDS = np.array(["amber", "cobalt", "jade"])
GRID = {"Premise mask": [PremiseMask()], "N-gram randomization": [NGramRandomization()]}
CANDIDATES = {name: rest for name, *rest in candidates(GRID, list(METHODS))}


def plant(name: str, n_rows: int, correlation: float, rng: np.random.Generator) -> Bunch:
    """Put a word at a random place. It is the label's own in a `correlation` share of the rows."""
    data = load_nli(Path(os.environ["SKOOD_DATA"], "snli", f"{name}.tsv.gz"))
    rows = rng.permutation(len(data.y))[:n_rows]
    X, y = data.X[rows], data.y[rows]
    shift = (rng.random(n_rows) >= correlation) * rng.integers(1, 3, n_rows)
    word = WORDS[(np.unique(y, return_inverse=True)[1] + shift) % 3]
    for pair, each in zip(X, word, strict=True):
        words = pair[1].split()
        words.insert(rng.integers(len(words)), each)
        pair[1] = " ".join(words)
    return Bunch(X=X, y=y, word=word, premise=data.premise_id[rows])


@cache
def make_task(seed: int, n_rows: int) -> Bunch:
    rng = np.random.default_rng(seed)
    train = plant("train_subset", n_rows, 0.9, rng)
    # The same held-out rows serve every seed.
    rng = np.random.default_rng(0)
    return Bunch(
        train=train, validation=plant("dev", 1000, 1 / 3, rng), test=plant("test", 2000, 1 / 3, rng)
    )


def evaluate(n_rows: int, settings: dict, run: Run) -> dict:
    task = make_task(run.seed, n_rows)
    method, corruption = CANDIDATES[run.method]
    # With nothing to adjust for, PoE is ERM exactly, and it can share the others' embeddings.
    method = partial(PoEClassifier, class_weight=None) if method is ERMClassifier else method
    model = method(biased_transform=corruption, memory=MEMORY, random_state=run.seed, **settings)
    known = {"nuisance": task.train.word} if run.method.endswith(KNOWN) else {}
    result = fit(model, task.train.X, task.train.y, split_groups=task.train.premise, **known)
    for name in ("validation", "test"):
        result[name] = 100 * np.mean(predict(model, task[name].X) == task[name].y)
    return result


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[0, 1, 2])
    parser.add_argument("--rows", type=int, default=8000, help="training rows")
    parser.add_argument("--fine-tune", type=int, metavar="EPOCHS", help="by default it is frozen")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    clear_memory(options)
    settings = {"max_epochs": options.fine_tune} if options.fine_tune else {"freeze_backbone": True}
    task = f"Planted word, {options.rows} rows, " + (
        f"fine-tuned for {options.fine_tune}" if options.fine_tune else "frozen"
    )
    names = [name for name, *_ in candidates(GRID, options.methods)]
    runs = [Run(task, name, seed) for seed in options.seeds for name in names]
    results = collect(runs, partial(evaluate, options.rows, settings), options)
    print_grid(results, task, GRID, options.methods)
