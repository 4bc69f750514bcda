"""Signs that the main model is not what was asked. Each message continues an estimator's name."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import entropy

from skood._fitting.learners.validation import ValidationSplit
from skood._fitting.method import TrainingPlan
from skood._fitting.splits import MIN_VALIDATION_ROWS
from skood._fitting.weights import effective_sample_size
from skood._inputs.data import Data

# A class is nearly never predicted if its predictions number at most this share of its rows.
_NEARLY_NEVER = 0.1
_MIN_ROWS_OF_CLASS = 3
# Class weights are the cure for a class with less than this share of the largest one's weight.
_OUTWEIGHED = 0.8


def split_warnings(
    plan: TrainingPlan,
    split: ValidationSplit,
    data: Data,
    fraction: float | None,
    has_callbacks: bool,
) -> Iterator[str]:
    """Say where the epoch will not be chosen as the arguments ask."""
    if split.validation is None and fraction is not None:
        if data.split_groups is not None and fraction * len(data.active) >= MIN_VALIDATION_ROWS:
            yield (
                "keeps the last epoch, because split_groups has no unit that training can spare. "
                "Pass smaller units, such as patients, or X_val."
            )
        elif has_callbacks:
            yield (
                f"holds out no rows, as they would be fewer than {MIN_VALIDATION_ROWS}, so "
                "callbacks get no validation figures."
            )
    if data.groups is not None and plan.rule and plan.rule.needs_groups and not split.rule:
        if split.validation is not None:
            yield "made no use of groups in choosing the epoch: X_val has no groups_val."
        elif plan.sampling is None:
            yield "made no use of groups: they choose the epoch, but no rows are held out."


def chance_warnings(
    plan: TrainingPlan, split: ValidationSplit, kept_epoch: dict[str, Any]
) -> Iterator[str]:
    """Say if the method has left the network nothing to learn."""
    if not (plan.validation_balance or plan.sampling) or (held := split.validation) is None:
        return
    assert held.y is not None
    weight = np.asarray(held.extras["weight"])[held.positions]
    if effective_sample_size(weight) < MIN_VALIDATION_ROWS:
        return  # A rare class's two or three rows can all be wrong by luck.
    prior = np.bincount(held.y[held.positions], weight) / weight.sum()
    loss, accuracy = kept_epoch["valid_loss"], kept_epoch["valid_balanced_acc"]
    if loss > 0.99 * entropy(prior) and accuracy < 1 / np.count_nonzero(prior) + 0.05:
        yield (
            "is no better than chance on the validation rows. What it took for a shortcut may "
            "include the real signal, or it needs more epochs."
        )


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
