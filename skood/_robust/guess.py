"""Act on a guess only as far as costs one point of held-out balanced accuracy.

The easiest pattern may be a shortcut or the best real predictor, and the rows cannot tell which.
But near ERM, the rows that contradict it gain fast while the average barely moves. XRM at a lower
strength learns about the same as a blend of its logits and ERM's, so blends show how far to go.
"""

from dataclasses import replace

import numpy as np

from skood._methods.xrm.method import CAUTIOUS_STRENGTH
from skood._robust.proposals import Proposal
from skood._robust.scoring import CLEAR, plainest_unbeaten
from skood._robust.trials import Candidate, Trials

MAX_COST = 0.01
_STEP = 0.1
_MAX_TRIALS = 3


def try_guess(guess: Proposal, trials: Trials) -> None:
    """Add the strongest candidate that is affordable to the `trials` of ERM, if there is one."""
    weight = trials.problem.data.weight
    accuracy = trials.scores().accuracy(weight)
    plain = plainest_unbeaten(accuracy, accuracy, trials.ranks, affordable(accuracy))
    budget = MAX_COST - (accuracy[:, 0].max() - accuracy[plain, 0])
    model, plain_logits = trials.candidates[plain].model, trials.logits[plain]

    strength = CAUTIOUS_STRENGTH
    for number in range(_MAX_TRIALS):
        candidate = Candidate(model, replace(guess, params={"strength": strength}))
        (logits,) = trials.logits_of([candidate])
        shares = np.linspace(0, 1, round(strength / _STEP) + 1)
        blends = trials.scores([(1 - s) * plain_logits + s * logits for s in shares])
        accuracy = blends.accuracy(weight)
        costs = accuracy[0] - accuracy
        # A strength that was chosen for a cost that is low by luck would cost more on new rows.
        is_safe = np.maximum(costs[:, 0], np.quantile(costs, CLEAR, axis=1)) <= budget
        if is_safe[-1] or (number > 0 and costs[-1, 0] <= budget):
            trials.add([candidate], [logits])
            return
        n_steps = int(np.logical_and.accumulate(is_safe[1:]).sum())
        if not n_steps:
            return
        strength = round(n_steps * _STEP, 1)


def affordable(accuracy: np.ndarray) -> np.ndarray:
    """Tell which candidates are within the cost of the best balanced accuracy."""
    return accuracy[:, 0] >= accuracy[:, 0].max() - MAX_COST
