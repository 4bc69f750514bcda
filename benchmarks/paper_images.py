"""The papers' image experiments at their settings, which take days on a GPU.

NURD and JTT are run with each corruption: "waterbirds-nurd", "waterbirds-jtt" and "cardiomegaly"
are Tables 2 to 4 of the corruptions paper. BLOOD is run beside its baselines: "camelyon17", "fmow"
and "celeba" are Tables 2, 3 and 5 of its paper. These things differ from the papers:

- The networks end in one linear layer, where the paper's NURD has two. NURD's biased model has the
  main model's learning rate and batch size.
- A corruption's size is chosen by the worst group of the validation set.
- BLOOD's experiments use a pretrained ResNet-50 in place of DenseNet-121.
- The BLOOD paper gives no number of epochs or batch size, so these are skood's defaults. It gives
  no environments for FMoW, so the regions serve. It gives no learning rates for CelebA, so FMoW's
  serve.

The paper's figure for CelebA is its printed average over four attributes, which does not equal the
mean of its four separate figures.
"""

import argparse
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from corruption_grid import KNOWN, candidates, print_grid
from runner import Run, arguments, collect, column, fit, print_table, spread
from sklearn.utils import Bunch

import skood
from skood import corruptions as c
from skood import datasets
from skood.metrics import worst_group_accuracy

# As fractions of the side, these are the paper's grids at 224 pixels.
SIDES = (0.5, 0.625, 0.75, 0.875)
GRID = {
    "Patch randomization": [c.PatchRandomization(1 / n) for n in (32, 16, 8, 4)],
    "ROI mask": [c.ROIMask(side) for side in SIDES],
    "Frequency filter": [c.FrequencyFilter(side) for side in SIDES],
    "Intensity filter": [c.IntensityFilter(quantile) for quantile in (0.1, 0.2, 0.3, 0.4)],
    "Gaussian noise": [c.GaussianNoise(variance) for variance in (0.01, 0.25, 1, 4)],
    "Random crop": [c.RandomResizedCrop()],
}
CELEBA_ATTRIBUTES = ("Attractive", "Black_Hair", "Brown_Hair", "Bushy_Eyebrows")

ADAM = {"optimizer": torch.optim.Adam, "average_weights": False, "image_size": 224}
SGD = ADAM | {"optimizer": torch.optim.SGD, "optimizer__momentum": 0.9}
RESNET_18, RESNET_50 = ({"module": f"microsoft/resnet-{depth}"} for depth in (18, 50))

# `settings` go to every estimator, and `own` to the method alone. BLOOD's paper gives no epochs.
EXPERIMENTS = {
    "waterbirds-nurd": Bunch(
        load=lambda paths: datasets.fetch_waterbirds(setup="nurd"),
        method="NURD",
        settings=RESNET_18
        | ADAM
        | {"lr": 2e-4, "optimizer__weight_decay": 0.01, "max_epochs": 20, "batch_size": 250},
        own={"biased_max_epochs": 20, "cv": 5, "max_weight": 10},
        paper="ERM 68.0, known 87.2, patches 86.9, ROI 86.9, frequency 83.5, intensity 86.9",
    ),
    "waterbirds-jtt": Bunch(
        load=lambda paths: datasets.fetch_waterbirds(),
        method="JTT",
        settings=RESNET_50
        | SGD
        | {"lr": 1e-5, "optimizer__weight_decay": 1.0, "max_epochs": 300, "batch_size": 64},
        own={"biased_max_epochs": 60, "cv": None, "upweight": 100},
        paper="ERM 72, vanilla 86.5, patches 89.0, ROI 88.2, frequency 87.2, intensity 87.0",
    ),
    "cardiomegaly": Bunch(
        load=lambda paths: datasets.load_cardiomegaly(*paths),
        method="NURD",
        settings=RESNET_18 | ADAM | {"lr": 1e-3, "max_epochs": 25, "batch_size": 256},
        own={"biased_max_epochs": 25, "cv": 5, "max_weight": 10},
        paper="ERM 65.3, known 81.7, patches 77.0, ROI 78.7, frequency 76.0, intensity 71.0",
    ),
    "camelyon17": Bunch(
        load=lambda paths: datasets.fetch_camelyon17(),
        method="BLOOD",
        settings=RESNET_50 | ADAM | {"lr": 1e-5, "optimizer__weight_decay": 0.01, "image_size": 96},
        own={"inner_steps": 1, "inner_lr": 1e-5},
        paper="ERM 66.5, IRM 59.4, GroupDRO 70.2, PI 71.7, BLOOD 74.9",
    ),
    "fmow": Bunch(
        load=lambda paths: datasets.fetch_fmow(),
        method="BLOOD",
        settings=RESNET_50 | ADAM | {"lr": 1e-4},
        own={"inner_steps": 1, "inner_lr": 1e-4},
        paper="ERM 31.3, IRM 32.8, GroupDRO 31.0, PI 31.2, BLOOD 34.1",
    ),
    "celeba": Bunch(
        load=lambda paths: datasets.load_celeba(*paths),
        method="BLOOD",
        settings=RESNET_50 | ADAM | {"lr": 1e-4},
        own={"inner_steps": 1, "inner_lr": 1e-4},
        paper="ERM 60.1, GroupDRO 84.3, PI 87.0, BLOOD 87.1",
    ),
}
PUBLISHED = "BLOOD as published"
BY_ENVIRONMENT = {
    "ERM": skood.ERMClassifier,
    "IRM": skood.IRMClassifier,
    "GroupDRO": partial(skood.GroupDROClassifier, by_class=False),
    "PI": skood.PIClassifier,
    PUBLISHED: partial(skood.BLOODClassifier, algorithm="published"),
    "BLOOD": skood.BLOODClassifier,
}


@cache
def load(name: str, paths: tuple[str, ...]) -> Bunch:
    return EXPERIMENTS[name].load(paths)


def score(name: str, model, test: Bunch) -> float:
    """Return the figure that the paper reports for this experiment."""
    predicted = model.predict(test.X)
    worst = partial(worst_group_accuracy, test.y, predicted)
    if name == "waterbirds-jtt":
        return worst(groups=test.environment)
    if name == "fmow":
        is_named = test.environment != "Other"
        return worst(groups=test.environment, by_class=False, sample_weight=is_named)
    if name == "celeba":
        return np.mean([worst(groups=test.attributes[each]) for each in CELEBA_ATTRIBUTES])
    return np.mean(predicted == test.y)


def evaluate(options: argparse.Namespace, grid: dict, run: Run) -> dict:
    experiment, data = EXPERIMENTS[options.experiment], load(options.experiment, (*options.paths,))
    train, val = data.train, data.val
    params = experiment.settings | {"random_state": run.seed}
    arguments = {"X_val": val.X, "y_val": val.y, "split_groups": train.get("patient")}
    if experiment.method == "BLOOD":
        method = BY_ENVIRONMENT[run.method]
        params |= experiment.own if run.method == PUBLISHED else {}
        arguments["groups"] = None if run.method == "ERM" else train.environment
    else:
        method, corruption = {n: c for n, *c in candidates(grid, [experiment.method])}[run.method]
        if run.method != "ERM":
            params |= experiment.own | {"biased_transform": corruption}
        if run.method.endswith(KNOWN):
            arguments |= {"nuisance": train.environment, "nuisance_val": val.environment}
        if experiment.method == "JTT":
            arguments["groups_val"] = val.environment

    model = method(**params | ({"module": options.module} if options.module else {}))
    if options.quick:
        short = {"max_epochs": 1, "biased_max_epochs": 1, "image_size": 32}
        short |= {"cv": 2} if params.get("cv") else {}
        model.set_params(**{k: v for k, v in short.items() if k in model.get_params()})
    result = fit(model, train.X, train.y, **arguments)
    validation = worst_group_accuracy(val.y, model.predict(val.X), groups=val.environment)
    test = score(options.experiment, model, data.get("test") or data.test_flipped)
    return result | {"validation": 100 * validation, "test": 100 * test}


if __name__ == "__main__":
    parser = arguments(__doc__, seeds=[0, 1, 2])
    parser.set_defaults(jobs=1)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("paths", nargs="*", help="your copy of CelebA, or of CheXpert and MIMIC")
    parser.add_argument("--module", help="another Hugging Face model or folder")
    parser.add_argument("--quick", action="store_true", help="a trial: one epoch at 32 pixels")
    options = parser.parse_args()
    needed = {"celeba": 1, "cardiomegaly": 2}.get(options.experiment, 0)
    if len(options.paths) != needed:
        parser.error(f"{options.experiment} takes {needed} paths")

    experiment = EXPERIMENTS[options.experiment]
    task = options.experiment + ", a trial" * options.quick
    task += f", {Path(options.module).name}" if options.module else ""
    grid = {name: sizes[-1:] for name, sizes in GRID.items()} if options.quick else GRID
    is_blood = experiment.method == "BLOOD"
    names = BY_ENVIRONMENT if is_blood else [n for n, *_ in candidates(grid, [experiment.method])]
    runs = [Run(task, name, seed) for seed in options.seeds for name in names]
    results = collect(runs, partial(evaluate, options, grid), options)
    if is_blood:
        print_table([task, "Test"], ([n, spread(column(results, task, n, "test"))] for n in names))
    else:
        print_grid(results, task, grid, [experiment.method])
    print(f"The paper: {experiment.paper}")
