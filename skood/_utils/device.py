"""Choose the device, and say what to do when its memory runs out."""

import getpass
import multiprocessing
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path

import torch
from filelock import BaseFileLock, FileLock, Timeout

CPU = torch.device("cpu")

# Only CUDA's own allocator raises OutOfMemoryError. The rest raise a RuntimeError that says this.
_OUT_OF_MEMORY = (
    "DefaultCPUAllocator",
    "MPS backend out of memory",
    "Invalid buffer size",
    "CUDA error: out of memory",
    "_STATUS_ALLOC_FAILED",
)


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
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "all")
    name = uuid.uuid5(uuid.NAMESPACE_OID, f"{user} {gpus}").hex
    for number in count():
        path = Path(tempfile.gettempdir(), f"skood-{name}-{number}.lock")
        lock = FileLock(path, timeout=0, thread_local=False)
        with suppress(Timeout):
            lock.acquire()
            return number, lock
    raise AssertionError
