"""BLOOD's published algorithm on Colored MNIST, beside Table 1 of its paper.

The network, the three inner steps and both learning rates are the paper's. It gives no batch size
or group_lr, so a search on other seeds chooses them. Nor does it give the initial weights or a
weight decay, which were chosen on held-out rows of seeds 100 to 102. No test row chooses anything.

A fifth of the training rows is held out. Those that agree with every shortcut are one group, and
those that contradict every shortcut are another. The criterion, for the settings and for the
epoch, is the lower of the two groups' accuracies. It uses the held-out rows' colours and patches,
which training never sees. The paper's own stopping rule does without them.
"""

from functools import partial
from itertools import product

import numpy as np
import torch
from runner import Run, arguments, collect, column, fit, print_table, spread
from sklearn.utils import Bunch
from torch import nn

from skood import BLOODClassifier, ERMClassifier
from skood.datasets import fetch_colored_mnist
from skood.metrics import worst_group_accuracy
from skood.modules import MLP

WITH_PATCH = "Colour and patch"
TASKS = {"Colour": None, WITH_PATCH: "noise"}
PAPER = {"Colour": ["70.5 ± 1.1", "70.7 ± 1.4"], WITH_PATCH: ["68.3 ± 2.3", "62.3 ± 3.3"]}


def network(xavier: bool = True) -> nn.Module:
    """One hidden layer on pixels from 0 to 1."""
    first, last = nn.Linear(392, 390), nn.Linear(390, 2)
    for layer in (first, last) if xavier else ():
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), last)


SHARED = {
    "module": network,
    "optimizer": torch.optim.Adam,
    "optimizer__weight_decay": 0.002,
    "lr": 1e-3,
    "max_epochs": 15,
}
GRID = {
    f"batch_size={size}, group_lr={rate}": {"batch_size": size, "group_lr": rate}
    for size, rate in product([1024, 2048], [0.001, 0.01, 0.03])
}
# Each changes one thing in the settings that the search chose.
VARIATIONS = {
    "Equal weights for the groups": {"group_lr": 0},
    "group_lr=0.3": {"group_lr": 0.3},
    "Losses at the main model": {"losses_at": "main"},
    "One inner step": {"inner_steps": 1},
    "Five inner steps": {"inner_steps": 5},
    "Second order": {"second_order": True},
    "No averaging of the weights": {"average_weights": False},
    "No weight decay": {"optimizer__weight_decay": 0},
    "Torch's smaller initial weights": {"module__xavier": False},
    "Standardised pixels": {
        "module": MLP,
        "module__hidden_layer_sizes": (390,),
        "module__dropout": 0.0,
    },
}
PAPERS_RULE = "Stopped by the paper's rule"
METHODS = ["ERM", "As published", PAPERS_RULE, "Losses at the main model"]


def contradictions(rows: Bunch) -> np.ndarray:
    """Return a column for each shortcut, which is true where it disagrees with the label."""
    return np.column_stack([rows[name] != rows.y for name in ("color", "patch") if name in rows])


def evaluate(chosen: dict[str, str], is_final: bool, run: Run) -> dict:
    """Fit with the task's `chosen` settings. Only a final run sees the test rows."""
    data = fetch_colored_mnist(patch=TASKS[run.task], random_state=run.seed)
    rows, against = data.train, contradictions(data.train)
    is_held = np.arange(len(rows.y)) % 5 == 0
    judged, groups = is_held & (against.all(axis=1) | ~against.any(axis=1)), against[:, 0]
    if run.method == PAPERS_RULE:
        judged, groups = is_held & (rows.environment == 1), rows.environment
    X_val, y_val, groups_val = rows.X[judged], rows.y[judged], groups[judged]

    settings = SHARED | GRID[chosen.get(run.task, run.method)] | VARIATIONS.get(run.method, {})
    model = BLOODClassifier(algorithm="published", **settings)
    if run.method == "ERM":
        model = ERMClassifier(**SHARED, batch_size=settings["batch_size"])
    model.set_params(random_state=run.seed)
    X, y, environment = (rows[name][~is_held] for name in ("X", "y", "environment"))
    result = fit(model, X, y, groups=environment, X_val=X_val, y_val=y_val, groups_val=groups_val)
    worst = worst_group_accuracy(y_val, model.predict(X_val), groups=groups_val, by_class=False)
    result["criterion"] = 100 * worst
    return result | (scores(model, data.test, data.test_flipped) if is_final else {})


def scores(model: BLOODClassifier | ERMClassifier, *tests: Bunch) -> dict[str, float]:
    """A mix is a choice of which shortcuts hold. Two shortcuts can cancel out where both do."""
    right = [100 * (model.predict(test.X) == test.y) for test in tests]
    usual, flipped = map(np.mean, right)
    _, mix = np.unique(np.vstack([contradictions(t) for t in tests]), axis=0, return_inverse=True)
    worst = min(np.bincount(mix, np.concatenate(right)) / np.bincount(mix))
    return {"Usual": usual, "Flipped": flipped, "Robust": min(usual, flipped), "Worst mix": worst}


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[10, 11, 12, 13, 14])
    parser.add_argument("--tuning-seeds", type=int, nargs="+", default=[100, 101])
    parser.add_argument("--variations", action="store_true", help="vary one thing, with the patch")
    options = parser.parse_args()
    fetch_colored_mnist()  # Download once, before the workers start.

    def compare(tasks: list[str], names: list[str], seeds: list[int], chosen: dict) -> dict:
        """Print the criterion for each of `names`, and return each task's best."""
        runs = map(Run._make, product(tasks, names, seeds))
        found = collect(runs, partial(evaluate, chosen, False), options)
        of = {t: {name: column(found, t, name, "criterion") for name in names} for t in tasks}
        print_table(["Held out", *tasks], ([n, *(spread(of[t][n]) for t in tasks)] for n in names))
        return {task: max(names, key=lambda name: of[task][name].mean()) for task in tasks}

    chosen = compare(list(TASKS), list(GRID), options.tuning_seeds, {})
    if options.variations:
        names = [chosen[WITH_PATCH], *VARIATIONS]
        compare([WITH_PATCH], names, options.tuning_seeds[:1], chosen)

    runs = map(Run._make, product(TASKS, METHODS, options.seeds))
    results = collect(runs, partial(evaluate, chosen, True), options)
    names = ["Usual", "Flipped", "Robust", "Worst mix"]
    for task in TASKS:
        rows = [[m, *(spread(column(results, task, m, name)) for name in names)] for m in METHODS]
        rows.append(["BLOOD in the paper", *PAPER[task], "", ""])
        print_table([f"{task}: {chosen[task]}", *names], rows)
