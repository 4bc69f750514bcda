"""Choose a device, move rows to it, and know what it can do. No other file asks for its kind."""

import hashlib
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import BaseFileLock, FileLock, Timeout
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")

# The rest is for the network, and for other views of the rows.
_SHARE_OF_FREE_MEMORY = 0.25
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# Only CUDA's own allocator raises OutOfMemoryError. The rest raise a RuntimeError that says this.
_OUT_OF_MEMORY = (
    "DefaultCPUAllocator",
    "MPS backend out of memory",
    "Invalid buffer size",
    "CUDA error: out of memory",
    "_STATUS_ALLOC_FAILED",
)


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


def resolve_device(device: str | torch.device, *, for_pretrained: bool = False) -> torch.device:
    """Return the device that the `device` parameter asks for, if this machine has it.

    "auto" takes Apple's MPS only `for_pretrained` models from Hugging Face. The default networks
    are too small to gain from it, and a user's module may need what it lacks, such as float64.
    """
    if device == "auto":
        if not torch.cuda.is_available():
            if for_pretrained and torch.mps.is_available():
                # A virtual machine may report an MPS that cannot hold a single number.
                with suppress(ValueError):
                    return resolve_device("mps")
            return CPU
        n_gpus = torch.cuda.device_count()
        is_shared = n_gpus > 1 and _is_worker()
        return torch.device(
            "cuda", _seat(os.getpid())[0] % n_gpus if is_shared else torch.cuda.current_device()
        )
    try:
        probe = torch.zeros(1, device=device)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"device={device!r} cannot be used here: {str(error).splitlines()[0]}. "
            "Set device='auto' or device='cpu'."
        ) from error
    # Unlike "cuda", this names the same GPU in every thread.
    return probe.device


def send(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """Return `values` on `device`, and float64 as float32 if it has no other way to hold them."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    backend = backend_of(device)
    if tensor.dtype == torch.float64 and not backend.has_float64:
        tensor = tensor.float()
    # A copy from pageable memory would wait for a GPU to go idle.
    if backend.pins_memory and backend_of(tensor.device).is_host:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def room_on(device: torch.device) -> float:
    """Return how many bytes of rows may stay on `device`. The CPU has them already."""
    free_memory = backend_of(device).free_memory
    return _SHARE_OF_FREE_MEMORY * free_memory(device) if free_memory else 0


def as_bits(values: torch.Tensor) -> torch.Tensor:
    """View the same bits as integers, which torch can move and mask exactly on every device."""
    return values.view(_INTEGER_OF_SIZE[values.dtype.itemsize])


@contextmanager
def advising_on_memory(advice: str) -> Iterator[None]:
    """Put `advice` at the head of an error that says the device has run out of memory."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise torch.OutOfMemoryError(f"Out of memory. {advice}\n{error}") from error


def is_out_of_memory(error: Exception) -> bool:
    is_named = any(phrase in str(error) for phrase in _OUT_OF_MEMORY)
    return is_named or isinstance(error, torch.OutOfMemoryError)


def keeping_attention_dropout(device: torch.device) -> AbstractContextManager:
    """Keep attention's dropout on a device whose kernel for inference lacks it.

    torch takes that kernel whenever no gradient is needed, which happens in training too: in frozen
    layers, and in the shallow models of BLOOD as published.
    """
    return nullcontext() if backend_of(device).drops_attention_without_gradients else _Redirect()


class _Redirect(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        return (_attend if func is F.scaled_dot_product_attention else func)(*args, **kwargs or {})


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    *args: Any,
    **kwargs: Any,
) -> torch.Tensor:
    def attend(query: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, *args, **kwargs
        )

    if not dropout_p:
        return attend(query)
    needs_gradient = torch.is_grad_enabled() and any(
        each is not None and each.requires_grad for each in (query, key, value, attn_mask)
    )
    with torch.enable_grad():
        output = attend(query if query.requires_grad else query.detach().requires_grad_())
    return output if needs_gradient else output.detach()


def _is_worker() -> bool:
    """Tell whether this process works for joblib, multiprocessing or Dask."""
    if multiprocessing.parent_process() is not None:
        return True
    dask = sys.modules.get("distributed")
    with suppress(ValueError):
        return dask is not None and dask.get_worker() is not None
    return False


@cache
def _seat(pid: int) -> tuple[int, BaseFileLock]:
    """Return the lowest number that no other worker with these GPUs has, and its lock.

    Workers know nothing of each other, but a lock on a file lasts as long as its process.
    """
    user = os.getuid() if os.name == "posix" else ""  # Windows has a folder for each user.
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "all")
    name = hashlib.sha256(f"{user} {gpus}".encode()).hexdigest()
    for number in count():
        path = Path(tempfile.gettempdir(), f"skood-{name}-{number}.lock")
        lock = FileLock(path, timeout=0, thread_local=False)
        with suppress(Timeout):
            lock.acquire()
            return number, lock
    raise AssertionError
