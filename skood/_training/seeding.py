"""Derive every random draw of a fit from `random_state`, and leave the global state alone."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone


@dataclass(frozen=True)
class Seed:
    """A seed with named children.

    A stage's draws depend on its name and not on what ran before it. That is why a method at its
    neutral setting gives exactly ERM's model.
    """

    value: int

    @classmethod
    def of(cls, random_state: int | np.random.RandomState | None) -> Self:
        if not isinstance(random_state, np.random.RandomState):
            # check_random_state(None) would draw from numpy's global state.
            random_state = np.random.RandomState(random_state)
        return cls(int(random_state.randint(2**32, dtype=np.int64)))

    def child(self, name: str) -> "Seed":
        sequence = np.random.SeedSequence([self.value, zlib.crc32(name.encode())])
        return Seed(int(sequence.generate_state(1)[0]))

    def numpy(self) -> np.random.Generator:
        return np.random.default_rng(self.value)

    @contextmanager
    def seeding_torch(self, device: torch.device) -> Iterator[None]:
        """Seed the generators behind initialisation and dropout, and put them back afterwards."""
        on_cpu = device.type == "cpu"
        with torch.random.fork_rng(
            [] if on_cpu else [device], device_type="cuda" if on_cpu else device.type
        ):
            torch.default_generator.manual_seed(self.value)
            if not on_cpu:
                state = torch.Generator(device).manual_seed(self.value).get_state()
                torch.get_device_module(device).set_rng_state(state, device)
            yield

    def clone(self, estimator: Any) -> Any:
        """Clone a scikit-learn object, and seed each of its parts that the user left unseeded."""
        estimator = clone(estimator)
        unseeded = {
            name: self.child(name).value
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        }
        return estimator.set_params(**unseeded)
