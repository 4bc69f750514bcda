"""Apply a method's plan to the rows: what the main model trains on, and is validated on."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import entropy

from skood._fitting.method import Balance, TrainingPlan
from skood._fitting.splits import MIN_VALIDATION_ROWS, hold_out
from skood._fitting.weights import effective_sample_size
from skood._inputs.data import Data
from skood._training.batches import Examples
from skood._training.best_epoch import Rule
from skood._utils.seeding import Seed

# So many rows at most, and one in so many of those that contradict the shortcut, can be outliers.
_MAX_OUTLIERS, _ROWS_PER_OUTLIER = 10, 20


@dataclass
class ValidationSplit:
    """The main model's examples, and the `rule` that ranks epochs ahead of the loss.

    `weight` has a mean of 1 over the rows that train.
    """

    training: Examples
    validation: Examples | None
    rule: Rule | None
    rule_name: str
    weight: np.ndarray
    validation_mask: np.ndarray


def split_by_plan(
    plan: TrainingPlan, data: Data, validation: Data | None, fraction: float | None, seed: Seed
) -> ValidationSplit:
    """Use the user's `validation` rows if there are any, and hold out `fraction` otherwise."""
    balance = plan.validation_balance
    positions, held = data.active, data.active[:0]
    if validation is None and fraction is not None:
        strata = np.zeros(len(data), dtype=np.int64) if balance is None else balance.strata
        if plan.rule and data.groups is not None:
            strata = strata * (data.groups.max() + 1) + data.groups
        keep = plan.sampling.groups if plan.sampling else None
        spare = _spare_rows(balance, data) if balance else positions
        held = hold_out(data, spare, fraction, seed.numpy(), strata, keep)[1]
        positions = np.setdiff1d(positions, held)

    weight = data.weight * plan.factors
    weight = weight / weight[positions].mean()
    extras = {"weight": weight, "position": np.arange(len(data)), **plan.extras}
    training = Examples(data.rows, positions, data.y, extras, plan.sampling)
    mask = np.isin(np.arange(len(data)), held)

    if validation is not None:
        data, held, balance = validation, validation.active, balance and balance.validation
    if not len(held):
        return ValidationSplit(training, None, None, "last epoch", weight, mask)

    held_weight = data.weight * balance.factors if balance else data.weight
    extras = {"weight": held_weight / held_weight[held].mean()}
    rule = plan.rule
    if data.groups is not None:
        extras["environment"] = data.groups
    elif rule and rule.needs_groups:
        rule = None
    elif rule and balance:
        extras["environment"] = balance.strata
    name = ("balanced " if balance else "") + (rule.name if rule else "loss")
    return ValidationSplit(
        training, Examples(data.rows, held, data.y, extras), rule, name, weight, mask
    )


def split_warnings(
    plan: TrainingPlan,
    split: ValidationSplit,
    data: Data,
    fraction: float | None,
    has_callbacks: bool,
) -> Iterator[str]:
    """Say where the epoch will not be chosen as the arguments ask."""
    if split.validation is None and fraction is not None:
        has_enough_rows = fraction * len(data.active) >= MIN_VALIDATION_ROWS
        if data.given_split_groups is not None and has_enough_rows:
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


def _spare_rows(balance: Balance, data: Data) -> np.ndarray:
    """Return the rows that may be held out, which are all but the few that far outweigh the rest.

    Training has nothing else like such a row, and among validation rows it would choose the epoch.
    """
    active = data.active
    factors = balance.factors[active]
    count = min(_MAX_OUTLIERS, int(np.count_nonzero(balance.strata[active])) // _ROWS_PER_OUTLIER)
    is_outlier = factors > 1.5 * np.sort(factors)[-1 - count]
    unit = active if data.split_groups is None else data.split_groups[active]
    spare = active[~np.isin(unit, unit[is_outlier])]
    # Large units, such as sites, could leave too little to split.
    return spare if len(spare) > 0.9 * len(active) else active
