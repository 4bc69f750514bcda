"""Move rows to a device without making the host wait for it."""

import numpy as np
import torch

from skood._utils.backends import backend_of

# The rest is for the network, and for other views of the rows.
_SHARE_OF_FREE_MEMORY = 0.25
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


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
