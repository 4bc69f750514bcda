"""Additive noise."""

from math import sqrt
from numbers import Real

import numpy as np
import torch

from skood._utils.sklearn_private import Interval
from skood.corruptions._base import ImageCorruption
from skood.corruptions.image._pixels import as_dtype, as_floats


class GaussianNoise(ImageCorruption):
    """Add independent normal noise to each channel of each pixel.

    This drowns fine detail first, and keeps what can be averaged over a large area, such as the
    colour of a background. It is a baseline, which assumes little about the subject.

    The dtype is kept: integers are rounded and clipped to its range. Floats are not clipped.

    Parameters
    ----------
    variance : float, default=0.25
        The variance of the noise. For uint8 it is on the scale of 0 to 1, so 0.01 is a standard
        deviation of 25.5 levels. For any other dtype it is in the image's own units.
    channel_axis : {"auto", 1, -3, 3, -1}, default="auto"
        The axis of 4-D input that holds the channels. "auto" infers it from the shape, and raises
        an error where that is ambiguous.
    random_state : int, RandomState instance or None, default=None
        Seeds the noise. With an int, every call of `transform` draws the same.

    See Also
    --------
    FrequencyFilter : Keeps the fine detail, and removes the rest.

    References
    ----------
    .. [1] A. Puli, N. Joshi, Y. Wald, H. He and R. Ranganath, "Nuisances via Negativa: Adjusting
       for Spurious Correlations via Data Augmentation".

    Examples
    --------
    >>> import numpy as np
    >>> from skood.corruptions import GaussianNoise
    >>> noisy = GaussianNoise(4, random_state=0).transform(np.zeros((1, 100, 100)))
    >>> print(noisy.std().round(1))
    2.0
    """

    _parameter_constraints = {
        **ImageCorruption._parameter_constraints,
        "variance": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        variance: float = 0.25,
        *,
        channel_axis: int | str = "auto",
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.variance = variance
        self.channel_axis = channel_axis
        self.random_state = random_state

    def _write(self, batch: torch.Tensor, out: torch.Tensor, generator: torch.Generator) -> None:
        deviation = sqrt(self.variance) * (255 if batch.dtype == torch.uint8 else 1)
        # Always float32, so that a seed draws the same noise for every dtype.
        noise = batch.new_empty(batch.shape, dtype=torch.float32).normal_(generator=generator)
        out.copy_(as_dtype(as_floats(batch).add(noise, alpha=deviation), out.dtype))
