"""Bring the stored state of an estimator up to today's format, one format at a time.

`_estimators/storage.py` writes that state, and rebuilds the estimator from it.
"""

from typing import Any

import numpy as np

FORMAT = 7


def upgraded(stored: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """`defaults` are the estimator's. A newer parameter has no say in its predictions."""
    state = defaults | stored
    if (number := state.pop("_format")) > FORMAT:
        raise ValueError(
            f"This estimator was stored in format {number}, and this version of skood reads "
            f"formats up to {FORMAT}. Upgrade skood."
        )
    if number < 5 and state.keys() & {"_net", "estimator_"}:
        # Its probabilities were not shifted, and storing it again must lose nothing.
        offset = np.zeros(len(state["classes_"]), dtype=np.float32)
        state |= {"logit_offset_": offset, "_decision_offset": None, "_stores_rows": True}
    return state
