"""What BLOOD found, or why it held back, in words. Each sentence continues the estimator's name."""

import numpy as np

from skood._estimators.diagnostics import and_for_worst_group, why_it_held_back
from skood._fitting.outcome import Outcome, Reason
from skood._inputs.data import Data

# A tiny environment's accuracy would often be the highest or lowest by chance.
_MIN_ROWS_TO_QUOTE = 30


def describe(outcome: Outcome, data: Data, algorithm: str) -> str:
    if algorithm == "published":
        return "ran the published algorithm, which tests for no shortcut."
    if outcome.reason is Reason.SWITCHED_OFF:
        return "trains as ERM, because max_shortcuts=0."
    if outcome.reason:
        return why_it_held_back(outcome)
    return _describe_shortcuts(outcome, data)


def _describe_shortcuts(outcome: Outcome, data: Data) -> str:
    accuracy, errors = (outcome.attributes[f"shortcut_{name}_"] for name in ("accuracy", "errors"))
    environments, sizes = data.environment_names, np.bincount(data.environments, data.weight > 0)
    is_telling = sizes >= min(_MIN_ROWS_TO_QUOTE, np.sort(sizes)[-2])
    count = "1 shortcut" if len(accuracy) == 1 else f"{len(accuracy)} shortcuts"
    lines = [f"found and cancelled {count}{and_for_worst_group(outcome)}."]
    for column, shares in enumerate(np.where(is_telling, accuracy, np.nan)):
        high, low = np.nanargmax(shares), np.nanargmin(shares)
        lines.append(
            f"Shortcut {column + 1} gives the right label for {shares[high]:.0%} of the rows in "
            f"environment {environments[high]!r}, and for {shares[low]:.0%} in environment "
            f"{environments[low]!r}. To see what it is, look at the {errors[:, column].sum()} rows "
            f"that contradict it, which shortcut_errors_[:, {column}] marks."
        )
    return "\n".join(lines)
