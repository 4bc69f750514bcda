"""The corruptions paper's two families with an exact corruption: NURD beside known-nuisance NURD.

Training rows have D = 1. The score is the lower of the accuracies at D = 1 and D = -1.
"""

from itertools import product

import numpy as np
from runner import Run, arguments, collect, column, fit, print_table, spread
from sklearn.utils import Bunch

from skood import ERMClassifier, NURDClassifier
from skood.corruptions import FeatureMask, FeaturePermutation

N_ROWS = 5000


def odd_sign(D: float, rng: np.random.Generator) -> Bunch:
    """Section 3.1: three copies of z, and the label says which one is negated."""
    y = rng.integers(1, 4, N_ROWS)
    z = rng.normal(D * y)
    return Bunch(X=z[:, None] * (1 - 2 * np.eye(3)[y - 1]), y=y, z=z)


def xor(D: float, rng: np.random.Generator) -> Bunch:
    """Section 3.2: two copies of z, and the label says whether their signs differ."""
    bits = rng.integers(2, size=(N_ROWS, 2))
    y = bits[:, 0] ^ bits[:, 1]
    z = rng.exponential(1 / np.logaddexp(0, D * (2 * y - 1)))
    return Bunch(X=z[:, None] * (2 * bits - 1), y=y, z=z)


TASKS = {"Permutation": (odd_sign, FeaturePermutation()), "Masking": (xor, FeatureMask(0))}
METHODS = ["ERM", "NURD, known nuisance", "NURD, corruption"]


def evaluate(run: Run) -> dict:
    draw, corruption = TASKS[run.task]
    rng = np.random.default_rng(run.seed)
    train, *tests = (draw(D, rng) for D in (1, 1, -1))
    model = (ERMClassifier if run.method == "ERM" else NURDClassifier)(random_state=run.seed)
    if run.method.endswith("corruption"):
        model.set_params(biased_transform=corruption)
    known = {"nuisance": train.z} if run.method.endswith("nuisance") else {}
    result = fit(model, train.X, train.y, **known)
    return result | {"robust": 100 * min(model.score(test.X, test.y) for test in tests)}


if __name__ == "__main__":
    options = arguments(__doc__, seeds=list(range(10))).parse_args()
    results = collect(map(Run._make, product(TASKS, METHODS, options.seeds)), evaluate, options)
    print_table(
        ["Family", *METHODS],
        ([task, *(spread(column(results, task, m, "robust")) for m in METHODS)] for task in TASKS),
    )
