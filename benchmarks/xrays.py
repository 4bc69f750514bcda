"""Chest X-rays with a planted scanner signature: NURD's worst-group accuracy with each corruption.

The signature is on 95% of PneumoniaMNIST's pneumonia X-rays, and on 5% of the others. NURD has the
default network, and each corruption its default size. Each of the 468 test X-rays is scored with
and without the signature.

SKOOD_DATA must hold pneumoniamnist/pneumoniamnist_subset.npz.
"""

import os
from pathlib import Path

import numpy as np
from corruption_grid import KNOWN, candidates, print_grid
from runner import Run, arguments, collect, fit

from skood import ERMClassifier
from skood import corruptions as c
from skood.metrics import worst_group_accuracy

CORRELATION = 0.95
GRID = {
    "Patch randomization": [c.PatchRandomization()],
    "ROI mask": [c.ROIMask()],
    "Frequency filter": [c.FrequencyFilter()],
    "Intensity filter": [c.IntensityFilter()],
    "Gaussian noise": [c.GaussianNoise()],
    "Random crop": [c.RandomResizedCrop()],
}
CANDIDATES = {name: rest for name, *rest in candidates(GRID, ["NURD"])}


def marker(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A white square of 3 x 3 in a frame of black, in the top left corner."""
    images = images.copy()
    images[:, :4, :4] = 0
    images[:, :3, :3] = 255
    return images


def texture(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Noise with a standard deviation of 12 grey levels."""
    return (images + rng.normal(0, 12, images.shape)).round().clip(0, 255).astype(np.uint8)


SIGNATURES = {"Corner marker": marker, "Noise texture": texture}


def evaluate(run: Run) -> dict:
    data = np.load(Path(os.environ["SKOOD_DATA"], "pneumoniamnist", "pneumoniamnist_subset.npz"))
    sign, rng = SIGNATURES[run.task], np.random.default_rng(run.seed)
    X, y = data["train_images"], data["train_labels"].ravel()
    scanner = np.where(rng.random(len(y)) < CORRELATION, y, 1 - y) == 1
    X[scanner] = sign(X[scanner], rng)

    method, corruption = CANDIDATES[run.method]
    model = method(random_state=run.seed)
    if method is not ERMClassifier:
        model.set_params(biased_transform=corruption, cv=3)
    result = fit(model, X, y, **({"nuisance": scanner} if run.method.endswith(KNOWN) else {}))
    # Each held-out X-ray is scored as both scanners would have taken it.
    for name, key in {"validation": "val", "test": "test"}.items():
        X, y = data[f"{key}_images"], np.tile(data[f"{key}_labels"].ravel(), 2)
        predicted = model.predict(np.concatenate([X, sign(X, rng)]))
        result[name] = 100 * worst_group_accuracy(y, predicted, groups=np.repeat([0, 1], len(X)))
    return result


if __name__ == "__main__":
    options = arguments(__doc__, seeds=[0, 1, 2]).parse_args()
    runs = [Run(t, name, seed) for seed in options.seeds for t in SIGNATURES for name in CANDIDATES]
    results = collect(runs, evaluate, options)
    for task in SIGNATURES:
        print_grid(results, task, GRID, ["NURD"])
