"""How close does BLOOD's published algorithm come to its paper on Colored MNIST?

Each row changes something in the paper's settings. This is a search, judged on test rows of a
tuning seed: blood.py reports the setting that it picked on other seeds.
"""

from itertools import product

import torch
from runner import Run, arguments, column, measure, print_table, spread
from sklearn.base import clone
from torch import nn

from skood import BLOODClassifier
from skood.datasets import fetch_colored_mnist
from skood.modules import MLP


def raw_network(gain: float) -> nn.Module:
    """The paper's network on unstandardised pixels, with Xavier weights times `gain`."""
    first, last = nn.Linear(392, 390), nn.Linear(390, 2)
    for layer in (first, last):
        nn.init.xavier_uniform_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(nn.Flatten(), first, nn.ReLU(), last)


PAPER = {"algorithm": "published", "optimizer": torch.optim.Adam, "lr": 1e-3}
NETWORK = {"module": MLP, "module__hidden_layer_sizes": (390,), "module__dropout": 0.0}
SMALL = BLOODClassifier(**PAPER, **NETWORK, batch_size=256, max_epochs=5)
LARGE = BLOODClassifier(**PAPER, **NETWORK, batch_size=4096, max_epochs=15)
RAW = BLOODClassifier(raw_network, **PAPER, batch_size=4096, max_epochs=15)

METHODS = {
    "batches of 256": SMALL,
    "batches of 4096": LARGE,
    "full batches": clone(LARGE).set_params(batch_size=-1, max_epochs=25),
    "4096, group_lr 0": clone(LARGE).set_params(group_lr=0),
    "4096, group_lr 1": clone(LARGE).set_params(group_lr=1),
    "4096, second order": clone(LARGE).set_params(second_order=True, max_epochs=10),
    "4096, losses at the main model": clone(LARGE).set_params(losses_at="main"),
    "4096, raw pixels, Xavier weights": clone(RAW).set_params(module__gain=1.0),
    "4096, raw pixels, a tenth of Xavier": clone(RAW).set_params(module__gain=0.1),
}

if __name__ == "__main__":
    options = arguments(__doc__, seeds=[100]).parse_args()
    fetch_colored_mnist()  # Download once, before the workers start.
    runs = map(Run._make, product(["Colour"], METHODS, options.seeds))
    results = measure(runs, {"Colour": fetch_colored_mnist}, METHODS, options)
    print_table(
        ["Setting", "Usual", "Flipped"],
        (
            [name, *(spread(column(results, "Colour", name, k)) for k in ("usual", "flipped"))]
            for name in METHODS
        ),
    )
