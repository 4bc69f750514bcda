"""The biased model's stage of a fit with each corruption, against the same stage with none."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import transformers
from natural_tasks import RESNET
from timing.ratios import Row, in_turns, seconds

from skood._fitting.bias.cross_fitting import fit_bias
from skood._fitting.problem import Problem
from skood._fitting.settings import Settings
from skood._utils.seeding import Seed
from skood.corruptions import FrequencyFilter, IntensityFilter, PatchRandomization, ROIMask

# The costliest of the sizes that the paper tries, for images of 224 pixels.
CORRUPTIONS = [ROIMask(196), PatchRandomization(7), IntensityFilter(0.4), FrequencyFilter(196)]
NETWORKS = {"default network": None, "frozen ResNet-18": RESNET}
N_IMAGES = 256


def stage_seconds(module: str | None, corruption: object, X: np.ndarray, y: np.ndarray) -> float:
    settings = Settings(module=module, freeze_backbone=bool(module), device="cpu")
    problem = Problem.read(X, y, settings, Seed.of(0))
    problem = problem.on_features() if module else problem
    return seconds(fit_bias, problem, corruption, max_epochs=3, cv=2)


def measure() -> Iterator[Row]:
    transformers.logging.set_verbosity_error()
    rng = np.random.default_rng(0)
    X, y = rng.integers(256, size=(N_IMAGES, 3, 224, 224), dtype=np.uint8), np.arange(N_IMAGES) % 2
    for name, module in NETWORKS.items():
        timers = {each: partial(stage_seconds, module, each, X, y) for each in [None, *CORRUPTIONS]}
        times = in_turns(timers, repeats=3 if module else 7, warm_up=not module)
        for corruption in CORRUPTIONS:
            ratios = list(times[corruption] / times[None])
            yield f"{type(corruption).__name__} / none, {name}", ratios, 1.1
