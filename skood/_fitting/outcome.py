"""What a method found and did, as data. `_estimators/diagnostics.py` puts it into words."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from skood._fitting.bias.missing_nuisance import Inference


class Action(Enum):
    """What the plan does about shortcuts."""

    ADJUSTS = auto()
    ONLY_EVENS_OUT_CLASSES = auto()
    TRAINS_AS_ERM = auto()


class Reason(Enum):
    """Why a method held back."""

    SWITCHED_OFF = auto()  # by one of its parameters
    NO_BIASED_MODEL = auto()
    BIASED_MODEL_AT_CHANCE = auto()
    NO_ERRORS = auto()
    NO_DIFFERENCE = auto()  # between the environments
    ROWS_DIFFER = auto()  # which explains the difference
    NOTHING_STABLE = auto()  # is left once the supposed shortcuts are cancelled
    NO_MINORITY = auto()  # that could be told from mislabelled rows


@dataclass(frozen=True)
class Outcome:
    """What a method did and, if it held back, why.

    `attributes` describe what it found, under the names of an estimator's fitted attributes.
    `n_contradicting` counts the rows that contradict the shortcut. `unused` names the parameters
    that came to have no effect, and each of `cautions` continues the estimator's name.
    `inferences` say how well missing nuisance values were inferred.
    """

    action: Action = Action.ADJUSTS
    reason: Reason | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    n_contradicting: int | None = None
    unused: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    inferences: Sequence[Inference] = ()
