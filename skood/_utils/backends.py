"""What differs between kinds of device. No other file asks which kind a device is."""

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True, kw_only=True)
class Backend:
    """What skood may do on one kind of device. The defaults are for a kind that it does not know.

    - `is_host`: its tensors lie in memory that numpy can read.
    - `has_float64`: it can hold doubles.
    - `pins_memory`: a copy to it from pinned memory does not wait for its queue of work.
    - `free_memory`: the bytes that it has left, if rows should be kept on it.
    - `reads_ahead`: a second thread should bring it the next batches while it computes.
    - `fuses_adamw`: AdamW takes its step in one kernel.
    - `trains_channels_last`: BatchNorm and pooling train on images with their channels last.
    - `drops_attention_without_gradients`: attention has dropout even if no gradient is needed.
    """

    is_host: bool = False
    has_float64: bool = True
    pins_memory: bool = False
    free_memory: Callable[[torch.device], int] | None = None
    reads_ahead: bool = True
    fuses_adamw: bool = False
    trains_channels_last: bool = True
    drops_attention_without_gradients: bool = True


def _free_on_cuda(device: torch.device) -> int:
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


BACKENDS = {
    # A thread that reads would only take a core from the network.
    "cpu": Backend(is_host=True, reads_ahead=False, fuses_adamw=True),
    "cuda": Backend(pins_memory=True, free_memory=_free_on_cuda, fuses_adamw=True),
    # Apple's GPU shares the host's memory, so rows that were kept on it would be there twice.
    "mps": Backend(
        has_float64=False,
        reads_ahead=False,  # Two threads that use it at once end the process: pytorch#197805.
        trains_channels_last=False,  # pytorch#175189 and #175190.
        drops_attention_without_gradients=False,  # pytorch#184126
    ),
}
_UNKNOWN = Backend()


def backend_of(device: torch.device) -> Backend:
    return BACKENDS.get(device.type, _UNKNOWN)
