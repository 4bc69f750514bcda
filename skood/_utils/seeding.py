"""Derive every random draw of a fit from `random_state`, and leave the global state alone."""

import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone

from skood._utils.device import CPU

# All threads share torch's generators, so networks in one process take turns to train.
_GENERATORS = threading.RLock()
# The state that each running fit found. Whichever fit ends last puts the first one back.
_STATES_BEFORE: list[torch.Tensor] = []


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
        with forked_rng(device):
            devices = [CPU] if device == CPU else [CPU, device]
            seeded = [torch.Generator(each).manual_seed(self.value) for each in devices]
            set_rng_states([generator.get_state() for generator in seeded], device)
            yield

    @contextmanager
    def seeding_reads(self) -> Iterator[None]:
        """Do the same for a whole fit, in which a Dataset may draw whenever it is read.

        Other threads may go on meanwhile: a user's estimator could be waiting for them.
        """
        with _GENERATORS:
            _STATES_BEFORE.append(torch.get_rng_state())
            torch.default_generator.manual_seed(self.value)
        try:
            yield
        finally:
            with _GENERATORS:
                torch.set_rng_state(_STATES_BEFORE.pop())

    def clone(self, estimator: Any) -> Any:
        """Clone a scikit-learn object, and seed each of its parts that the user left unseeded."""
        estimator = clone(estimator)
        unseeded = {
            name: self.child(name).value
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        }
        return estimator.set_params(**unseeded)


def rng_states(device: torch.device) -> list[torch.Tensor]:
    """Return the states of torch's generators for the CPU and for `device`."""
    others = [] if device == CPU else [torch.get_device_module(device).get_rng_state(device)]
    return [torch.get_rng_state(), *others]


def set_rng_states(states: list[torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(states[0])
    if device != CPU:
        torch.get_device_module(device).set_rng_state(states[1], device)


@contextmanager
def forked_rng(device: torch.device = CPU) -> Iterator[None]:
    """Put torch's generators back afterwards, and keep other threads' fits from them meanwhile."""
    with _GENERATORS:
        before = rng_states(device)
        try:
            yield
        finally:
            set_rng_states(before, device)
