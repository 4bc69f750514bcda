"""BLOOD with default settings on six tasks, beside its paper and the paper's baselines.

No setting was tuned on the default seeds, and a tenth of the training set chooses every epoch.
The paper's figures are means over 5 trials. Its own algorithm is in blood_published.py.
"""

from functools import partial
from itertools import product

from runner import Run, arguments, column, measure, print_table, spread

import skood
from skood.corruptions import PatchRandomization
from skood.datasets import fetch_colored_mnist

TEN = partial(fetch_colored_mnist, n_classes=10, label_noise=0)
TASKS = {
    "Colour": fetch_colored_mnist,
    "Colour and a patch of noise": partial(fetch_colored_mnist, patch="noise"),
    "Colour and a solid patch": partial(fetch_colored_mnist, patch="solid"),
    "No shortcut, 25% noisy labels": partial(fetch_colored_mnist, color_noise=(0.5, 0.5)),
    "No shortcut, clean labels": partial(
        fetch_colored_mnist, color_noise=(0.5, 0.5), label_noise=0
    ),
    "Ten digits": partial(TEN, color_noise=(0.01, 0.05, 0.1)),
}
ORACLE = "Ten digits without the shortcut"
CORRUPTED = "BLOOD with PatchRandomization"
CORRUPTED_TASKS = ["Colour", "Colour and a patch of noise"]

MAIN = {"BLOOD": skood.BLOODClassifier(), "ERM": skood.ERMClassifier()}
BASELINES = {
    "IRM": skood.IRMClassifier(
        penalty_weight=1e4, batch_size=2048, max_epochs=20, warmup_steps=100
    ),
    "GroupDRO": skood.GroupDROClassifier(by_class=False),
    "PI": skood.PIClassifier(),
}
METHODS = (
    MAIN | BASELINES | {CORRUPTED: skood.BLOODClassifier(biased_transform=PatchRandomization())}
)

# Usual / flipped accuracy in Table 1 of the BLOOD paper, in the order of the columns.
PAPER = {
    "Colour": ["70.5 / 70.7", "88.6 / 16.4", "71.4 / 66.9", "89.2 / 13.6", "70.3 / 70.2"],
    "Colour and a patch of noise": [
        "68.3 / 62.3",
        "93.7 / 14.0",
        "93.5 / 13.4",
        "92.3 / 14.1",
        "85.4 / 15.3",
    ],
}

if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[10, 11, 12, 13, 14])
    parser.add_argument("--baseline-seeds", type=int, nargs="*", default=[10, 11])
    options = parser.parse_args()
    fetch_colored_mnist()  # Download once, before the workers start.
    runs = [
        *product(TASKS, MAIN, options.seeds),
        *product([ORACLE], ["ERM"], options.seeds),
        *product(TASKS, BASELINES, options.baseline_seeds),
        *product(CORRUPTED_TASKS, [CORRUPTED], options.seeds),
    ]
    tasks = TASKS | {ORACLE: partial(TEN, color_noise=(0.9, 0.9, 0.9))}
    results = measure(map(Run._make, runs), tasks, METHODS, options)

    def robust(task: str, method: str) -> str:
        return spread(column(results, task, method, "robust"))

    def both(task: str, method: str) -> str:
        return " / ".join(
            f"{column(results, task, method, k).mean():.1f}" for k in ("usual", "flipped")
        )

    columns = [*MAIN, *(BASELINES if options.baseline_seeds else ())]
    print("Robust accuracy\n")
    print_table(["Task", *columns], ([t, *(robust(t, m) for m in columns)] for t in TASKS))

    print("Usual / flipped accuracy, beside the paper's\n")
    rows = []
    for task, figures in PAPER.items():
        rows += [
            [task, *(both(task, m) for m in columns)],
            ["in the paper", *figures[: len(columns)]],
        ]
    print_table(["Task", *columns], rows)

    print("Robust accuracy with a biased_transform\n")
    print_table(["Task", CORRUPTED], ([task, robust(task, CORRUPTED)] for task in CORRUPTED_TASKS))

    blood, erm = (column(results, "Ten digits", method, "robust").mean() for method in MAIN)
    oracle = column(results, ORACLE, "ERM", "robust").mean()
    print(
        f"Ten digits: ERM trained without the shortcut gets {robust(ORACLE, 'ERM')}, and BLOOD "
        f"goes {(blood - erm) / (oracle - erm):.0%} of the way there."
    )
