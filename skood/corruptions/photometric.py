"""Corruptions of images that go by the pixels' values."""

from functools import lru_cache
from math import floor, sqrt
from numbers import Real

import numpy as np
import torch

from skood._utils.device import as_bits, backend_of
from skood._utils.sklearn_private import Interval
from skood.corruptions._images import (
    FILL_VALUE,
    PIXELS_OR_FRACTION,
    ImageCorruption,
    as_dtype,
    as_floats,
    check_fill_value,
    float_dtype,
    to_pixels,
)


class FrequencyFilter(ImageCorruption):
    """Remove the low frequencies of each image.

    This destroys colours and broad shapes, and keeps fine texture such as a scanner's noise. It
    zeroes a centred square of each channel's shifted 2-D spectrum, the mean included, and takes
    the real part of the inverse transform.

    The result is signed, so it is always floats. uint8 is divided by 255, as the estimators divide
    it, and gives float32. Other integers keep their units, as float32 up to 16 bits and float64
    above. Floats keep their dtype.

    Parameters
    ----------
    filter_size : int or float, default=0.75
        The side of the square: the larger, the less is left. An int is pixels of the spectrum,
        which has the size of the image. A float in (0, 1] is a fraction of the image's shorter
        side, rounded, and at least one pixel. The square must fit in the image.
    channel_axis : {"auto", 1, -3, 3, -1}, default="auto"
        The axis of 4-D input that holds the channels. "auto" infers it from the shape, and raises
        an error where that is ambiguous.

    See Also
    --------
    IntensityFilter : Removes what is bright, at any frequency.

    References
    ----------
    .. [1] A. Puli, N. Joshi, Y. Wald, H. He and R. Ranganath, "Nuisances via Negativa: Adjusting
       for Spurious Correlations via Data Augmentation".

    Examples
    --------
    A size of one pixel removes the mean alone.

    >>> import numpy as np
    >>> from skood.corruptions import FrequencyFilter
    >>> FrequencyFilter(1).transform(np.array([[[1.0, 2.0], [4.0, 5.0]]]))
    array([[[-2., -1.],
            [ 1.,  2.]]])
    """

    _parameter_constraints = {"filter_size": PIXELS_OR_FRACTION}
    # Several spectra of a chunk are alive at once, and all should fit in the cache.
    _values_per_chunk = 800_000

    def __init__(
        self, filter_size: int | float = 0.75, *, channel_axis: int | str = "auto"
    ) -> None:
        self.filter_size = filter_size
        self.channel_axis = channel_axis

    def _result_dtype(self, batch: torch.Tensor) -> torch.dtype:
        return batch.dtype if batch.is_floating_point() else float_dtype(batch)

    def _write(self, batch: torch.Tensor, out: torch.Tensor, generator: torch.Generator) -> None:
        height, width = batch.shape[2:]
        side = to_pixels(self.filter_size, "filter_size", height, width)
        values = as_floats(batch)
        if batch.dtype == torch.uint8:
            values /= 255
        spectrum = torch.fft.rfft(values)
        # Only the columns that cross the square need transforming along the other axis.
        columns = spectrum[..., : side // 2 + 1].mT
        gain = _gain(side, height, width, spectrum.dtype, spectrum.device)
        columns.copy_(torch.fft.ifft(torch.fft.fft(columns).mul_(gain)))
        out.copy_(as_dtype(torch.fft.irfft(spectrum, width), out.dtype))


@lru_cache(maxsize=4)
def _gain(
    side: int, height: int, width: int, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    """Return each frequency's factor, with a row for each column that crosses the square."""
    top, left = height // 2 - side // 2, width // 2 - side // 2
    shifted = torch.ones(height, width, device=device)
    shifted[top : top + side, left : left + side].zero_()
    gain = torch.fft.ifftshift(shifted)
    # An even square is lopsided about frequency zero. Taking the real part of the inverse is the
    # same as giving each frequency the mean of its own gain and that of its negative.
    mirrored = gain.flip(0, 1).roll((1, 1), (0, 1))
    return ((gain + mirrored).T[: side // 2 + 1] / 2).contiguous().to(dtype)


class IntensityFilter(ImageCorruption):
    """Fill the brighter pixels of each image with a constant.

    This hides a bright subject, such as the heart and bones in an X-ray, and keeps the dark parts.
    A pixel's brightness is the sum of its channels.

    Parameters
    ----------
    quantile : float in [0, 1), default=0.2
        Pixels above this quantile of their own image are filled, so 0.1 keeps the darkest tenth.
        Pixels that tie with the quantile are all kept. So an image with a larger share of black
        becomes all black, unless you change `fill_value`.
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

    _parameter_constraints = {"variance": [Interval(Real, 0, None, closed="left")]}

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
