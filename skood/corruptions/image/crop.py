"""Random cropping."""

from math import log
from numbers import Real

import numpy as np
import torch

from skood._utils.sklearn_private import Interval
from skood.corruptions._base import ImageCorruption
from skood.corruptions.image._pixels import as_dtype, as_floats

_MAX_STRETCH = 4 / 3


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

    _parameter_constraints = {
        **ImageCorruption._parameter_constraints,
        "min_area": [Interval(Real, 0, 1, closed="right")],
        "random_state": ["random_state"],
    }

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
