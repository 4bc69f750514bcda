"""Train a plain classifier that serves a method, and is then thrown away."""

import numpy as np

from skood._fitting.splits import hold_out
from skood._inputs.data import Data
from skood._training.batches import Examples
from skood._training.net import Net
from skood._training.recipes import BIASED_BUDGET, Budget
from skood._training.trainer import Trainer
from skood._utils.seeding import Seed

_STOPPING_FRACTION = 0.1


def fit_auxiliary_net(
    trainer: Trainer,
    data: Data,
    positions: np.ndarray,
    *,
    stage: str,
    seed: Seed,
    max_epochs: int | str = "auto",
    budget: Budget = BIASED_BUDGET,
    stop_early: bool = True,
) -> Net:
    """Train on the rows at `positions`, and use no others, even to stop early."""
    # BatchNorm cannot train on one row.
    positions, stopping = positions.repeat(2 if len(positions) == 1 else 1), positions[:0]
    if stop_early:
        rng = seed.child("split").numpy()
        positions, stopping = hold_out(data, positions, _STOPPING_FRACTION, rng)
    extras = {"weight": data.weight / data.weight[positions].mean()}
    return trainer.fit(
        Examples(data.rows, positions, data.y, extras),
        Examples(data.rows, stopping, data.y, extras) if len(stopping) else None,
        stage=stage,
        seed=seed,
        max_epochs=max_epochs,
        budget=budget,
    )[0]
