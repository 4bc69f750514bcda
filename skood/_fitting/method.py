"""What every method in `_methods/` is: a way from a problem to a plan."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from skood._fitting.plan import Plan
from skood._fitting.problem import Problem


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
    def plan(self, problem: Problem) -> Plan:
        """Return how to train the main model. Any draws come from `problem.seed`'s children."""
