"""How models of stored formats 1 to 4 read images, which they must go on doing.

Their `ImageFormat` has no `measured` scale, and no `displays`, which makes its rendering "legacy".
That leaves out DICOM's windows, padding and presentation, a TIFF's further bands, and the inversion
of its floats and signed integers where white is zero.
"""

import math
from typing import Any

import numpy as np


def unmeasured_scale(pixels: str, has_wide_range: bool) -> dict[str, Any]:
    """Return the fields of a `Scale` that takes whatever such a model took."""
    if pixels == "uint8":
        return {"floor": -0.5, "ceiling": 1.5}
    if pixels == "unit":
        return {"floor": -math.inf, "ceiling": 10}
    limit, shares = float(np.finfo(np.float32).max), (0, 1, 1, 1) if has_wide_range else ()
    return {"low": -math.inf, "high": math.inf, "floor": -limit, "ceiling": limit, "shares": shares}
