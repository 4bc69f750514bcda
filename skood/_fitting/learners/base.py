"""What every learner returns, and the warning that they share."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from skood._fitting.preprocessing import Preprocessor
from skood._inputs.data import Data
from skood._inputs.rows import Rows

# A class is nearly never predicted if its predictions number at most this share of its rows.
_NEARLY_NEVER = 0.1
_MIN_ROWS_OF_CLASS = 3
# Class weights are the cure for a class with less than this share of the largest one's weight.
_OUTWEIGHED = 0.8


class MainModel(Protocol):
    """A fitted model, whose `preprocessor` turns a user's input into the rows that it takes."""

    preprocessor: Preprocessor

    def predict(self, rows: Rows) -> np.ndarray: ...

    def predict_proba(self, rows: Rows) -> np.ndarray: ...

    def predict_log_proba(self, rows: Rows) -> np.ndarray: ...


class Fitted(NamedTuple):
    """A main model, and what an estimator keeps of it, under its attributes' names."""

    model: MainModel
    attributes: dict[str, Any]


def rare_class_warnings(
    counts: ArrayLike, y: np.ndarray, data: Data, rows: str, evens_classes: bool = False
) -> Iterator[str]:
    """Say if a class is all but missing from the predictions, whose `counts` are by class.

    `y` holds the true labels of the `rows` that were predicted, and `data` is the training data.
    A method that `evens_classes` by itself has no use for class weights.
    """
    counts, actual = np.asarray(counts), np.bincount(y, minlength=data.n_classes)
    is_missing = (actual >= _MIN_ROWS_OF_CLASS) & (counts <= _NEARLY_NEVER * actual)
    if not is_missing.any():
        return
    code = np.where(is_missing, actual, 0).argmax()
    others = f" (and {is_missing.sum() - 1} more)" if is_missing.sum() > 1 else ""
    fix = "It may need more epochs or more rows of that class, or X may not show that class."
    if data.prior[code] < _OUTWEIGHED * data.prior.max() and not evens_classes:
        fix = (
            "Set class_weight='auto' to count the classes equally, or choose your own threshold "
            "on predict_proba."
        )
    yield (
        f"nearly never predicts the class {data.classes.tolist()[code]!r}{others}: it does so for "
        f"{counts[code]} of {len(y)} {rows} rows, of which {actual[code]} have that class. {fix}"
    )
