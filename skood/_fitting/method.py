"""What every method in `_methods/` is: a way from a problem to a plan for the main model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from skood._fitting.outcome import Outcome
from skood._fitting.problem import Problem
from skood._inputs.rows import Rows
from skood._training.batches import EvenSampling
from skood._training.best_epoch import WORST_GROUP, Rule
from skood._training.objective import Objective


@dataclass
class Balance:
    """Factors on the rows' weights under which the shortcut says nothing about the label.

    Epochs are compared under them. `strata` marks the rows to spread evenly over a split. For a
    rule that needs no groups, they stand in for any that are missing. `validation` is the same for
    the user's validation rows.
    """

    factors: np.ndarray
    strata: np.ndarray
    validation: "Balance | None" = None


@dataclass
class TrainingPlan:
    """How to train the main model, which by default is ERM. Users get its loss, as a `Plan`.

    `factors` multiply the rows' weights. `extras`, such as "offset" and "group", reach the
    objective with each batch. `rule` ranks the epochs if it can, and otherwise the validation loss
    does, both under `validation_balance`. A plan with `sampling` says in `shuffled` how to minimise
    the same loss without it. `evens_classes` says that the plan counts the classes equally by
    itself, and `outcome` how the method came to it.

    Training changes the objective, so a plan serves for one network.
    """

    objective: Objective = field(default_factory=Objective)
    factors: np.ndarray | float = 1.0
    extras: dict[str, np.ndarray | Rows] = field(default_factory=dict)
    validation_balance: Balance | None = None
    rule: Rule | None = WORST_GROUP
    sampling: EvenSampling | None = None
    shuffled: "TrainingPlan | None" = None
    evens_classes: bool = False
    outcome: Outcome = field(default_factory=Outcome)


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A method's fields are its estimator's parameters of the same names."""

    # Whether `plan` reads `problem.data.environments`.
    needs_environments: ClassVar[bool] = False

    @property
    def is_switched_off(self) -> bool:
        """Whether a parameter asks for plain ERM, for which class_weight="auto" is None."""
        return False

    @abstractmethod
    def plan(self, problem: Problem) -> TrainingPlan:
        """Return how to train the main model. Any draws come from `problem.seed`'s children."""
