"""A plan is a method's answer to a problem: how to train the main model."""

from dataclasses import dataclass, field

import numpy as np

from skood._fitting.outcome import Outcome
from skood._inputs.rows import Rows
from skood._training.batches import EvenSampling
from skood._training.best_epoch import WORST_GROUP, Rule
from skood._training.objective import Objective


@dataclass
class Balance:
    """Factors on the rows' weights under which the shortcut says nothing about the label.

    Epochs are compared under them. `strata` marks the rows to spread evenly over a split. For a
    rule that needs no groups, they stand in for any that are missing.
    """

    factors: np.ndarray
    strata: np.ndarray
    validation_factors: np.ndarray | None = None
    validation_strata: np.ndarray | None = None


@dataclass
class Plan:
    """How to train the main model. As it stands by default, this is ERM.

    `factors` multiply the rows' weights, and `extras` reach the objective with each batch. `rule`
    ranks the epochs if it can, and otherwise the validation loss does, both under
    `validation_balance`. `evens_classes` says that the plan counts the classes equally by itself,
    and `outcome` how the method came to it. Training changes the objective, so a plan serves for
    one network.
    """

    objective: Objective = field(default_factory=Objective)
    factors: np.ndarray | float = 1.0
    extras: dict[str, np.ndarray | Rows] = field(default_factory=dict)
    validation_balance: Balance | None = None
    rule: Rule | None = WORST_GROUP
    sampling: EvenSampling | None = None
    evens_classes: bool = False
    outcome: Outcome = field(default_factory=Outcome)
