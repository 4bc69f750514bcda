"""Tell pixels on another scale than the training images' from images that are merely unusual.

A range that is too large shows in any one image. One that is too small may be a dark or faint
image's, so it takes more evidence. The rules do not branch on pixels, so an export traces them.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch

from skood._inputs.images.arrays import FAR_ABOVE_ONE, UNIT_HIGH, UNIT_LOW, row_chunks

# Noise and bicubic resizing overshoot black and white by less than this share of white.
_OVERSHOOT = 0.1
# Without a known white, later images may reach this many times as far as the training images.
_HEADROOM = 3
# However faint the training images, standardised pixels may reach the first, and others the second.
_STANDARDISED, _BYTE = 3, 255
_BELOW_AIR = -4096  # in Hounsfield units
_MANY_IMAGES, _RARE = 8, 0.05  # a count and a share of images
_EDGE, _FAINT = 0.1, 0.3  # shares of a range
_ROUNDING = 0.01
_TWELVE_BITS = 2**12 / 2**16


class Summary(NamedTuple):
    """One value for each image.

    An image that is blank, or has only a few whole numbers, `tells` nothing of its scale.
    """

    low: torch.Tensor
    high: torch.Tensor
    tells: torch.Tensor
    is_divided_byte: torch.Tensor

    def within(self) -> list[torch.Tensor]:
        """Tell which fit 0 to 1, -1 to 1, the range of standardised pixels, and 0 to 255."""
        one, far = 1 + _ROUNDING, FAR_ABOVE_ONE
        ranges = ((-_ROUNDING, one), (-one, one), (-far, far), (0, _BYTE))
        return [(self.low >= low) & (self.high <= high) for low, high in ranges]


def summarise(pixels: torch.Tensor) -> Summary:
    """Take (n, c, h, w) floats."""
    lows, highs, flat = pixels.amin((2, 3)), pixels.amax((2, 3)), pixels.flatten(1)
    low, high = lows.amin(1), highs.amax(1)
    is_dark = (flat.frac().abs().amax(1) == 0) & (torch.maximum(-low, high) <= FAR_ABOVE_ONE)
    levels = (flat * _BYTE).round()
    is_on_levels = (flat * _BYTE - levels).abs().amax(1) < _ROUNDING
    # Bytes that were brought to -1 to 1 fall on the odd levels alone.
    is_divided_byte = is_on_levels & ((levels / 2).frac().abs().amin(1) == 0)
    return Summary(low, high, ((highs - lows).amax(1) > 0) & ~is_dark, is_divided_byte)


@dataclass(frozen=True)
class Scale:
    """The scale of a network's input, in which uint8 is divided by 255. The default is 0 to 1.

    The training pixels ran from `low` to `high`. An image strays if its root-mean-square distance
    outside `floor` to `ceiling` is above `tolerance`. Unless the scale is 0 to 1, `shares` says how
    many of the training images were within each range of `Summary.within`.
    """

    low: float = 0.0
    high: float = 1.0
    floor: float = 0.0
    ceiling: float = 1.0
    tolerance: float = _OVERSHOOT
    shares: tuple[float, ...] = ()

    @classmethod
    def of(cls, batches: Iterable[np.ndarray]) -> Self:
        """Measure training images, which come as (n, c, h, w) arrays."""
        low, high, is_unit, counts = math.inf, -math.inf, True, torch.zeros(5)
        for batch in batches:
            white = _BYTE if batch.dtype == np.uint8 else 1
            least, most = float(batch.min()) / white, float(batch.max()) / white
            low, high = min(low, least), max(high, most)
            if least >= 0 and most <= 1:
                counts += len(batch) * (least < most)
                continue
            is_unit = is_unit and not cls().strays(_as_input(batch)).any()
            # Every few pixels are enough, and can only make an image fit more ranges.
            step = max(1, min(batch.shape[2:]) // 16)
            summary = summarise(_as_input(batch[..., ::step, ::step]))
            found = torch.stack([summary.tells, *summary.within()]) & summary.tells
            counts += found.sum(1)
        if is_unit and 0 < high <= _TWELVE_BITS and low > -high:
            # They use only the low bits of their type, so an image that fills it is another's.
            return cls(floor=-_TWELVE_BITS, ceiling=4 * _TWELVE_BITS, tolerance=_TWELVE_BITS)
        if is_unit:
            return cls(floor=max(min(low, 0), UNIT_LOW), ceiling=min(max(high, 1), UNIT_HIGH))
        shares = tuple((counts[1:] / counts[0]).nan_to_num(1).tolist())
        for black, white in ((-1, 1), (0, _BYTE)):
            if low >= black and (1 - _ROUNDING) * white <= high <= white:
                return cls(low, high, black, white, _OVERSHOOT * white, shares)
        reach = max(-low, high)
        reach = max(reach, _BYTE if reach > FAR_ABOVE_ONE else _STANDARDISED)
        return replace(cls.around(low, high, reach), shares=shares)

    @classmethod
    def around(cls, low: float, high: float, reach: float) -> Self:
        """Return a scale with no known white, on which pixels go about as far as `reach`."""
        ceiling = _HEADROOM * reach
        floor = min(-ceiling, _BELOW_AIR) if reach >= _BYTE else -ceiling
        return cls(low, high, floor, ceiling, reach)

    @property
    def is_unit(self) -> bool:
        return (self.low, self.high) == (0, 1)

    def __str__(self) -> str:
        if self.is_unit and self.ceiling < 1:
            return f"from 0 to {_TWELVE_BITS:g} at most"
        return f"from {self.low:g} to {self.high:g}" if self.high < math.inf else "far beyond 1"

    def strays(self, pixels: torch.Tensor) -> torch.Tensor:
        """Tell which of the images reach too far."""
        inside = pixels.clamp(float(self.floor), float(self.ceiling))  # ONNX needs one type.
        outside = (pixels - inside).flatten(1) / self.tolerance
        return outside.square().mean(1) > 1

    def is_smaller(self, images: Summary) -> torch.Tensor:
        """Tell whether all the images keep to a smaller range, as training images hardly did."""
        of_unit, of_signed, of_standardised, of_bytes = self.shares
        is_mute = ~images.tells
        are_unit, are_signed, are_standardised, are_bytes = (
            (each | is_mute).all() & images.tells.any() for each in images.within()
        )
        are_many = images.tells.sum() >= _MANY_IMAGES
        low = images.low.masked_fill(is_mute, _BYTE).amin(0)
        high = images.high.masked_fill(is_mute, 0).amax(0)

        # By chance, many images would not fill a range and yet stop at both ends.
        reach_one = are_many & (high > 1 - _EDGE)
        found = are_unit & reach_one & (low < _EDGE) & (of_unit < _RARE)
        if of_signed < _RARE and max(-self.low, self.high) > UNIT_HIGH:
            found = found | (are_signed & reach_one & (low < _EDGE - 1))
        if of_unit == 0:
            found = found | (are_unit & (images.is_divided_byte | is_mute).all())
        if of_unit == 0 and self.low < 0:
            # Standardised images are within 0 to 1 if they are all faint, or all bright.
            found = found | (are_unit & are_many & (low < _FAINT) & (high - low > _FAINT))
        if of_standardised == 0:
            is_unit = (are_many | (high > 0.5)) & (high <= UNIT_HIGH)
            found = found | (are_standardised & (is_unit | (low < UNIT_LOW)))
        if of_bytes == 0 and max(-self.low, self.high) > _HEADROOM * _BYTE:
            found = found | (are_bytes & are_many & (high > (1 - _EDGE) * _BYTE))
        return found

    def check_each(self, images: np.ndarray, where: Callable[[int], str]) -> None:
        """Raise if one of the images, which may be in any layout, reaches too far."""
        white = _BYTE if images.dtype == np.uint8 else 1
        if white == _BYTE and self.ceiling >= 1:
            return
        for rows in row_chunks(images):
            part = images[rows]
            if self.floor <= float(part.min()) and float(part.max()) / white <= self.ceiling:
                continue
            if (strays := self.strays(_as_input(part))).any():
                row = rows.start + int(strays.nonzero()[0])
                image = images[row] / white
                raise self._mismatch(where(row), image.min(), image.max())

    def check_together(self, batches: Iterable[np.ndarray], name: str) -> None:
        """Raise if images that come as (n, c, h, w) arrays are all on a smaller scale."""
        if not self.shares:
            return
        summaries = []
        for batch in batches:
            if batch.min() < -FAR_ABOVE_ONE or batch.max() > _BYTE:
                return
            summaries.append(summary := summarise(_as_input(batch)))
            # The first image that fits no suspect range clears them all.
            is_suspect = torch.stack(summary.within())[torch.tensor(self.shares) < _RARE].any(0)
            if (summary.tells & ~is_suspect).any():
                return
        images = Summary(*map(torch.cat, zip(*summaries, strict=True)))
        if self.is_smaller(images):
            raise self._mismatch(name, float(images.low.min()), float(images.high.max()))

    def check_divided_once(self, images: np.ndarray, name: str) -> None:
        """Raise if many images are so dark that bytes were divided by 255 twice."""
        if self.is_unit and self.ceiling >= 1 and len(images) >= _MANY_IMAGES:
            top = (1 + _ROUNDING) / _BYTE
            # The first image nearly always settles it.
            if images[0].max() <= top and images.max() <= top and len(np.unique(images)) > 2:
                raise self._mismatch(name, float(images.min()), float(images.max()))

    def _mismatch(self, what: str, low: float, high: float) -> ValueError:
        return ValueError(
            f"{what} has pixels from {low:g} to {high:g}, but those of the training images were "
            f"{self}, so the two are on different scales. Divide and normalise both in the same "
            "way. Only uint8 pixels are divided by 255 for you."
        )


def _as_input(images: np.ndarray) -> torch.Tensor:
    pixels = torch.from_numpy(np.array(images, dtype=np.float32))
    return pixels / _BYTE if images.dtype == np.uint8 else pixels
