"""What the readers of all formats share: their result, their refusals, and one scale."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from skood._inputs.images.arrays import Pixels

SEVERAL_FRAMES = "it has several frames. Save the frame that you want as a file of its own"

# How files are read. "auto" applies a DICOM file's window if it has one. A model needs one scale,
# so it takes "display", which refuses a scan that stays in its own units, or "units", which applies
# no window and refuses a file that has a white. `_compat/inputs.py` describes "legacy".
Rendering: TypeAlias = Literal["auto", "display", "units", "legacy"]

# (h, w, c) pixels over black, and any (h, w, 1) opacity, on the same scale.
Layers: TypeAlias = tuple[np.ndarray, np.ndarray | None]


class Header(NamedTuple):
    """What `decode` will return. `pixels` is "unit" for floats within 0 to 1."""

    height: int
    width: int
    channels: int
    pixels: Pixels


class Picture(NamedTuple):
    """An image of which only the header has been read, and which has not been turned upright."""

    header: Header
    read: Callable[[], Layers]
    orientation: int = 1


class Refusal(Exception):
    """The reason why an image is not read, and the way out."""


def unsupported(what: str) -> Refusal:
    return Refusal(f"{what}. Convert it to PNG, or pass a torch Dataset that reads it")


def kind_of(bits: int | None) -> Pixels:
    """Say what `scaled` makes of unsigned samples of so many bits. None is for any others."""
    return "other" if bits is None else "uint8" if bits <= 8 else "unit"


def scaled(samples: np.ndarray, bits: int | None) -> np.ndarray:
    """Bring white to 255 in uint8 or, above 8 bits, to 1 in float32. With None, keep the values."""
    if bits is None:
        with np.errstate(over="ignore"):  # `decode` names the infinity.
            return samples.astype(np.float32)
    if bits == 8:
        return samples.astype(np.uint8, copy=False)
    unit = np.divide(samples, 2**bits - 1, dtype=np.float32)
    return unit if bits > 8 else np.rint(255 * unit).astype(np.uint8)


def inverted(samples: np.ndarray) -> np.ndarray:
    """Mirror integers within the range of their dtype, and floats within 0 to 1."""
    return 1 - samples.astype(np.float64) if samples.dtype.kind == "f" else ~samples


def over_black(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Multiply by an opacity. Both are as `scaled` returns them."""
    if colour.dtype == np.uint8:
        return ((colour.astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
    return colour * alpha
