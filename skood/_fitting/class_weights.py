"""What the `class_weight` parameter does to the rows."""

from dataclasses import replace

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from skood._inputs.arguments import read_weights
from skood._inputs.data import Data

# With a whole class's share, one stray label would outweigh all the evidence in the other rows.
_ROWS_FOR_FULL_SHARE = 5


def with_class_weight(data: Data, class_weight: dict | str, training: Data) -> Data:
    """Multiply the rows' weights by their classes'. "balanced" goes by the shares in `data`.

    "auto" does so too, but gives less to a class that has few rows in `training`.
    """
    if isinstance(class_weight, dict):
        if unknown := [key for key in class_weight if key not in data.classes.tolist()]:
            raise ValueError(
                f"class_weight names {unknown}, but the classes are {data.classes.tolist()}."
            )
        factors = compute_class_weight(class_weight, classes=data.classes, y=data.classes)
        factors = read_weights(factors, data.n_classes, "class_weight")
    else:
        factors = (data.class_totals(data.weight) > 0) / (data.n_classes * data.prior)
    if class_weight == "auto":
        factors *= np.minimum(training.class_totals(training.weight > 0) / _ROWS_FOR_FULL_SHARE, 1)
    return replace(data, weight=data.weight * factors[data.y], class_factors=factors)
