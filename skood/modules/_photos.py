"""The pretrained network that photos get by default, and the size at which it reads them."""

import math
from collections.abc import Sequence

from skood._inputs.formats import ImageFormat
from skood._inputs.rows import Rows

# docs/results.md has the measurements behind this choice.
PHOTO_BACKBONE = "facebook/dinov2-small"
_PATCH, _FULL_SIDE = 14, 224
# A pretrained network makes little of smaller images, such as digits.
_MIN_SIDE = 48


def is_photo(rows: Rows, found: ImageFormat) -> bool:
    channels, *sides = rows.shape
    return channels in (1, 3) and min(sides) >= _MIN_SIDE and found.pixels != "other"


def size_in_patches(sides: Sequence[int], least: int = 0) -> tuple[int, ...]:
    """Keep the proportions, with at least the area of a square of this side.

    An audit and a fit share the upper limit, so that one's cached features serve the other.
    """
    own = math.sqrt(math.prod(sides))
    factor = min(max(own, least), _FULL_SIDE) / own
    return tuple(_PATCH * math.ceil(round(factor * side) / _PATCH) for side in sides)
