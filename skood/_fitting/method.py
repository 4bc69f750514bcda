"""What every method in `_methods/` is: a way from a problem to a plan for the main model.

The plan's `Outcome` says what the method found and did, in words that continue an estimator's name.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar

import numpy as np

from skood._fitting.problem import Problem
from skood._inputs.data import Data
from skood._inputs.rows import Rows
from skood._training.batches import EvenSampling
from skood._training.callbacks import WORST_GROUP, Rule
from skood._training.objective import Objective


class Action(Enum):
    """What the plan does about shortcuts."""

    ADJUSTS = "adjusts for a shortcut"
    ONLY_EVENS_OUT_CLASSES = "only gives each class the same share in every environment"
    TRAINS_AS_ERM = "trains as ERM"


class Reason(Enum):
    """Why a method held back."""

    SWITCHED_OFF = "one of its parameters says so."
    NO_BIASED_MODEL = "it has nothing to adjust for."
    BIASED_MODEL_AT_CHANCE = (
        "its biased model is at chance. Either there is no shortcut, or the biased model cannot "
        "see it: try a milder corruption."
    )
    NO_ERRORS = "its error set is empty. Lower biased_max_epochs."
    NO_DIFFERENCE = (
        "it found no shortcut that differs between environments. This is common, and not an error."
    )
    ROWS_DIFFER = (
        "it found no shortcut. Some things predict the label better in one environment than in "
        "another, but their rows differ too, and that may be the only cause. This is common, and "
        "not an error."
    )
    NO_MINORITY = (
        "it found no sign of a shortcut. The rows that contradict the easiest pattern may just be "
        "hard or mislabelled: giving them more weight gains nothing on held-out rows."
    )
    NOTHING_STABLE = (
        "nothing predicts the label equally well in every environment, as far as these rows can "
        "show, so it cannot tell a shortcut from real signal. The environments may differ in "
        "difficulty or in label noise."
    )


@dataclass(frozen=True)
class Outcome:
    """What a method did and, if it held back, why.

    `attributes` describe what it found, under the names of an estimator's fitted attributes.
    `n_contradicting` counts the rows that contradict the shortcut. `unused` names the parameters
    that came to have no effect, and each of `cautions` continues the estimator's name.
    `details` are whole sentences on what it saw, and `advice` is for a user who chose the method.
    """

    action: Action = Action.ADJUSTS
    reason: Reason | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    n_contradicting: int | None = None
    unused: Sequence[str] = ()
    cautions: Sequence[str] = ()
    details: Sequence[str] = ()
    advice: Sequence[str] = ()


@dataclass
class Balance:
    """Factors on the rows' weights under which the shortcut says nothing about the label.

    Epochs are compared under them. `strata` marks the rows to spread evenly over a split. For a
    rule that needs no groups, they stand in for any that are missing. `validation` is the same for
    the user's validation rows. An `offset` to the logits does what the factors do, for a rule that
    takes one.
    """

    factors: np.ndarray
    strata: np.ndarray
    validation: "Balance | None" = None
    offset: np.ndarray | None = None


@dataclass
class TrainingPlan:
    """How to train the main model, which by default is ERM. Users get its loss, as a `Plan`.

    `factors` multiply the rows' weights. `extras`, such as "offset" and "group", reach the
    objective with each batch. An exact linear model fits any `covariates` in place of the offset.
    `rule` ranks the epochs if it can, and otherwise the validation loss does, both under
    `validation_balance`. A plan with `sampling` says in `shuffled` how to minimise the same loss
    without it. `evens_classes` says that the plan counts the classes equally by itself, `is_slow`
    that few rows are left to learn from at each step, and `outcome` how the method came to it.

    Training changes the objective, so a plan serves for one network.
    """

    objective: Objective = field(default_factory=Objective)
    factors: np.ndarray | float = 1.0
    extras: dict[str, np.ndarray | Rows] = field(default_factory=dict)
    validation_balance: Balance | None = None
    rule: Rule | None = WORST_GROUP
    sampling: EvenSampling | None = None
    shuffled: "TrainingPlan | None" = None
    covariates: np.ndarray | None = None
    evens_classes: bool = False
    is_slow: bool = False
    outcome: Outcome = field(default_factory=Outcome)

    @property
    def is_weighted_cross_entropy(self) -> bool:
        """Whether nothing but fixed weights and offsets sets the loss apart from ERM's."""
        return type(self.objective) is Objective and self.sampling is None


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """A method's fields are its estimator's parameters of the same names."""

    # Whether `plan` reads `problem.data.environments`.
    needs_environments: ClassVar[bool] = False
    # The parameter's value that asks for plain ERM, for which class_weight="auto" is None.
    switched_off_by: ClassVar[dict[str, float]] = {}

    @property
    def is_switched_off(self) -> bool:
        return any(getattr(self, name) == value for name, value in self.switched_off_by.items())

    @abstractmethod
    def plan(self, problem: Problem) -> TrainingPlan:
        """Return how to train the main model. Any draws come from `problem.seed`'s children."""


def outcome_warnings(outcome: Outcome, data: Data, ignored: list[str]) -> Iterator[str]:
    """`ignored` are those of the outcome's unused parameters that the user has set."""
    yield from outcome.cautions
    if outcome.reason is Reason.NO_BIASED_MODEL:
        ignoring = f", ignoring {', '.join(ignored)}" if ignored else ""
        yield (
            f"has nothing to adjust for, and trains as ERM{ignoring}. Set biased_transform or "
            "biased_estimator, or pass nuisance to fit."
        )
    elif outcome.reason not in (None, Reason.SWITCHED_OFF):
        yield why_it_held_back(outcome)

    if has_too_few_contradicting(outcome, data):
        count, n_rows = outcome.n_contradicting, len(data.active)
        cause = (
            "Either the shortcut always holds in this data, or the model that should expose it can "
            "see the real signal too, which biased_transform should destroy."
            if data.nuisance is None
            else "The nuisance all but fixes the label. Collect rows in which the two disagree."
        )
        yield f"has next to no contradicting rows to learn from: {count} of {n_rows}. {cause}"


def has_too_few_contradicting(outcome: Outcome, data: Data) -> bool:
    enough = max(5 * data.n_classes, min(len(data.active) / 100, 100))
    return outcome.n_contradicting is not None and outcome.n_contradicting < enough


def why_it_held_back(outcome: Outcome) -> str:
    assert outcome.reason is not None
    did = f"{outcome.action.value}{and_for_worst_group(outcome)}"
    return "\n".join([f"{did}, because {outcome.reason.value}", *outcome.details, *outcome.advice])


def and_for_worst_group(outcome: Outcome) -> str:
    return ", and trains for the worst group" if outcome.attributes.get("group_names_") else ""
