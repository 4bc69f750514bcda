"""Make whole batches by slicing, where a DataLoader would fetch and collate row by row."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch.utils.data import Dataset

from skood._inputs.rows import Rows
from skood._training.processes import ALONE, Processes
from skood._utils.device import CPU, backend_of, send

T = TypeVar("T")
Inputs = dict[str, torch.Tensor]
Batch = tuple[Inputs, torch.Tensor]

# Rows are sorted by length within this many batches: enough to all but end padding, and few enough
# that a row meets other rows at each epoch.
_BATCHES_PER_POOL = 32
_BATCHES_AHEAD = 2
# A step draws on this many environments at most, so a row costs the same however many there are.
ENVIRONMENTS_PER_STEP = 4


class EvenSampling(NamedTuple):
    """Fill each batch with equally many rows, drawn with replacement, from each of `groups`.

    If there are more groups than `per_step`, each batch draws that many of them. Within a group,
    rows are drawn in proportion to `weight`, if there is one.
    """

    groups: np.ndarray
    per_step: int
    weight: np.ndarray | None = None

    def draw(self, positions: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
        positions = positions[np.argsort(self.groups[positions], kind="stable")]
        _, starts, sizes = np.unique(self.groups[positions], return_index=True, return_counts=True)
        n_groups = min(len(sizes), self.per_step)
        n_rows = max(batch_size // n_groups, 2)  # BatchNorm may meet one group's rows alone.
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        edges = None if self.weight is None else np.r_[0, self.weight[positions].cumsum()]
        while True:
            chosen = rng.choice(len(sizes), n_groups, replace=False).repeat(n_rows)
            first, count = starts[chosen], sizes[chosen]
            if edges is None:
                yield positions[first + rng.integers(count)]
            else:
                drawn = edges.searchsorted(rng.uniform(edges[first], edges[first + count])) - 1
                yield positions[drawn.clip(first, first + count - 1)]


@dataclass
class Examples(Dataset):
    """The rows at `positions`, their labels, and whatever else the objective needs of them.

    A batch is skorch's (inputs, y). `inputs["X"]` feeds the module, and each of `extras` is
    sliced beside it under its own name.
    """

    rows: Rows
    positions: np.ndarray
    y: np.ndarray | None = None
    extras: Mapping[str, np.ndarray | Rows] = field(default_factory=dict)
    sampling: EvenSampling | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> Batch:
        """Return one example. Only callbacks that walk the data set use this."""
        ((inputs, y),) = Batches(replace(self, positions=self.positions[[index]]), 1, CPU, False)
        return {name: values[0] for name, values in inputs.items()}, y[0]

    def ordered(self) -> "Examples":
        """Return the examples in the order in which they are cheapest to go through."""
        return replace(self, positions=self.positions[self.rows.order(self.positions)])

    @property
    def all_rows(self) -> dict[str, Rows]:
        """The inputs that feed a network, by name."""
        return {"X": self.rows} | {k: v for k, v in self.extras.items() if isinstance(v, Rows)}

    def columns(self, positions: np.ndarray, device: torch.device) -> Inputs:
        """Return the other inputs, and the labels as "y"."""
        arrays = {k: v[positions] for k, v in self.extras.items() if not isinstance(v, Rows)}
        arrays["y"] = np.zeros_like(positions) if self.y is None else self.y[positions]
        dtypes = {"f": np.float32, "b": np.bool_}
        return {
            name: send(array.astype(dtypes.get(array.dtype.kind, np.int64), copy=False), device)
            for name, array in arrays.items()
        }

    def generators(self) -> list[np.random.Generator]:
        """Return the generators that corruptions of the rows draw from."""
        return [rows.plain.rng for rows in self.all_rows.values() if rows.plain.corruption]


@dataclass
class Batches:
    """The batches of one epoch. For `training`, they are augmented and come in a new order.

    Each of several `processes` gets its share of the rows that feed a network, and all the rest.
    """

    examples: Examples
    batch_size: int
    device: torch.device
    training: bool
    processes: Processes = ALONE

    def __len__(self) -> int:
        return len(self._cuts()) + 1

    def __iter__(self) -> Iterator[Batch]:
        parts = self.processes.from_first(self._parts())
        all_rows, sizes = self.examples.all_rows, [len(part) for part in parts]
        # One copy to the device serves the whole epoch.
        columns = self.examples.columns(np.concatenate(parts), self.device)
        slices = zip(*(column.split(sizes) for column in columns.values()), strict=True)
        if self.processes.count > 1:
            parts = [part[self.processes.share(len(part))] for part in parts]

        def fetch(part: np.ndarray) -> dict[str, Callable[[], torch.Tensor]]:
            return {k: rows.fetch(part, self.device, self.training) for k, rows in all_rows.items()}

        fetched = ahead(fetch, parts) if self._fetches_ahead() else map(fetch, parts)
        for pending, values in zip(fetched, slices, strict=True):
            inputs = {name: finish() for name, finish in pending.items()}
            inputs.update(zip(columns, values, strict=True))
            yield inputs, inputs.pop("y")

    def _fetches_ahead(self) -> bool:
        if any(rows.plain.runs_users_code for rows in self.examples.all_rows.values()):
            return False
        is_on_host = getattr(self.examples.rows, "resident", True) is None
        return is_on_host and backend_of(self.device).reads_ahead

    def _parts(self) -> list[np.ndarray]:
        positions, sampling = self.examples.positions, self.examples.sampling
        if not self.training:
            return self._split(positions)
        if sampling:
            return list(islice(sampling.draw(positions, self.batch_size), len(self)))
        positions = positions[torch.randperm(len(positions)).numpy()]
        if (lengths := self.examples.rows.lengths) is None:
            return self._split(positions)
        pool = np.arange(len(positions)) // (_BATCHES_PER_POOL * self.batch_size)
        parts = self._split(positions[np.lexsort((lengths[positions], pool))])
        return [parts[i] for i in torch.randperm(len(parts)).tolist()]

    def _split(self, positions: np.ndarray) -> list[np.ndarray]:
        return [positions[a:b] for a, b in pairwise([0, *self._cuts(), len(positions)])]

    def _cuts(self) -> range:
        # BatchNorm cannot train on one row, so a last row on its own joins the batch before it.
        joins = self.training and self.batch_size > 1
        return range(self.batch_size, len(self.examples) - joins, self.batch_size)


def ahead(function: Callable[[np.ndarray], T], parts: list[np.ndarray]) -> Iterator[T]:
    """Yield `function` of each part, which a thread works out a few parts ahead."""
    with ThreadPoolExecutor(1) as thread:
        futures: deque[Future[T]] = deque()
        for part in parts:
            futures.append(thread.submit(function, part))
            if len(futures) > _BATCHES_AHEAD:
                yield futures.popleft().result()
        yield from map(Future.result, futures)
