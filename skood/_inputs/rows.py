"""Checked input, as rows that a batch of positions can index."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch.nn import functional as F

from skood._utils.device import CPU, as_bits, room_on, send

_VALUES_PER_CHUNK = 2**21

# Alters a batch in its raw form (pixels, strings), drawing from the generator that it is given.
BatchTransform = Callable[[Any, Any], Any]
# A key for each row, and a function that gives the network's input for the rows at some places.
KeyedBatch = tuple[list[bytes], Callable[[np.ndarray], torch.Tensor]]


class BatchCorruption(NamedTuple):
    """Transforms to apply in turn, and whether any of them draws from its generator."""

    transforms: tuple[BatchTransform, ...]
    is_random: bool


class Rows(ABC):
    """Input of any kind. `shape` is that of one row as a network sees it.

    `lengths` is set where rows differ in length, so that a batch is cheaper if they are similar.
    `in_memory` is False where a pass over the rows is costly.
    """

    shape: tuple[int, ...]
    lengths: np.ndarray | None = None
    in_memory = True

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(
        self, positions: np.ndarray, device: torch.device = CPU, *, training: bool = False
    ) -> torch.Tensor:
        """Return the rows as a network's input. Only `training` batches are augmented."""

    @abstractmethod
    def take(self, positions: np.ndarray) -> Any:
        """Return the rows for a scikit-learn object, laid out as the user's were."""

    @abstractmethod
    def subset(self, positions: np.ndarray) -> Self:
        """Return the rows at `positions`. No file is read, and no text is tokenized again."""

    @abstractmethod
    def corrupted(self, corruption: BatchCorruption, rng: np.random.Generator) -> Self:
        """Return these rows with `corruption` applied afresh whenever they are read."""

    def fetch(
        self, positions: np.ndarray, device: torch.device, training: bool
    ) -> Callable[[], torch.Tensor]:
        """Do the part of `batch` that another thread can do ahead, and return the rest."""
        return partial(self.batch, positions, device, training=training)

    def keep_on(self, device: torch.device) -> None:
        """Copy the rows to `device` for all later batches, if they can stay there."""
        return

    @property
    def plain(self) -> "PlainRows":
        """The table, images or texts that these rows are, or that they are computed from."""
        assert isinstance(self, PlainRows)
        return self

    def prepare_likewise(self, rows: "PlainRows") -> "Rows":
        """Prepare other `rows` for the same network as these, if they can be."""
        return rows

    def suits_same_network(self, rows: "Rows") -> bool:
        """Tell whether a network that takes these rows takes the other `rows` too."""
        return rows.shape == self.shape and rows.lengths is None

    def as_table(self, positions: np.ndarray) -> Any:
        """Return the rows in two dimensions, for a scikit-learn object that needs a table."""
        return np.concatenate([self.batch(p).flatten(1).numpy() for p in self.chunks(positions)])

    def summaries(self, width: int, like: "Rows | None" = None) -> torch.Tensor:
        """Return a new table of at most `width` numbers for each row, for a linear model.

        It has the same columns as the summaries of `like`.
        """
        parts, summarize = self.chunks(np.arange(len(self))), (like or self)._summarize
        return torch.cat([summarize(self.batch(part), width) for part in parts])

    def _summarize(self, batch: torch.Tensor, width: int) -> torch.Tensor:
        """Add up columns that are a multiple of `width` apart."""
        if (batch := batch.flatten(1)).shape[1] <= width:
            return batch
        return F.pad(batch, (0, -batch.shape[1] % width)).unflatten(1, (-1, width)).sum(dim=1)

    def chunks(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        """Cut `positions` into pieces whose batches take little memory."""
        size = self.rows_per_chunk()
        return (positions[start : start + size] for start in range(0, len(positions), size))

    def rows_per_chunk(self) -> int:
        return max(1, _VALUES_PER_CHUNK // int(np.prod(self.shape)))

    def order(self, positions: np.ndarray) -> np.ndarray:
        """Return the order in which the rows at `positions` are cheapest to go through."""
        if self.lengths is None:
            return np.arange(len(positions))
        return np.argsort(self.lengths[positions], kind="stable")


class PlainRows(Rows):
    """Rows whose batches are read, augmented, corrupted and encoded, in that order.

    If reading `runs_users_code`, no other thread may do it: that code may draw from torch's
    generator, or hold what belongs to one thread, such as a connection to a database.
    """

    augmentation: tuple[BatchTransform, ...] = ()
    corruption: BatchCorruption | None = None
    rng: np.random.Generator
    runs_users_code = False

    @abstractmethod
    def read(self, positions: np.ndarray, device: torch.device) -> Any:
        """Return the rows in the raw form that augmentations and corruptions take."""

    @abstractmethod
    def encode(self, raw: Any, device: torch.device) -> torch.Tensor:
        """Turn that form into a network's input."""

    def batch(
        self, positions: np.ndarray, device: torch.device = CPU, *, training: bool = False
    ) -> torch.Tensor:
        return self.encode(self.altered(positions, device, training), device)

    def keyed_batch(self, positions: np.ndarray, device: torch.device) -> KeyedBatch:
        """Return a batch for a cache: rows have the same key only if a network sees the same."""
        batch = self.batch(positions, device)
        return list(map(self._key_of, batch.numpy(force=True))), lambda places: batch[places]

    def altered(self, positions: np.ndarray, device: torch.device, training: bool = False) -> Any:
        return self._alter(self.read(positions, device), device, training)

    def corrupted(self, corruption: BatchCorruption, rng: np.random.Generator) -> Self:
        rows = copy.copy(self)
        rows.corruption, rows.rng = corruption, rng
        return rows

    def _key_of(self, row: np.ndarray) -> bytes:
        return hashlib.sha256(str(row.shape).encode() + row.tobytes()).digest()

    def _alter(self, raw: Any, device: torch.device, training: bool) -> Any:
        if training and self.augmentation:
            raw = self._augment(raw, device)
        if self.corruption:
            raw = self._apply(self.corruption.transforms, raw, self._next_seed(), device)
        return raw

    def _augment(self, raw: Any, device: torch.device) -> Any:
        # The stage has seeded torch's own generator, which a user's function draws from too.
        return self._apply(self.augmentation, raw, int(torch.randint(2**32, ())), device)

    def _next_seed(self) -> int:
        return int(self.rng.integers(2**32))

    def _apply(self, transforms: tuple, raw: Any, seed: int, device: torch.device) -> Any:
        generator = self._generator(seed, device)
        for transform in transforms:
            raw = transform(raw, generator)
        return raw

    def _generator(self, seed: int, device: torch.device) -> Any:
        return torch.Generator(device).manual_seed(seed)


class TensorRows(PlainRows):
    """Rows whose raw form is a tensor. `resident` is all of them, if they stay on a device."""

    resident: torch.Tensor | None = None

    @abstractmethod
    def load(self, positions: np.ndarray, device: torch.device) -> torch.Tensor:
        """Bring the rows from the user's container."""

    def read(self, positions: np.ndarray, device: torch.device) -> torch.Tensor:
        if self.resident is None or self.resident.device != device:
            return self.load(positions, device)
        # CUDA cannot index unsigned integers that are wider than a byte.
        bits = as_bits(self.resident)[send(positions, device)]
        return bits.view(self.resident.dtype)

    def fetch(
        self, positions: np.ndarray, device: torch.device, training: bool
    ) -> Callable[[], torch.Tensor]:
        raw = self.read(positions, device)
        return lambda: self.encode(self._alter(raw, device, training), device)

    def subset(self, positions: np.ndarray) -> Self:
        rows = copy.copy(self)
        rows.resident = None
        rows._keep_only(positions)
        return rows

    @abstractmethod
    def _keep_only(self, positions: np.ndarray) -> None:
        """Cut a new shallow copy down to these rows."""

    def keep_on(self, device: torch.device) -> None:
        if self.resident is not None or not self.in_memory or not (room := room_on(device)):
            return
        first = self.load(np.arange(1), device)
        if len(self) * first.nbytes <= room:
            resident = first.new_empty(len(self), *first.shape[1:])
            for part in self.chunks(np.arange(len(self))):
                resident[part[0] : part[-1] + 1] = self.load(part, device)
            self.resident = resident
