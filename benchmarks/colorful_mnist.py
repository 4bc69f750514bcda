"""ColorFulMNIST, with default settings: NURD with the ROI mask, beside ERM and the paper.

The comparison is rough, as the paper gives neither the patches' size nor their colours.
"""

from itertools import product

from runner import Run, arguments, collect, column, fit, print_table, spread

from skood import ERMClassifier, NURDClassifier
from skood.corruptions import ROIMask
from skood.datasets import fetch_colorful_mnist

TASK = "ColorFulMNIST"
METHODS = {"ERM": ERMClassifier(), "NURD": NURDClassifier(biased_transform=ROIMask(14))}
PAPER = {"ERM": "51.7", "NURD": "71.1"}
SPLITS = {"Random patches": "test_random", "Usual": "test", "Flipped": "test_flipped"}


def evaluate(run: Run) -> dict:
    data = fetch_colorful_mnist(random_state=run.seed)
    model = METHODS[run.method].set_params(random_state=run.seed)
    result = fit(model, data.train.X, data.train.y)
    return result | {key: 100 * model.score(data[key].X, data[key].y) for key in SPLITS.values()}


if __name__ == "__main__":
    options = arguments(__doc__, seeds=[0, 1, 2]).parse_args()
    fetch_colorful_mnist()  # Download once, before the workers start.
    results = collect(map(Run._make, product([TASK], METHODS, options.seeds)), evaluate, options)
    print_table(
        ["Method", "The paper, random patches", *SPLITS],
        (
            [name, figure, *(spread(column(results, TASK, name, key)) for key in SPLITS.values())]
            for name, figure in PAPER.items()
        ),
    )
