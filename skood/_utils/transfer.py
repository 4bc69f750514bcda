"""Move rows to a device without making the host wait for it."""

import numpy as np
import torch

# The rest is for the network, and for other views of the rows.
_SHARE_OF_FREE_MEMORY = 0.25


def send(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Return `array` on `device`. A copy from pageable memory would wait for a GPU to go idle."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def room_on(device: torch.device) -> float:
    """Return how many bytes of rows may stay on `device`. The CPU has them already."""
    if device.type != "cuda":
        return 0
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return _SHARE_OF_FREE_MEMORY * (torch.cuda.mem_get_info(device)[0] + cached)
