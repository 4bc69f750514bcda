"""Dogs against birds, on forest or sea, with a frozen ResNet-18: worst-group test accuracy.

Each animal is cut to its box at 48 pixels, and each scene has 96. The scene follows the label in
90% of the 2,400 training images. The worst group of 1,200 balanced validation images chooses each
corruption's size, and 2,000 balanced images are the test. The defaults were checked on seed 100.

SKOOD_DATA must hold photos/animals.tar.xz (classes of Tiny ImageNet, with their boxes) and
photos/scenes.tar.xz (the Intel Image Classification challenge's forest and sea).
"""

import io
import os
import tarfile
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath

import numpy as np
from corruption_grid import KNOWN, METHODS, candidates, name_of, print_grid
from PIL import Image
from runner import MEMORY, Run, arguments, clear_memory, collect, fit, predict, print_table
from sklearn.base import clone
from sklearn.utils import Bunch

from skood import ERMClassifier, NURDClassifier
from skood import corruptions as c
from skood.datasets import make_pasted_images
from skood.metrics import worst_group_accuracy

MODULE = "microsoft/resnet-18"
FROZEN, FINE_TUNED = "Photos", "Photos, fine-tuned"
CLASSES = {
    "bird": ["n01855672", "n02002724", "n02056570", "n02058221"],
    "dog": ["n02085620", "n02094433", "n02099712", "n02106662"],
}
# From the paper's grids, scaled from 224 to 96 pixels.
GRID = {
    "Patch randomization": [c.PatchRandomization(size) for size in (6, 12, 24)],
    "ROI mask": [c.ROIMask(size) for size in (48, 60, 72)],
    "Frequency filter": [c.FrequencyFilter(size) for size in (48, 72)],
    "Intensity filter": [c.IntensityFilter(quantile) for quantile in (0.2, 0.4)],
    "Gaussian noise": [c.GaussianNoise(variance) for variance in (0.01, 0.25)],
    "Random crop": [c.RandomResizedCrop()],
}
CANDIDATES = {name: rest for name, *rest in candidates(GRID, list(METHODS))}
TUNED = {
    "ERM": ERMClassifier(MODULE, max_epochs=3),
    f"NURD, {name_of(c.ROIMask(60))}": NURDClassifier(
        MODULE, biased_transform=c.ROIMask(60), cv=2, biased_max_epochs=1, max_epochs=3
    ),
}


def read_archive(name: str) -> dict[PurePosixPath, bytes]:
    with tarfile.open(Path(os.environ["SKOOD_DATA"], "photos", name)) as archive:
        files = (member for member in archive if member.isfile())
        return {PurePosixPath(file.name): archive.extractfile(file).read() for file in files}


@cache
def sources() -> tuple[list, np.ndarray, list, np.ndarray]:
    """Return the animals, cut to their boxes, their labels, the scenes and theirs."""
    files = {path.name: content for path, content in read_archive("animals.tar.xz").items()}
    animals, y = [], []
    for label, ids in CLASSES.items():
        for line in b"".join(files[f"{each}_boxes.txt"] for each in ids).decode().splitlines():
            name, left, top, right, bottom = line.split()
            box = int(left), int(top), int(right) + 1, int(bottom) + 1
            animals.append(Image.open(io.BytesIO(files[name])).convert("RGB").crop(box))
            y.append(label)
    scenes = sorted(read_archive("scenes.tar.xz").items())
    images = [Image.open(io.BytesIO(content)).convert("RGB") for _, content in scenes]
    return animals, np.array(y), images, np.array([path.parent.name for path, _ in scenes])


@lru_cache(1)
def make_task(seed: int, in_training: float = 0.9, in_validation: float = 0.5) -> Bunch:
    """No animal or scene is in two splits. The arguments are the splits' correlations."""
    animals, y, scenes, places = sources()
    rng = np.random.default_rng(seed)
    parts = [
        np.split(rng.permutation(n), [int(0.6 * n), int(0.75 * n)]) for n in (len(y), len(places))
    ]
    settings = {"train": (in_training, 1), "validation": (in_validation, 2), "test": (0.5, 2)}
    task = Bunch()
    for (name, (correlation, copies)), front, back in zip(settings.items(), *parts, strict=True):
        task[name] = make_pasted_images(
            [animals[i] for i in front],
            y[front],
            [scenes[i] for i in back],
            places[back],
            n_samples=copies * len(front),
            correlation=correlation,
            image_size=96,
            foreground_size=48,
            random_state=seed,
        )
    return task


def evaluate(run: Run) -> dict:
    task = make_task(run.seed)
    if run.task == FINE_TUNED:
        model = clone(TUNED[run.method]).set_params(random_state=run.seed)
    else:
        method, corruption = CANDIDATES[run.method]
        model = method(MODULE, freeze_backbone=True, random_state=run.seed)
        if method is not ERMClassifier:
            model.set_params(biased_transform=corruption, memory=MEMORY)
    known = {"nuisance": task.train.environment} if run.method.endswith(KNOWN) else {}
    result = fit(model, task.train.X, task.train.y, **known)
    for name in ("validation", "test") if run.task == FROZEN else ("test",):
        split = task[name]
        y = predict(model, split.X)
        result[name] = 100 * worst_group_accuracy(split.y, y, groups=split.environment)
    return result


if __name__ == "__main__":
    options = arguments(__doc__, seeds=[0, 1, 2]).parse_args()
    clear_memory(options)
    runs = [Run(FROZEN, name, seed) for seed in options.seeds for name in CANDIDATES]
    print_grid(collect(runs, evaluate, options), FROZEN, GRID, list(METHODS))
    tuned = collect((Run(FINE_TUNED, name, options.seeds[0]) for name in TUNED), evaluate, options)
    print_table(
        [FINE_TUNED, "Test"], ([r.method, f"{fit['test']:.1f}"] for r, fit in tuned.items())
    )
