"""BLOOD with its defaults on simulated tables, where the truth is known.

With shortcuts, one column of real signal gives the label 75.8% of the time. Each shortcut agrees
with the label at a rate that depends on the site, and in a tenth of the flipped test rows.

Without them, one site has noisier labels or harder rows, and cancelling anything is a mistake.
"""

import warnings
from functools import partial
from itertools import product

import numpy as np
from runner import Run, arguments, collect, column, measure, print_table, spread
from sklearn.utils import Bunch

from skood import BLOODClassifier, ERMClassifier

_N_ROWS, _N_TEST_ROWS = 4000, 10_000


def with_shortcuts(agreement: list[tuple], n_noise: int, random_state: int) -> Bunch:
    """`agreement` has a row for each site, and a column for each shortcut."""
    rng = np.random.default_rng(random_state)

    def draw(n_rows: int, rates: np.ndarray) -> Bunch:
        y, site = rng.integers(2, size=n_rows), rng.integers(len(rates), size=n_rows)
        shortcuts = y[:, None] ^ (rng.random(rates[site].shape) > rates[site])
        X = np.c_[rng.normal(0.7 * (2 * y - 1)), shortcuts, rng.normal(size=(n_rows, n_noise))]
        return Bunch(X=X, y=y, environment=site)

    rates = np.array(agreement)
    train, test = draw(_N_ROWS, rates), draw(_N_TEST_ROWS, rates)
    return Bunch(train=train, test=test, test_flipped=draw(_N_TEST_ROWS, 0 * rates + 0.1))


def without(n_rows: int, rng: np.random.Generator, signal: tuple, noise: tuple) -> Bunch:
    """Two columns of real signal, and four of noise. Each site has a `signal` and label `noise`."""
    y, site = rng.integers(2, size=n_rows), rng.integers(len(signal), size=n_rows)
    X = rng.normal(size=(n_rows, 6))
    X[:, :2] += (1.5 * np.array(signal)[site] * (y - 0.5))[:, None]
    return Bunch(X=X, y=y ^ (rng.random(n_rows) < np.array(noise)[site]), environment=site)


AGREEMENTS = {
    "2 shortcuts, weaker at the same site": [(0.9, 0.9), (0.8, 0.8)],
    "2 shortcuts, weaker at different sites": [(0.95, 0.8), (0.8, 0.95)],
    "3 shortcuts, weaker at the same site": [(0.9, 0.9, 0.9), (0.8, 0.8, 0.8)],
    "3 shortcuts, weaker at different sites": [(0.95, 0.8, 0.9), (0.8, 0.95, 0.75)],
}
TASKS = {
    name + " among 20 columns of noise" * bool(n_noise): partial(with_shortcuts, rates, n_noise)
    for (name, rates), n_noise in product(AGREEMENTS.items(), (0, 20))
}
HARMLESS = {
    "Noisier labels": ((1, 1), (0, 0.25)),
    "Harder rows": ((1.3, 0.5), (0, 0)),
    "A little of both": ((1.1, 0.8), (0, 0.1)),
}
SIZES = (2000, 10_000)
METHODS = {"BLOOD": BLOODClassifier(), "ERM": ERMClassifier()}


def harm(run: Run) -> dict:
    """The run's `method` holds the number of rows."""
    warnings.simplefilter("ignore", UserWarning)
    rng = np.random.default_rng(run.seed)
    train, test = (without(n, rng, *HARMLESS[run.task]) for n in (int(run.method), _N_TEST_ROWS))
    blood = BLOODClassifier(random_state=run.seed).fit(train.X, train.y, groups=train.environment)
    erm = ERMClassifier(random_state=run.seed).fit(train.X, train.y)
    loss = 100 * (erm.score(test.X, test.y) - blood.score(test.X, test.y))
    return {"loss": loss, "shortcuts": len(blood.shortcut_accuracy_)}


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[1000, 1001, 1002, 1003, 1004])
    parser.add_argument("--harmless-seeds", type=int, default=100, help="how many")
    options = parser.parse_args()
    options.results /= "blood_tables"
    runs = map(Run._make, product(TASKS, METHODS, options.seeds))
    results = measure(runs, TASKS, METHODS, options)
    rows = ([t, *(spread(column(results, t, m, "robust")) for m in METHODS)] for t in TASKS)
    print_table(["Robust accuracy", *METHODS], rows)

    cases = list(product(HARMLESS, map(str, SIZES)))
    seeds = range(options.seeds[0], options.seeds[0] + options.harmless_seeds)
    results = collect([Run(*case, seed) for case in cases for seed in seeds], harm, options)
    rows = []
    for case in cases:
        found, loss = (column(results, *case, key) for key in ("shortcuts", "loss"))
        rows.append([*case, f"{np.count_nonzero(found)} of {len(found)}", f"{loss.max():.1f}"])
    print_table(["No shortcut", "Rows", "Fits that cancel one", "Most points under ERM"], rows)
