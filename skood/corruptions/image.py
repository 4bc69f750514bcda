"""Corruptions of images."""

from numbers import Integral, Real

import numpy as np
import torch
from sklearn.utils._param_validation import Interval, RealNotInt

from skood.corruptions._base import Corruption

_PIXELS_OR_FRACTION = [
    Interval(Integral, 1, None, closed="left"),
    Interval(RealNotInt, 0, 1, closed="right"),
]

# torch cannot gather these dtypes, but it can move the same bits under another name.
_AS_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


class PatchRandomization(Corruption):
    """Cut each image into squares and shuffle them.

    This destroys shapes larger than a patch, and keeps colours and textures. Each image has its
    own permutation, and its channels move together.

    Where the patch size does not divide a side, the narrower pieces along the bottom or the right
    edge are shuffled among those of their own shape, so every pixel is kept. The piece where those
    two edges meet is the only one of its shape, and stays.

    Parameters
    ----------
    patch_size : int or float, default=1/16
        The side of a patch. An int is pixels. A float in (0, 1] is a fraction of the image's
        shorter side, rounded, and at least one pixel. Two whole patches must fit in the image.
    channel_axis : {"auto", 1, -3, 3, -1}, default="auto"
        The axis of 4-D input that holds the channels. "auto" infers it from the shape, and raises
        an error where that is ambiguous.
    random_state : int, RandomState instance or None, default=None
        Seeds the permutations. With an int, every call of `transform` draws the same ones.

    See Also
    --------
    ROIMask : Hides the centre, and keeps the border in place.

    References
    ----------
    .. [1] A. Puli, N. Joshi, Y. Wald, H. He and R. Ranganath, "Nuisances via Negativa: Adjusting
       for Spurious Correlations via Data Augmentation".

    Examples
    --------
    >>> import numpy as np
    >>> from skood.corruptions import PatchRandomization
    >>> X = np.arange(12).reshape(1, 2, 6)
    >>> X
    array([[[ 0,  1,  2,  3,  4,  5],
            [ 6,  7,  8,  9, 10, 11]]])
    >>> PatchRandomization(2, random_state=0).transform(X)
    array([[[ 4,  5,  0,  1,  2,  3],
            [10, 11,  6,  7,  8,  9]]])
    """

    _parameter_constraints = {
        **Corruption._parameter_constraints,
        "patch_size": _PIXELS_OR_FRACTION,
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        patch_size: int | float = 1 / 16,
        *,
        channel_axis: int | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.patch_size = patch_size
        self.channel_axis = channel_axis
        self.random_state = random_state

    def _corrupt(self, batch: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        n, _, height, width = batch.shape
        side = _to_pixels(self.patch_size, "patch_size", height, width)
        rows, columns = height // side, width // side
        if rows * columns == 1:
            raise ValueError(
                f"patch_size={self.patch_size} fits only one patch of {side} x {side} pixels in "
                f"images of {height} x {width}, so nothing would move. Choose a smaller size: an "
                "int is pixels, and a float is a fraction of the shorter side."
            )

        # Number the pixels: a patch then moves by adding one shift to all its numbers.
        pixels = torch.arange(height * width, device=batch.device).view(height, width)
        corners = pixels[::side, ::side]
        shift = corners.new_zeros(n, *corners.shape)
        # Three shapes of patch: whole, along the bottom edge, and along the right edge.
        for alike in np.s_[:rows, :columns], np.s_[rows:, :columns], np.s_[:rows, columns:]:
            shift[:, *alike] = _shuffles(corners[alike], n, generator) - corners[alike]
        shift = shift.repeat_interleave(side, dim=2).repeat_interleave(side, dim=1)
        source = (pixels + shift[:, :height, :width]).flatten(1)

        values = batch.view(_AS_SIGNED.get(batch.dtype, batch.dtype)).flatten(2)
        moved = values.gather(2, source[:, None].expand_as(values))
        return moved.view(batch.shape).view(batch.dtype)


class ROIMask(Corruption):
    """Fill a square in the centre of each image with a constant.

    This hides the region of interest, where the subject usually is, and keeps the background and
    any marks near the border. Where the two margins cannot be equal, the top or the left one is a
    pixel narrower.

    Parameters
    ----------
    mask_size : int or float, default=0.75
        The side of the square. An int is pixels. A float in (0, 1] is a fraction of the image's
        shorter side, rounded, and at least one pixel. The square must fit in the image.
    fill_value : int or float, default=0
        The constant, in the image's own units: white is 255 for uint8. The image's dtype must be
        able to hold it.
    channel_axis : {"auto", 1, -3, 3, -1}, default="auto"
        The axis of 4-D input that holds the channels. "auto" infers it from the shape, and raises
        an error where that is ambiguous.

    See Also
    --------
    PatchRandomization : Destroys shapes wherever they are.

    References
    ----------
    .. [1] A. Puli, N. Joshi, Y. Wald, H. He and R. Ranganath, "Nuisances via Negativa: Adjusting
       for Spurious Correlations via Data Augmentation".

    Examples
    --------
    >>> import numpy as np
    >>> from skood.corruptions import ROIMask
    >>> ROIMask(0.5).transform(np.ones((1, 4, 6), dtype=np.uint8))
    array([[[1, 1, 1, 1, 1, 1],
            [1, 1, 0, 0, 1, 1],
            [1, 1, 0, 0, 1, 1],
            [1, 1, 1, 1, 1, 1]]], dtype=uint8)
    """

    _parameter_constraints = {
        **Corruption._parameter_constraints,
        "mask_size": _PIXELS_OR_FRACTION,
        "fill_value": [Interval(Real, None, None, closed="neither")],
    }

    def __init__(
        self,
        mask_size: int | float = 0.75,
        *,
        fill_value: int | float = 0,
        channel_axis: int | str = "auto",
    ) -> None:
        self.mask_size = mask_size
        self.fill_value = fill_value
        self.channel_axis = channel_axis

    def _corrupt(self, batch: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        height, width = batch.shape[2:]
        side = _to_pixels(self.mask_size, "mask_size", height, width)
        top, left = (height - side) // 2, (width - side) // 2
        masked = batch.clone(memory_format=torch.contiguous_format)
        square = masked[:, :, top : top + side, left : left + side]
        square.fill_(_check_fill_value(self.fill_value, batch.dtype))
        return masked


def _to_pixels(size: int | float, name: str, height: int, width: int) -> int:
    """Return the side of a square that is given in pixels or as a fraction of the shorter side."""
    shorter = min(height, width)
    if not isinstance(size, Integral):
        return max(1, round(float(size) * shorter))
    if size > shorter:
        raise ValueError(
            f"{name}={size} does not fit in images of {height} x {width} pixels. Choose a smaller "
            "size, or a float for a fraction of the shorter side."
        )
    return int(size)


def _shuffles(values: torch.Tensor, n: int, generator: torch.Generator) -> torch.Tensor:
    """Stack `n` independent shuffles of all the entries of `values`."""
    # Integer keys sort faster than float32 ones, and tie less often.
    keys = values.new_empty(n, values.numel(), dtype=torch.int32).random_(generator=generator)
    return values.take(keys.argsort(dim=1)).view(n, *values.shape)


def _check_fill_value(value: int | float, dtype: torch.dtype) -> int | float:
    """Return `value` as a Python number, unless `dtype` would wrap, truncate or overflow it."""
    if dtype.is_floating_point:
        limit = torch.finfo(dtype).max
        if abs(float(value)) <= limit:
            return float(value)
        holds = f"numbers from {-limit:g} to {limit:g}"
    else:
        low, high = (
            (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        )
        if value == int(value) and low <= int(value) <= high:
            return int(value)
        holds = f"whole numbers from {low} to {high}"
    raise ValueError(
        f"fill_value={value} does not fit images of dtype {str(dtype).removeprefix('torch.')}, "
        f"which holds {holds}. Give it in the images' own units."
    )
