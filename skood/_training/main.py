"""Apply a method's plan to the rows: what the main model trains on, and is validated on."""

from dataclasses import dataclass

import numpy as np

from skood._inputs.data import Data
from skood._training.batches import Examples
from skood._training.objective import Plan
from skood._training.seeding import Seed
from skood._training.splits import hold_out


@dataclass
class MainSplit:
    """The main model's examples.

    `weight` has a mean of 1 over the rows that train. `rule` says how the epoch is chosen, and
    `unused_groups` why groups that were given play no part in it.
    """

    training: Examples
    validation: Examples | None
    weight: np.ndarray
    validation_mask: np.ndarray
    rule: str
    unused_groups: str | None


def split_for_main_model(
    plan: Plan, data: Data, validation: Data | None, fraction: float | None, seed: Seed
) -> MainSplit:
    """Use the user's `validation` rows if there are any, and hold out `fraction` otherwise."""
    groups = None if plan.trains_on_groups else data.groups
    balance = plan.balance
    positions, held = data.active, data.active[:0]
    if validation is None and fraction is not None:
        strata = np.zeros(len(data), dtype=np.int64) if balance is None else balance.strata
        if groups is not None:
            strata = strata * (groups.max() + 1) + groups
        positions, held = hold_out(data, positions, fraction, seed.numpy(), strata)

    weight = data.weight * plan.factors
    weight = weight / weight[positions].mean()
    training = Examples(data.rows, positions, data.y, {"weight": weight, **plan.extras})
    mask = np.isin(np.arange(len(data)), held)

    if validation is not None:
        examples = _to_validate(
            validation, validation.active, balance and balance.validation_factors, plan
        )
    elif len(held):
        examples = _to_validate(data, held, balance and balance.factors, plan)
    else:
        examples = None

    by_group = examples is not None and "cell" in examples.extras
    rule = "worst-group accuracy" if by_group else "loss"
    rule = "last epoch" if examples is None else f"balanced {rule}" if balance else rule
    unused = None
    if groups is not None and not by_group:
        cause = "no rows are held out" if examples is None else "X_val has no groups_val"
        unused = f"made no use of groups: they only choose the epoch, and {cause}."
    return MainSplit(training, examples, weight, mask, rule, unused)


def _to_validate(
    data: Data, positions: np.ndarray, factors: np.ndarray | None, plan: Plan
) -> Examples:
    weight = data.weight if factors is None else data.weight * factors
    extras: dict = {"weight": weight / weight[positions].mean()}
    if data.groups is not None and not plan.trains_on_groups:
        extras["cell"] = data.groups * data.n_classes + data.y
    return Examples(data.rows, positions, data.y, extras)
