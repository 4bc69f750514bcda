"""Choose the device."""

import torch


def resolve_device(device: str | torch.device) -> torch.device:
    """Return the device that the `device` parameter asks for, if this machine has it."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        resolved = torch.device(device)
        torch.zeros(1, device=resolved).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(
            f"device={device!r} cannot be used here: {str(error).splitlines()[0]}. "
            "Set device='auto' or device='cpu'."
        ) from error
    return resolved
