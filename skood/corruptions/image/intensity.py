"""Filtering by brightness."""

from math import floor
from numbers import Real

import numpy as np
import torch

from skood._utils.backends import backend_of
from skood._utils.sklearn_private import Interval
from skood._utils.transfer import as_bits
from skood.corruptions._base import ImageCorruption
from skood.corruptions.image._pixels import FILL_VALUE, as_floats, check_fill_value


class IntensityFilter(ImageCorruption):
    """Fill the brighter pixels of each image with a constant.

    This hides a bright subject, such as the heart and bones in an X-ray, and keeps the dark parts.
    A pixel's brightness is the sum of its channels.

    Parameters
    ----------
    quantile : float in [0, 1), default=0.2
        Pixels above this quantile of their own image are filled, so 0.1 keeps the darkest tenth.
        Pixels that tie with the quantile are all kept.
    fill_value : int or float, default=0
        The constant, in the image's own units: white is 255 for uint8. The image's dtype must be
        able to hold it.
    channel_axis : {"auto", 1, -3, 3, -1}, default="auto"
        The axis of 4-D input that holds the channels. "auto" infers it from the shape, and raises
        an error where that is ambiguous.

    See Also
    --------
    ROIMask : Hides the subject by its place.

    References
    ----------
    .. [1] A. Puli, N. Joshi, Y. Wald, H. He and R. Ranganath, "Nuisances via Negativa: Adjusting
       for Spurious Correlations via Data Augmentation".

    Examples
    --------
    >>> import numpy as np
    >>> from skood.corruptions import IntensityFilter
    >>> IntensityFilter(0.5).transform(np.array([[[10, 60, 30], [50, 20, 40]]]))
    array([[[10,  0, 30],
            [ 0, 20,  0]]])
    """

    _parameter_constraints = {
        **ImageCorruption._parameter_constraints,
        "quantile": [Interval(Real, 0, 1, closed="left")],
        "fill_value": FILL_VALUE,
    }

    _values_per_chunk = 2**21

    def __init__(
        self,
        quantile: float = 0.2,
        *,
        fill_value: int | float = 0,
        channel_axis: int | str = "auto",
    ) -> None:
        self.quantile = quantile
        self.fill_value = fill_value
        self.channel_axis = channel_axis

    def _write(self, batch: torch.Tensor, out: torch.Tensor, generator: torch.Generator) -> None:
        fill = batch.new_empty(()).fill_(check_fill_value(self.fill_value, batch.dtype))
        brightness = as_floats(batch).sum(dim=1, keepdim=True)
        # No pixel lies between the two that a quantile interpolates, so the darker one splits them
        # alike, without torch.quantile's limit on size. Rounding keeps 0.29 * 100 from being 28.
        rank = floor(round(float(self.quantile) * (brightness.shape[2:].numel() - 1), 6))
        threshold = _of_rank(brightness.flatten(1), rank)[:, None, None, None]
        # On a CPU, torch.where branches at each pixel, and takes many times as long as arithmetic.
        bits = as_bits(batch)
        is_bright = brightness.gt_(threshold).to(bits.dtype)
        torch.addcmul(is_bright * as_bits(fill), is_bright ^ 1, bits, out=as_bits(out))


def _of_rank(values: torch.Tensor, rank: int) -> torch.Tensor:
    """Return the entry that sorting each row would put at position `rank`."""
    if backend_of(values.device).is_host:
        # numpy selects with vector instructions, and torch without.
        return torch.from_numpy(np.partition(values.numpy(force=True), rank)[:, rank])
    return values.kthvalue(rank + 1).values
