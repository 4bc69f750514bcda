"""The corruptions paper's two families with an exact corruption: NURD beside known-nuisance NURD.

Training rows have D = 1. The score is the lower of the accuracies at D = 1 and D = -1.

In the permutation family, nearly every row has z < 0 at D = -1. At D = 1, one row in 2,200 has
z < 0 and the third label, and nothing else shows what such rows look like. The last column counts
them in the training set of each fit with the corruption that failed.
"""

from functools import partial
from itertools import product

import numpy as np
from runner import Run, arguments, collect, column, fit, print_table, spread
from sklearn.utils import Bunch

from skood import ERMClassifier, NURDClassifier
from skood.corruptions import FeatureMask, FeaturePermutation

N_TEST_ROWS = 5000
SOLVED = 95


def odd_sign(D: float, n_rows: int, rng: np.random.Generator) -> Bunch:
    """Section 3.1: three copies of z, and the label says which one is negated."""
    y = rng.integers(1, 4, n_rows)
    z = rng.normal(D * y)
    return Bunch(X=z[:, None] * (1 - 2 * np.eye(3)[y - 1]), y=y, z=z)


def xor(D: float, n_rows: int, rng: np.random.Generator) -> Bunch:
    """Section 3.2: two copies of z, and the label says whether their signs differ."""
    bits = rng.integers(2, size=(n_rows, 2))
    y = bits[:, 0] ^ bits[:, 1]
    z = rng.exponential(1 / np.logaddexp(0, D * (2 * y - 1)))
    return Bunch(X=z[:, None] * (2 * bits - 1), y=y, z=z)


TASKS = {"Permutation": (odd_sign, FeaturePermutation()), "Masking": (xor, FeatureMask(0))}
METHODS = ["ERM", "NURD, known nuisance", "NURD, corruption"]


def evaluate(family: str, n_rows: int, run: Run) -> dict:
    draw, corruption = TASKS[family]
    rng = np.random.default_rng(run.seed)
    train, *tests = draw(1, n_rows, rng), draw(1, N_TEST_ROWS, rng), draw(-1, N_TEST_ROWS, rng)
    model = (ERMClassifier if run.method == "ERM" else NURDClassifier)(random_state=run.seed)
    if run.method.endswith("corruption"):
        model.set_params(biased_transform=corruption)
    known = {"nuisance": train.z} if run.method.endswith("nuisance") else {}
    return fit(model, train.X, train.y, **known) | {
        "robust": 100 * min(model.score(test.X, test.y) for test in tests),
        "negative": int(np.sum((train.z < 0) & (train.y == train.y.max()))),
    }


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=list(range(10, 30)))
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 7500, 10_000])
    parser.add_argument("--families", nargs="+", choices=TASKS, default=list(TASKS))
    options = parser.parse_args()
    rows = []
    for family, n_rows in product(options.families, options.rows):
        task = f"{family}, {n_rows} rows"
        runs = map(Run._make, product([task], METHODS, options.seeds))
        results = collect(runs, partial(evaluate, family, n_rows), options)
        robust = [column(results, task, method, "robust") for method in METHODS]
        failed = column(results, task, METHODS[-1], "negative")[robust[-1] < SOLVED]
        rows.append([task, *map(spread, robust), str(failed.tolist())])
    print_table(["Family", *METHODS, f"Such rows in its fits under {SOLVED}"], rows)
