"""Is the inferred minority a real group, or only the rows that are hard or mislabelled?

Two linear models predict each row from the others. One trains as usual, and one with the minority
and the majority of each class balanced. The balanced model must gain more on the minority than it
loses on the majority. No model can if the minority's labels are random errors, since its rows then
look like the majority's. It must also stay well above chance, or the pattern was the real signal.

Hard rows pass that test too, and stressing them does harm. So one of these must hold as well:

- The usual model is misled: on the minority, it sides with the twins about as often as with the
  label, or more often.
- Balancing costs next to nothing on the rows as they are, so it is cheap to be safe.
- The method `is_cautious`, and so goes only part of the way.
"""

import numpy as np
import torch

from skood._fitting.linear import leave_one_out_ridge
from skood._fitting.weights import effective_sample_size
from skood._inputs.data import Data
from skood._methods.blood.stability import design_effect
from skood._methods.regrouping import balancing_factors
from skood._methods.xrm.twins import Twins

_MIN_ODDS_OF_FOLLOWING = 0.75
_MIN_GAIN, _MAX_COST = 0.015, 0.015
# As a share of the way from chance to 1.
_MIN_SKILL = 0.2


def is_real_minority(X: torch.Tensor, twins: Twins, data: Data, is_cautious: bool) -> bool:
    guesses = twins.guesses(X, data.y)
    factors = balancing_factors(guesses[:, None], data)
    even = data.weight / data.prior[data.y]
    balanced = even * factors / (even @ factors)
    usual, adjusted = (_held_out_predictions(X, weight, data) for weight in (even, balanced))

    def mean_and_error(values: np.ndarray) -> tuple[float, float]:
        residuals = balanced * (values - balanced @ values)
        variance = residuals @ residuals * design_effect(residuals, data.split_groups)
        return balanced @ values, np.sqrt(variance)

    minority = balanced * (guesses != data.y)
    follows, resists = minority @ (usual == guesses), minority @ (usual == data.y)
    change = 1.0 * (adjusted == data.y) - (usual == data.y)
    (gain, gain_error), cost = mean_and_error(change), -np.average(change, weights=even)
    is_misled, is_cheap = follows > _MIN_ODDS_OF_FOLLOWING * resists, cost < _MAX_COST

    accuracy, accuracy_error = mean_and_error(1.0 * (adjusted == data.y))
    chance = 1 / len(np.unique(data.y[data.active]))
    has_skill = accuracy - accuracy_error > chance + _MIN_SKILL * (1 - chance)
    is_worth_it = is_misled or is_cheap or is_cautious
    return bool(gain > max(_MIN_GAIN, gain_error) and has_skill and is_worth_it)


def _held_out_predictions(X: torch.Tensor, weight: np.ndarray, data: Data) -> np.ndarray:
    # Uneven weights leave fewer rows to learn from, which calls for a stronger penalty.
    penalty = len(data) / effective_sample_size(weight)
    targets = np.eye(data.n_classes)[data.y]
    return leave_one_out_ridge(X.clone(), targets, weight, penalty).argmax(axis=1)
