"""The processes that train one network together, which `accelerate launch` has started."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from skood._inputs.data import Data
from skood._utils.backends import backend_of
from skood._utils.caching import cached
from skood._utils.device import CPU
from skood._utils.extras import require

T = TypeVar("T")

_ROWS_COMPARED = 16


class Processes:
    """One process on its own, which has nothing to exchange."""

    rank = 0
    count = 1

    def share(self, n_rows: int) -> slice:
        """Return the rows of a batch that this process runs the network on."""
        return slice(None)

    def join(self, own: torch.Tensor, n_rows: int) -> torch.Tensor:
        """Return the output for a whole batch, given that for this process's share."""
        return own

    def own_gradient(self, whole: torch.Tensor) -> torch.Tensor:
        """Return what to send back through this process's share of a batch's output."""
        return whole

    def from_first(self, value: T) -> T:
        """Return the first process's `value`."""
        return value

    def from_all(self, value: T) -> list[T]:
        """Return each process's `value`."""
        return [value]

    def wrap(self, module: nn.Module) -> nn.Module:
        """Return a module whose backward pass averages the processes' gradients."""
        return module

    def copy_first_buffers(self, module: nn.Module) -> None:
        """Give every process the first one's running statistics."""


class LaunchedProcesses(Processes):
    """Every process has all the rows, and runs the network on its share of each batch."""

    def __init__(self, device: str | torch.device) -> None:
        if device not in ("auto", "cpu"):
            raise ValueError(
                f"With distributed=True each process has its own device, so device={device!r} "
                "cannot hold. Set device='auto' or 'cpu'."
            )
        accelerate = require("accelerate", extra="distributed")
        state = accelerate.PartialState(cpu=device == "cpu" or not torch.cuda.is_available())
        if state.num_processes < 2:
            raise ValueError(
                "distributed=True, but this process is on its own. Start the script with "
                "`accelerate launch --multi_gpu --num_processes N`, or set distributed=False."
            )
        self.rank, self.count = state.process_index, state.num_processes
        self.device = CPU if backend_of(state.device).is_host else state.device

    def share(self, n_rows: int) -> slice:
        # A process that a small batch leaves idle still takes the step, on rows that do not count.
        n_busy, rank = self._n_busy(n_rows), self.rank
        rank = rank if rank < n_busy else 0
        return slice(n_rows * rank // n_busy, n_rows * (rank + 1) // n_busy)

    def join(self, own: torch.Tensor, n_rows: int) -> torch.Tensor:
        whole = own.new_zeros(n_rows, *own.shape[1:])
        if self.rank < self._n_busy(n_rows):
            whole[self.share(n_rows)] = own.detach()
        dist.all_reduce(whole)
        return whole

    def own_gradient(self, whole: torch.Tensor) -> torch.Tensor:
        # The shares' gradients are averaged, and it is their sum that is wanted.
        is_busy = self.rank < self._n_busy(len(whole))
        return whole[self.share(len(whole))] * (self.count * is_busy)

    def from_first(self, value: T) -> T:
        box: list[Any] = [None if self.rank else value]
        dist.broadcast_object_list(box)
        return box[0]

    def from_all(self, value: T) -> list[T]:
        box: list[Any] = [None] * self.count
        dist.all_gather_object(box, value)
        return box

    def wrap(self, module: nn.Module) -> nn.Module:
        return DistributedDataParallel(module, find_unused_parameters=True)

    def copy_first_buffers(self, module: nn.Module) -> None:
        for buffer in module.buffers():
            if buffer.is_floating_point():
                first = buffer.clone(memory_format=torch.contiguous_format)
                dist.broadcast(first, 0)
                buffer.copy_(first)

    def _n_busy(self, n_rows: int) -> int:
        # BatchNorm cannot train on one row.
        return max(min(self.count, n_rows // 2), 1)


ALONE = Processes()


def check_same_rows(data: Data, validation: Data | None, processes: Processes) -> None:
    """A process with other rows, or another order, would pair its rows with others' labels."""
    content = hashlib.sha256()
    for part in filter(None, (data, validation)):
        for column in (part.y, part.weight, part.groups, part.split_groups):
            content.update(b"" if column is None else np.ascontiguousarray(column).data)
        if part.rows.in_memory:
            sample = np.linspace(0, len(part) - 1, _ROWS_COMPARED).astype(int)
            content.update(part.rows.batch(sample).numpy().tobytes())
    if len(set(processes.from_all(content.digest()))) > 1:
        raise ValueError(
            "With distributed=True, every process must pass fit the same rows in the same order, "
            "but they differ. Pass each all of the data, and seed any shuffle or split before fit."
        )


def cached_together(memory: Any, key: Any, compute: Callable[[], T], processes: Processes) -> T:
    """Let all `processes` compute or none, by the first one's cache, and return its result."""
    result: Any = None
    has_run = False

    def call_the_others() -> T:
        nonlocal has_run
        has_run = processes.from_first(True)
        return compute()

    if not processes.rank:
        result = cached(memory, key, call_the_others)
    if not has_run and processes.from_first(False):
        compute()
    return processes.from_first(result)
