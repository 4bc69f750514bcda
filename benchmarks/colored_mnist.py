"""The five methods and ERM on Colored MNIST, with default settings.

The defaults were tuned on seeds of 100 and above.
"""

from itertools import product

from runner import Run, arguments, column, measure, print_table, spread

import skood
from skood.corruptions import PatchRandomization
from skood.datasets import fetch_colored_mnist

TASK = "Colour"
METHODS = {
    "ERM": skood.ERMClassifier(),
    "NURD": skood.NURDClassifier(biased_transform=PatchRandomization()),
    "JTT": skood.JTTClassifier(biased_transform=PatchRandomization()),
    "PoE": skood.PoEClassifier(biased_transform=PatchRandomization()),
    "DFL": skood.DFLClassifier(biased_transform=PatchRandomization()),
    "BLOOD": skood.BLOODClassifier(),
}

if __name__ == "__main__":
    options = arguments(__doc__, seeds=[0, 1, 2]).parse_args()
    fetch_colored_mnist()  # Download once, before the workers start.
    runs = map(Run._make, product([TASK], METHODS, options.seeds))
    results = measure(runs, {TASK: fetch_colored_mnist}, METHODS, options)
    print_table(
        ["Method", "Usual", "Flipped", "Robust", "Slowest fit (s)", "Epoch chosen by"],
        (
            [
                method,
                *(spread(column(results, TASK, method, k)) for k in ("usual", "flipped", "robust")),
                f"{column(results, TASK, method, 'seconds').max():.0f}",
                ", ".join(sorted(set(column(results, TASK, method, "rule")))),
            ]
            for method in METHODS
        ),
    )
