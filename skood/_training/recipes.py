"""What "auto" means for each kind of network."""

import math
from typing import Any, NamedTuple

from skorch.callbacks import GradientNormClipping, LRScheduler

from skood._training.callbacks import WarmupThenDecay
from skood.modules._building import is_default
from skood.modules._loading.base import Pretrained
from skood.modules._networks import LinearHead


class Budget(NamedTuple):
    """What "auto" epochs mean: about `steps` steps, within a range of epochs.

    With validation rows, training stops once `patience_steps` steps and `patience_epochs`
    epochs have both brought no progress. A fall in the loss is progress once it amounts to
    `least_fall` of that loss.
    """

    steps: int
    min_epochs: int
    max_epochs: int
    patience_steps: int
    patience_epochs: int
    least_fall: float = 0.0

    def for_fine_tuning(self) -> "Budget":
        """A pretrained network needs about a quarter of the training."""
        *counts, least_fall = self
        return Budget._make([*(math.ceil(count / 4) for count in counts), least_fall])


MAIN_BUDGET = Budget(2000, 10, 100, patience_steps=200, patience_epochs=5)
BIASED_BUDGET = Budget(400, 2, 50, patience_steps=60, patience_epochs=2)


class Recipe(NamedTuple):
    """AdamW's settings. With no `batch_size`, the number and size of the rows decide.

    `is_own` marks skood's own networks, which start from nothing.
    """

    lr: float
    weight_decay: float
    batch_size: int | None = None
    fine_tunes: bool = False
    is_own: bool = False


def recipe_for(module: Any) -> Recipe:
    if isinstance(module, Pretrained):
        # Wider transformers diverge at lower rates. Convolutional networks have no hidden_size.
        width = getattr(module.tower, "hidden_size", 0)
        lr = 1e-4 if width <= 512 else 3e-5 if width <= 768 else 1e-5
        # Adapters start from nothing, and move the output far less at the same rate.
        lr = {"weights": lr, "adapters": 10 * lr, "head": 1e-3}[module.trains]
        return Recipe(lr, 0.01, batch_size=32, fine_tunes=True)
    if module is LinearHead:
        return Recipe(1e-3, 0.1, is_own=True)
    # The default networks are small and start from nothing. The user's may be pretrained.
    return Recipe(3e-3, 0.1, is_own=True) if is_default(module) else Recipe(1e-3, 0.01)


def fine_tuning(callbacks: list) -> list:
    """Return a schedule and gradient clipping, but for what the user's `callbacks` do already."""
    given = [entry[1] if isinstance(entry, tuple | list) else entry for entry in callbacks]
    kinds = [callback if isinstance(callback, type) else type(callback) for callback in given]
    ours = {
        LRScheduler: ("schedule", WarmupThenDecay()),
        GradientNormClipping: ("clipping", GradientNormClipping(1.0)),
    }
    return [entry for job, entry in ours.items() if not any(issubclass(k, job) for k in kinds)]
