"""Shallow models: new networks, trained for so few steps that they learn only what is easiest."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skood._fitting.bias.views import View
from skood._inputs.data import Data
from skood._training.batches import Examples
from skood._training.net import Net
from skood._training.trainer import Trainer
from skood._utils.seeding import Seed

# Shallow models are compared on at most this many rows, so their cost does not grow with the data.
_MAX_PROBE_ROWS = 30_000


@dataclass
class ShallowModel:
    """A network at one point of its training, and what it makes of each probe row."""

    state: dict[str, Any]
    offset: np.ndarray
    logits: np.ndarray
    guesses: np.ndarray
    errors: np.ndarray


class ShallowModels:
    """Trains shallow models on `transform` of the rows, under any weights."""

    def __init__(
        self,
        transform: Any,
        max_steps: int,
        lr: float,
        data: Data,
        trainer: Trainer,
        seed: Seed,
    ) -> None:
        # The default network learns what is easy in a few steps, whatever the user's module does.
        self.trainer = replace(trainer.with_default_network(), average_weights=False, lr=lr)
        self.view = View(transform, data, data.active, trainer, seed)
        self.max_steps = max_steps
        self.data = data
        self.seed = seed
        self.n_trained = 0
        self.probe = np.sort(seed.child("probe").numpy().permutation(data.active)[:_MAX_PROBE_ROWS])

    def train(self, weight: np.ndarray) -> Iterator[ShallowModel]:
        """Yield a new model after 1/8, 1/4, 1/2 and all of its steps, on rows drawn by `weight`."""
        self.n_trained += 1
        stage = f"shallow model {self.n_trained}"
        seed = self.seed.child(stage)
        trainer, rows, data = self.trainer, self.view.rows, self.data
        module = trainer.build_module(rows, self.probe, seed)
        self.net: Net = trainer.build_net(
            module, Examples(rows, data.active), stage=stage, lr_name="inner_lr", max_epochs=1
        )
        rng, extras = seed.numpy(), {"weight": np.ones(len(data))}
        stops = np.unique(np.ceil(self.max_steps / np.array([8, 4, 2, 1])).astype(int))
        for steps in np.diff(stops, prepend=0):
            drawn = rng.choice(len(data), steps * self.net.batch_size, p=weight / weight.sum())
            with trainer.seeding(seed.child(str(len(self.net.history)))):
                self.net.train(Examples(rows, drawn, data.y, extras))
            logits = self.net.logits(rows, self.probe)
            # After so few steps, a leaning towards one class can still outweigh every feature.
            offset = np.average(logits, axis=0, weights=weight[self.probe])
            guesses = (logits - offset).argmax(axis=1)
            state = copy.deepcopy(module.state_dict())
            yield ShallowModel(
                state, offset, logits - offset, guesses, guesses != data.y[self.probe]
            )

    def predict(self, models: list[ShallowModel], data: Data) -> np.ndarray:
        """Return each model's class for each row of `data`, with a column for each model."""
        guesses = np.zeros((len(data), len(models)), dtype=np.int64)
        if models:
            rows = self.view.rows if data is self.data else self.view.of(data)
        for column, model in zip(guesses.T, models, strict=True):
            self.net.module_.load_state_dict(model.state)
            column[:] = (self.net.logits(rows) - model.offset).argmax(axis=1)
        return guesses
