"""Sizes, fill values and dtypes, as every corruption of images treats them."""

from numbers import Integral, Real

import torch

from skood._utils.device import backend_of
from skood._utils.sklearn_private import Interval, RealNotInt

PIXELS_OR_FRACTION = [
    Interval(Integral, 1, None, closed="left"),
    Interval(RealNotInt, 0, 1, closed="right"),
]
FILL_VALUE = [Interval(Real, None, None, closed="neither")]


def to_pixels(size: int | float, name: str, height: int, width: int) -> int:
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


def check_fill_value(value: int | float, dtype: torch.dtype) -> int | float:
    """Return `value` as a Python number, unless `dtype` would wrap, truncate or overflow it."""
    if dtype.is_floating_point:
        limit = torch.finfo(dtype).max
        if abs(float(value)) <= limit:
            return float(value)
        holds = f"numbers from {-limit:g} to {limit:g}"
    else:
        low, high = _integer_range(dtype)
        if value == int(value) and low <= int(value) <= high:
            return int(value)
        holds = f"whole numbers from {low} to {high}"
    raise ValueError(
        f"fill_value={value} does not fit images of dtype {str(dtype).removeprefix('torch.')}, "
        f"which holds {holds}. Give it in the images' own units."
    )


def float_dtype(batch: torch.Tensor) -> torch.dtype:
    """Return a dtype of floats that is wide enough to compute with the values of `batch`."""
    is_wide = batch.dtype.itemsize > (4 if batch.is_floating_point() else 2)
    return torch.float64 if is_wide and backend_of(batch.device).has_float64 else torch.float32


def as_floats(batch: torch.Tensor) -> torch.Tensor:
    """Return the same values, contiguous and in their `float_dtype`. It may be `batch` itself."""
    return batch.to(float_dtype(batch)).contiguous()


def as_dtype(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return the nearest values that `dtype` holds. The floats in `values` may be overwritten."""
    if dtype == values.dtype:
        return values
    if dtype.is_floating_point:
        return values.clamp_(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype)
    low, high = _integer_range(dtype)
    # The largest integers round up as floats, and would wrap on the way back.
    high -= int(high * torch.finfo(values.dtype).eps)
    return values.round_().clamp_(float(low), float(high)).to(dtype)


def _integer_range(dtype: torch.dtype) -> tuple[int, int]:
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
