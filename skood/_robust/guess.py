"""Act on a guess only as far as costs one point of held-out balanced accuracy.

The easiest pattern may be a shortcut or the best real predictor, and the rows cannot tell which.
But near ERM, the rows that contradict it gain fast while the average barely moves. XRM at a lower
strength learns about the same as a blend of its logits and ERM's, so blends show how far to go.
"""

import numpy as np

from skood._evaluation.gains import Worst, gain
from skood._methods.xrm import CAUTIOUS_STRENGTH, weakened
from skood._robust.criteria import Criterion
from skood._robust.proposals import Proposal
from skood._robust.scoring import CLEAR, plainest_unbeaten
from skood._robust.trials import Candidate, Trials

_MAX_COST = 0.01
_STEP = 0.1
_MAX_TRIALS = 3


def choose_on_a_guess(guess: Proposal, trials: Trials, criteria: list[Criterion]) -> int:
    """Try the guess beside the `trials` of ERM, and return the best affordable candidate."""
    if guess.acts:
        _add_strongest_affordable(guess, trials)
    held_out = trials.held_out().for_choice()
    accuracy = held_out.accuracy(held_out.data.weight)
    return plainest_unbeaten(
        held_out.score(criteria), accuracy, trials.ranks, _affordable(accuracy)
    )


def note_on_the_guess(chosen: Candidate) -> str:
    if chosen.proposal is None:
        return (
            "Leaning less on the pattern would cost over a point of balanced accuracy, or gain "
            "nothing clear. If you know that it is a shortcut, pass it as nuisance=."
        )
    return (
        f"XRM goes {chosen.adjustment.params['strength']:.0%} of the way to cancelling the "
        "pattern, which costs at most one point of balanced accuracy. Nothing here shows that this "
        "helps, as the pattern may be real signal. To see what it is, look at the rows "
        "that best_estimator_.inferred_groups_ marks."
    )


def _add_strongest_affordable(guess: Proposal, trials: Trials) -> None:
    data, weight = trials.data, trials.data.weight
    accuracy = trials.held_out().for_choice().accuracy(weight)
    plain = plainest_unbeaten(accuracy, accuracy, trials.ranks, _affordable(accuracy))
    budget = _MAX_COST - (max(each.value for each in accuracy) - accuracy[plain].value)
    plainest = trials.done[plain]

    strength = CAUTIOUS_STRENGTH
    for number in range(_MAX_TRIALS):
        adjustment = guess.adjustments[0]._replace(
            params={"strength": strength}, plan=weakened(guess.plan, strength, data)
        )
        (trial,) = trials.run([Candidate(plainest.candidate.model, adjustment, guess)])
        shares = np.linspace(0, 1, round(strength / _STEP) + 1)
        blends = trials.held_out([(1 - s) * plainest.logits + s * trial.logits for s in shares])
        unblended, *blended = blends.for_choice().accuracy(weight)
        costs = [gain(unblended, each, CLEAR) for each in blended]
        # A strength that was chosen for a cost that is low by luck would cost more on new rows.
        is_safe = [cost.high <= budget for cost in costs]
        if is_safe[-1] or (number > 0 and costs[-1].value <= budget):
            trials.done.append(trial)
            return
        if not (n_steps := is_safe.index(False)):
            return
        strength = round(n_steps * _STEP, 1)


def _affordable(accuracy: list[Worst]) -> list[int]:
    """Return the candidates that are within the cost of the best balanced accuracy."""
    best = max(each.value for each in accuracy)
    return [k for k, each in enumerate(accuracy) if each.value >= best - _MAX_COST]
