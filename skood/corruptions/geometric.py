"""Corruptions of images that go by a pixel's place."""

from math import log
from numbers import Real

import numpy as np
import torch

from skood._utils.device import as_bits
from skood._utils.sklearn_private import Interval
from skood.corruptions._images import (
    FILL_VALUE,
    PIXELS_OR_FRACTION,
    ImageCorruption,
    as_dtype,
    as_floats,
    check_fill_value,
    to_pixels,
)

_MAX_STRETCH = 4 / 3


class PatchRandomization(ImageCorruption):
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

    _parameter_constraints = {"patch_size": PIXELS_OR_FRACTION}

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

    def _write(self, batch: torch.Tensor, out: torch.Tensor, generator: torch.Generator) -> None:
        height, width = batch.shape[2:]
        side = to_pixels(self.patch_size, "patch_size", height, width)
        rows, columns = height // side, width // side
        if rows * columns == 1:
            raise ValueError(
                f"patch_size={self.patch_size} fits only one patch of {side} x {side} pixels in "
                f"images of {height} x {width}, so nothing would move. Choose a smaller size: an "
                "int is pixels, and a float is a fraction of the shorter side."
            )

        batch, out = as_bits(batch), as_bits(out)
        bottom, right = rows * side, columns * side
        # Three shapes of patch: whole, along the bottom edge, and along the right edge.
        for alike in np.s_[:bottom, :right], np.s_[bottom:, :right], np.s_[:bottom, right:]:
            if batch[..., *alike].numel():
                _shuffle(batch[..., *alike], out[..., *alike], side, generator)
        out[..., bottom:, right:] = batch[..., bottom:, right:]


def _shuffle(
    region: torch.Tensor, out: torch.Tensor, side: int, generator: torch.Generator
) -> None:
    """Shuffle the patches that tile each image's `region` into `out`."""
    n, channels, height, width = region.shape
    patch_height, patch_width = min(side, height), min(side, width)
    rows, columns = height // patch_height, width // patch_width
    # Integer keys sort faster than float32 ones, and tie less often.
    keys = region.new_empty(n, rows * columns, dtype=torch.int32).random_(generator=generator)

    # A line of a patch is contiguous, so it moves as one. Number the lines: each is that of its
    # patch's top line, plus an offset that depends only on the channel and the depth in the patch.
    lines = region.reshape(-1, patch_width)
    numbers = torch.arange(height * columns, device=region.device).view(rows, patch_height, columns)
    tops = numbers[:, 0].flatten()[keys.argsort(dim=1)].view(n, 1, rows, 1, columns)
    planes = torch.arange(n * channels, device=region.device).view(n, channels, 1, 1, 1)
    source = (tops + (planes * numbers.numel() + numbers[0, :, :1])).flatten()
    if out.is_contiguous():
        torch.index_select(lines, 0, source, out=out.view_as(lines))
    else:
        out.copy_(lines.index_select(0, source).view_as(out))


class ROIMask(ImageCorruption):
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

    _parameter_constraints = {"mask_size": PIXELS_OR_FRACTION, "fill_value": FILL_VALUE}

    # Threads that write to the same page of new memory wait for each other.
    _values_per_chunk = 2**22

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

    def _write(self, batch: torch.Tensor, out: torch.Tensor, generator: torch.Generator) -> None:
        height, width = batch.shape[2:]
        side = to_pixels(self.mask_size, "mask_size", height, width)
        top, left = (height - side) // 2, (width - side) // 2
        fill = check_fill_value(self.fill_value, batch.dtype)
        out.copy_(batch)
        out[:, :, top : top + side, left : left + side].fill_(fill)


class RandomResizedCrop(ImageCorruption):
    """Cut a random rectangle from each image, and enlarge it to the image's size.

    A small crop may miss the subject and keep the background. It is a baseline: most crops keep
    much of the real signal.

    The crop's share of the area is uniform from `min_area` to 1, and it lies anywhere in the image.
    Its aspect ratio is 3/4 to 4/3 times the image's own, so that a crop exists however long the
    image is. Enlarging is bilinear, and the dtype is kept.

    Parameters
    ----------
    min_area : float in (0, 1], default=0.08
        The smallest share of the image's area that a crop covers.
    channel_axis : {"auto", 1, -3, 3, -1}, default="auto"
        The axis of 4-D input that holds the channels. "auto" infers it from the shape, and raises
        an error where that is ambiguous.
    random_state : int, RandomState instance or None, default=None
        Seeds the crops. With an int, every call of `transform` draws the same ones.

    See Also
    --------
    ROIMask : Always hides the centre.

    References
    ----------
    .. [1] A. Puli, N. Joshi, Y. Wald, H. He and R. Ranganath, "Nuisances via Negativa: Adjusting
       for Spurious Correlations via Data Augmentation".

    Examples
    --------
    >>> import numpy as np
    >>> from skood.corruptions import RandomResizedCrop
    >>> ramp = np.tile(np.arange(0, 80, 10, dtype=np.uint8), (1, 8, 1))
    >>> RandomResizedCrop(random_state=0).transform(ramp)[0, 0]
    array([ 1, 11, 20, 30, 39, 49, 58, 67], dtype=uint8)
    """

    _parameter_constraints = {"min_area": [Interval(Real, 0, 1, closed="right")]}

    def __init__(
        self,
        min_area: float = 0.08,
        *,
        channel_axis: int | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.min_area = min_area
        self.channel_axis = channel_axis
        self.random_state = random_state

    def _write(self, batch: torch.Tensor, out: torch.Tensor, generator: torch.Generator) -> None:
        draws = batch.new_empty(4, len(batch), 1, dtype=torch.float32).uniform_(generator=generator)
        area = 1 - (1 - float(self.min_area)) * draws[0]
        # A large crop has less room to stretch. Narrowing its range spares a loop of retries.
        stretch = ((2 * draws[1] - 1) * (-area.log()).clamp(max=log(_MAX_STRETCH))).exp()
        height, width = (area / stretch).sqrt(), (area * stretch).sqrt()
        values = _enlarge(as_floats(batch), 2, start=draws[2] * (1 - height), extent=height)
        values = _enlarge(values, 3, start=draws[3] * (1 - width), extent=width)
        out.copy_(as_dtype(values, out.dtype))


def _enlarge(
    values: torch.Tensor, dim: int, *, start: torch.Tensor, extent: torch.Tensor
) -> torch.Tensor:
    """Spread a part of one side over all of it. `start` and `extent` are (n, 1) shares of it."""
    size = values.shape[dim]
    centres = torch.arange(size, device=values.device) + 0.5
    source = (start * size + extent * centres - 0.5).clamp(0, size - 1)
    source = source[:, None, :, None] if dim == 2 else source[:, None, None, :]
    before, after = (
        values.gather(dim, index.long().expand_as(values))
        for index in (source.floor(), source.ceil())
    )
    return before.lerp_(after, source.frac().to(values.dtype))
