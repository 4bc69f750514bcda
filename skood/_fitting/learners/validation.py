"""Apply a method's plan to the rows: what the main model trains on, and is validated on."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import entropy
from skorch.history import History

from skood._fitting.learners.base import rare_class_warnings
from skood._fitting.method import Balance, TrainingPlan
from skood._fitting.problem import Problem
from skood._fitting.splits import MIN_VALIDATION_ROWS, hold_out
from skood._fitting.weights import effective_sample_size
from skood._inputs.data import Data
from skood._training.batches import Examples
from skood._training.callbacks import USUAL_OR_REVERSED_LOSS, Rule
from skood._utils.seeding import Seed

# So many rows at most, and one in so many of those that contradict the shortcut, can be outliers.
_MAX_OUTLIERS, _ROWS_PER_OUTLIER = 10, 20


class ValidationSplit:
    """The main model's examples, and the `rule` that ranks epochs ahead of the loss.

    The user's validation rows serve if there are any, and otherwise `fraction` is held out. They
    are rows of `held_data`. `weight` has a mean of 1 over the rows that train.
    """

    validation: Examples | None = None
    rule: Rule | None = None
    rule_name = "last epoch"

    def __init__(self, problem: Problem, plan: TrainingPlan, fraction: float | None) -> None:
        data, balance = problem.data, plan.validation_balance
        self.data, self.held_data = data, problem.validation or data
        self.plan, self.fraction = plan, fraction
        self.is_held_out = np.zeros(len(data), dtype=bool)
        if problem.validation is None and fraction is not None:
            self.is_held_out[self._hold_out(fraction, problem.seed.child("split"))] = True
        positions = data.active[~self.is_held_out[data.active]]

        weight = data.weight * plan.factors
        self.weight = weight / weight[positions].mean()
        extras = {"weight": self.weight, "position": np.arange(len(data)), **plan.extras}
        self.training = Examples(data.rows, positions, data.y, extras, plan.sampling)
        if problem.validation is not None:
            self._validate_on(problem.validation.active, balance and balance.validation)
        elif self.is_held_out.any():
            self._validate_on(np.flatnonzero(self.is_held_out), balance)

    def _hold_out(self, fraction: float, seed: Seed) -> np.ndarray:
        data, plan, balance = self.data, self.plan, self.plan.validation_balance
        strata = np.zeros(len(data), dtype=np.int64) if balance is None else balance.strata
        if plan.rule and data.groups is not None:
            strata = strata * (data.groups.max() + 1) + data.groups
        keep = plan.sampling.groups if plan.sampling else None
        spare = _spare_rows(balance, data) if balance else data.active
        return hold_out(data, spare, fraction, seed.numpy(), strata, keep)[1]

    def _validate_on(self, held: np.ndarray, balance: Balance | None) -> None:
        data, rule = self.held_data, self.plan.rule
        weight = data.weight * balance.factors if balance else data.weight
        extras = {"weight": weight / weight[held].mean()}
        if data.groups is not None:
            extras["environment"] = data.groups
        elif rule and rule.needs_groups:
            rule = None
        elif rule and balance:
            extras["environment"] = balance.strata
        if rule is USUAL_OR_REVERSED_LOSS and balance:
            extras |= {"rule_offset": balance.offset, "rule_weight": data.weight}
        self.validation, self.rule = Examples(data.rows, held, data.y, extras), rule
        self.rule_name = ("balanced " if balance else "") + (rule.name if rule else "loss")

    def warnings(self, has_callbacks: bool) -> Iterator[str]:
        """Say where the epoch will not be chosen as the arguments ask."""
        data, plan = self.data, self.plan
        if self.validation is None and self.fraction is not None:
            has_enough_rows = self.fraction * len(data.active) >= MIN_VALIDATION_ROWS
            if data.given_split_groups is not None and has_enough_rows:
                yield (
                    "keeps the last epoch, because split_groups has no unit that training can "
                    "spare. Pass smaller units, such as patients, or X_val."
                )
            elif has_callbacks:
                yield (
                    f"holds out no rows, as they would be fewer than {MIN_VALIDATION_ROWS}, so "
                    "callbacks get no validation figures."
                )
        if data.groups is not None and plan.rule and plan.rule.needs_groups and not self.rule:
            if self.validation is not None:
                yield "made no use of groups in choosing the epoch: X_val has no groups_val."
            elif plan.sampling is None:
                yield "made no use of groups: they choose the epoch, but no rows are held out."

    def result_warnings(self, history: History, kept_epoch: int) -> Iterator[str]:
        if (held := self.validation) is not None:
            y, weight = self.held_data.y, np.asarray(held.extras["weight"])
            figures, rows = history[kept_epoch - 1], held.positions
            yield from result_warnings(figures, y[rows], weight[rows], self.plan, self.data)


def result_warnings(
    figures: dict[str, Any],
    y: np.ndarray,
    weight: np.ndarray,
    plan: TrainingPlan,
    data: Data,
    has_epochs: bool = True,
) -> Iterator[str]:
    """Say if the method has left the model nothing to learn, or a class is not predicted.

    The `figures` are those of the validation rows, which have the labels `y`.
    """
    # A rare class's two or three rows can all be wrong by luck.
    has_enough_rows = effective_sample_size(weight) >= MIN_VALIDATION_ROWS
    if (plan.validation_balance or plan.sampling) and has_enough_rows:
        prior = np.bincount(y, weight) / weight.sum()
        loss, accuracy = figures["valid_loss"], figures["valid_balanced_acc"]
        if loss > 0.99 * entropy(prior) and accuracy < 1 / np.count_nonzero(prior) + 0.05:
            other = "it needs more epochs" if has_epochs else "a linear model cannot learn that"
            yield (
                "is no better than chance on the validation rows. What it took for a shortcut "
                f"may include the real signal, or {other}."
            )
    counts = figures["valid_predictions"]
    yield from rare_class_warnings(counts, y, data, "validation", plan.evens_classes)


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
