"""XRM: twins infer each class's minority, which then counts as much as its majority.

1. `twins.py` finds the easiest pattern. A row is in the minority if either twin disagrees with it.
2. `guard.py` checks that the minority is more than the mislabelled rows. If it is not, the twins of
   the next learning rate are tried.
3. `../regrouping.py` gives weights and logit offsets under which the pattern says nothing about the
   label. The epoch is chosen under those weights, and by the worst inferred group.
"""

from dataclasses import dataclass, replace

import numpy as np

from skood._fitting.linear_features import linear_features
from skood._fitting.method import Balance, Method, TrainingPlan
from skood._fitting.outcome import Action, Outcome, Reason
from skood._fitting.problem import Problem
from skood._fitting.weights import class_corrections
from skood._inputs.data import Data
from skood._methods.regrouping import balancing_factors, by_weights_alone, logit_offsets
from skood._methods.xrm.guard import is_real_minority
from skood._methods.xrm.twins import fit_twins
from skood._training.best_epoch import MEAN_AND_WORST_LOSS
from skood._training.objective import Objective

# Up to this strength, stressing rows that are only hard does little harm.
CAUTIOUS_STRENGTH = 0.8


@dataclass(frozen=True, kw_only=True)
class XRM(Method):
    strength: float = 1.0

    def plan(self, problem: Problem) -> TrainingPlan:
        plan = self.whole_plan(problem)
        if plan.validation_balance is None:
            return plan
        if self.strength < 1:
            plan = weakened(plan, self.strength, problem.data)
        return plan if problem.estimator is None else by_weights_alone(plan)

    def whole_plan(self, problem: Problem) -> TrainingPlan:
        """Return the plan for a network, at full strength."""
        data, features = _as_counted(problem.data), linear_features(problem)
        pairs = fit_twins(features.training, data, problem.seed.child("method"))
        is_cautious = self.strength <= CAUTIOUS_STRENGTH
        real = (
            pair for pair in pairs if is_real_minority(features.training, pair, data, is_cautious)
        )
        twins = next(real, None)
        guesses = (twins or pairs[0]).guesses(features.training, data.y)
        minority = (guesses != data.y).astype(np.int64)
        attributes = {"inferred_groups_": minority}
        if twins is None:
            return TrainingPlan(
                outcome=Outcome(Action.TRAINS_AS_ERM, Reason.NO_MINORITY, attributes)
            )

        factors = balancing_factors(guesses[:, None], data)
        balance = Balance(factors, strata=minority)
        if (validation := problem.validation) and features.validation is not None:
            guessed = twins.guesses(features.validation, validation.y)
            balance.validation_factors = balancing_factors(
                guessed[:, None], _as_counted(validation)
            )
            balance.validation_strata = (guessed != validation.y).astype(np.int64)
        outcome = Outcome(attributes=attributes, n_contradicting=int(minority[data.active].sum()))
        # Weights alone overfit the few rows of a minority, and offsets alone do too little for
        # them. Half of each has the same optimum as either.
        extras: dict = {"offset": logit_offsets(guesses[:, None], data) / 2}
        plan = TrainingPlan(Objective(), np.sqrt(factors), extras, balance, outcome=outcome)
        if problem.counts_classes_equally and not problem.has_groups:
            plan.rule = MEAN_AND_WORST_LOSS
        return plan


def weakened(plan: TrainingPlan, strength: float, data: Data) -> TrainingPlan:
    """Return the plan whose best logits lie this share of the way from ERM's to those of `plan`."""
    assert plan.validation_balance is not None
    balance, factors = plan.validation_balance, plan.validation_balance.factors**strength
    corrections = class_corrections(factors, _as_counted(data))
    balance = replace(balance, factors=factors * corrections)
    if balance.validation_factors is not None:
        balance.validation_factors = balance.validation_factors**strength
    extras: dict = {"offset": strength * np.asarray(plan.extras["offset"])}
    # The epoch that is best for the worst group would be one that goes further than was asked.
    factors = np.sqrt(factors) * corrections
    return TrainingPlan(Objective(), factors, extras, balance, outcome=plan.outcome)


def _as_counted(data: Data) -> Data:
    """The user's groups only choose the epoch, and class weights are no evidence."""
    return replace(data.without_class_weights(), groups=None, group_labels=None)
