"""The processes that train one network together, which `accelerate launch` has started."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from skood._inputs.data import Data
from skood._utils.caching import cached, digest
from skood._utils.device import CPU, backend_of
from skood._utils.messages import require

T = TypeVar("T")

_ROWS_COMPARED = 16


@dataclass(frozen=True)
class Processes:
    """This process is number `rank` of `count`, and `device` is the one that it was launched with.

    Every process has all the rows, and runs the network on its share of each batch.
    """

    rank: int = 0
    count: int = 1
    device: torch.device = CPU

    @classmethod
    def launched(cls, device: str | torch.device) -> Self:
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
        own = CPU if backend_of(state.device).is_host else state.device
        return cls(state.process_index, state.num_processes, own)

    def share(self, n_rows: int) -> slice:
        """Return the rows of a batch that this process runs the network on."""
        # A process that a small batch leaves idle still takes the step, on rows that do not count.
        n_busy = self._n_busy(n_rows)
        rank = self.rank if self.rank < n_busy else 0
        return slice(n_rows * rank // n_busy, n_rows * (rank + 1) // n_busy)

    def join(self, own: torch.Tensor, n_rows: int) -> torch.Tensor:
        """Return the output for a whole batch. Its gradient flows back to this process's share."""
        if self.count == 1:
            return own
        own = own * (self.rank < self._n_busy(n_rows))
        if own.requires_grad:
            # The shares' gradients are averaged, and it is their sum that is wanted.
            own.register_hook(lambda gradient: gradient * self.count)
        whole = own.new_zeros(n_rows, *own.shape[1:])
        whole[self.share(n_rows)] = own
        dist.all_reduce(whole.detach())
        return whole

    def from_first(self, value: T) -> T:
        """Return the first process's `value`."""
        box: list[Any] = [None if self.rank else value]
        if self.count > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def from_all(self, value: T) -> list[T]:
        """Return each process's `value`."""
        box = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(box, value)
        return box

    def copy_first_buffers(self, module: nn.Module) -> None:
        """Give every process the first one's running statistics."""
        for buffer in module.buffers() if self.count > 1 else ():
            if buffer.is_floating_point():
                first = buffer.clone(memory_format=torch.contiguous_format)
                dist.broadcast(first, 0)
                buffer.copy_(first)

    def _n_busy(self, n_rows: int) -> int:
        return max(min(self.count, n_rows // 2), 1)  # BatchNorm cannot train on one row.


ALONE = Processes()


def check_same_rows(data: Data, validation: Data | None, processes: Processes) -> None:
    """A process with other rows, or another order, would pair its rows with others' labels."""
    content: list = []
    for part in filter(None, (data, validation)):
        content += [part.y, part.weight, part.groups, part.split_groups]
        if part.rows.in_memory:
            sample = np.linspace(0, len(part) - 1, _ROWS_COMPARED).astype(int)
            content.append(part.rows.batch(sample))
    if len(set(processes.from_all(digest(content)))) > 1:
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
