"""Signs that a fit will not do what was asked. Each message continues the estimator's name."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import entropy

from skood._inputs.data import Data
from skood._training.main import MainSplit
from skood._training.objective import Plan
from skood._training.splits import MIN_VALIDATION_ROWS


def of_split(
    plan: Plan, split: MainSplit, data: Data, fraction: float | None, has_callbacks: bool
) -> Iterator[str]:
    """Say where the epoch will not be chosen as the arguments ask."""
    if split.validation is None and fraction is not None:
        if data.units is not None and fraction * len(data.active) >= MIN_VALIDATION_ROWS:
            yield (
                "keeps the last epoch, because split_groups has no unit that training can spare. "
                "Pass smaller units, such as patients, or X_val."
            )
        elif has_callbacks:
            yield (
                f"holds out no rows, as they would be fewer than {MIN_VALIDATION_ROWS}, so "
                "callbacks get no validation figures."
            )
    if data.groups is not None and plan.rule and not split.rule:
        if split.validation is not None:
            yield "made no use of groups in choosing the epoch: X_val has no groups_val."
        elif plan.sampling is None:
            yield "made no use of groups: they choose the epoch, but no rows are held out."


def of_contradictions(n_errors: int, data: Data) -> Iterator[str]:
    """Say if too few rows contradict the shortcut to tell it from the signal."""
    n_rows = len(data.active)
    if n_errors < max(5 * data.n_classes, min(n_rows / 100, 100)):
        yield (
            f"has next to no contradicting rows to learn from: {n_errors} of {n_rows}. Either the "
            "shortcut always holds in this data, or the model that should expose it can see the "
            "meaning too, which biased_transform should destroy."
        )


def of_result(plan: Plan, split: MainSplit, kept_epoch: dict[str, Any]) -> Iterator[str]:
    """Say if the method has left the network nothing to learn."""
    if not (plan.balance or plan.sampling) or (held := split.validation) is None:
        return
    assert held.y is not None
    weight = np.asarray(held.extras["weight"])[held.positions]
    prior = np.bincount(held.y[held.positions], weight) / weight.sum()
    loss, accuracy = kept_epoch["valid_loss"], kept_epoch["valid_balanced_acc"]
    if loss > 0.99 * entropy(prior) and accuracy < 1 / np.count_nonzero(prior) + 0.05:
        yield (
            "is no better than chance on the validation rows. What it took for a shortcut may "
            "include the real signal, or it needs more epochs."
        )
