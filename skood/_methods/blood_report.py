"""What BLOOD found, or why it held back, in words. Each sentence continues the estimator's name."""

import numpy as np

from skood._inputs.data import Data
from skood._training.peeling import Finding

# A tiny environment's accuracy would often be the highest or lowest by chance.
_MIN_ROWS_TO_QUOTE = 30

_REASONS = {
    Finding.NO_DIFFERENCE: "it found no shortcut that differs between environments.",
    Finding.ROWS_DIFFER: (
        "it found no shortcut. The easiest pattern predicts the label better in some environments "
        "than in others, but their rows differ, and on like rows there is no clear difference."
    ),
    Finding.NOTHING_STABLE: (
        "nothing predicts the label equally well in every environment, as far as these rows can "
        "show, so it cannot tell a shortcut from real signal. The environments may differ in "
        "difficulty or in label noise, or have more shortcuts than max_shortcuts."
    ),
}


def held_back(finding: Finding, evens_out: bool) -> str:
    """Say why no shortcut is cancelled, and what is done instead."""
    if not evens_out:
        return f"trains as ERM, because {_REASONS[finding]}"
    return (
        "only evens out the classes between the environments, and trains for the worst group, "
        f"because {_REASONS[finding]}"
    )


def found(accuracy: np.ndarray, errors: np.ndarray, data: Data) -> str:
    """Describe each shortcut by its `accuracy` in each environment, and its `errors`."""
    environments, sizes = data.group_labels or [], np.bincount(data.environments, data.weight > 0)
    is_telling = sizes >= min(_MIN_ROWS_TO_QUOTE, np.sort(sizes)[-2])
    count = "1 shortcut" if len(accuracy) == 1 else f"{len(accuracy)} shortcuts"
    lines = [f"found and cancelled {count}, and trains for the worst group."]
    for column, shares in enumerate(np.where(is_telling, accuracy, np.nan)):
        high, low = np.nanargmax(shares), np.nanargmin(shares)
        lines.append(
            f"Shortcut {column + 1} gives the right label for {shares[high]:.0%} of the rows in "
            f"environment {environments[high]!r}, and for {shares[low]:.0%} in environment "
            f"{environments[low]!r}. To see what it is, look at the {errors[:, column].sum()} rows "
            f"that contradict it, which shortcut_errors_[:, {column}] marks."
        )
    return "\n".join(lines)
