"""Try the candidates, choose one, and gather the figures that the report gives."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from skood._fitting.problem import Problem
from skood._robust.criteria import Criterion, Group, by_class, distinct, first_few, scorable
from skood._robust.guess import affordable, try_guess
from skood._robust.main_models import main_models
from skood._robust.proposals import Proposal
from skood._robust.report import RobustReport
from skood._robust.scoring import (
    HeldOutScores,
    estimate,
    has_few_units,
    is_clearly_ahead,
    plainest_unbeaten,
)
from skood._robust.trials import Candidate, Trials, held_out_folds

# On fewer rows, no candidate could be shown to beat another.
_MIN_ROWS, _MIN_HELD_OUT_ROWS = 100, 20


class Selection(NamedTuple):
    """Each of `doubts` continues the estimator's name, as a warning."""

    chosen: Candidate
    report: RobustReport
    doubts: list[str]


def select(
    problem: Problem, proposals: list[Proposal], n_jobs: int | None, verbose: int | str
) -> Selection:
    data, models = problem.data, main_models(problem)
    guess = next((each for each in proposals if each.is_a_guess), None)
    methods = [None, *(each for each in proposals if each.acts)]
    candidates = [Candidate(model, each) for each in methods for model in models]
    criteria = [each.criterion for each in proposals if each.criterion] or [by_class(data)]
    groups = [group for each in criteria for group in each.groups]
    folds = held_out_folds(problem, groups, is_guessing=bool(guess and guess.acts))
    if len(data.active) < _MIN_ROWS or sum(map(len, folds)) < _MIN_HELD_OUT_ROWS:
        notes = ["Too few rows could be held out to compare any candidates."]
        doubt = (
            "trains as ERM, because it needs to hold out rows to compare the methods, and at "
            f"least {_MIN_ROWS} in all. To use one untested, fit its own estimator."
        )
        report = _report(candidates[0], proposals, notes=notes)
        return Selection(candidates[0], report, [doubt] if len(methods) > 1 else [])

    trials = Trials(problem, folds, n_jobs, verbose)
    known = [each for each in candidates if not (each.proposal and each.proposal.is_a_guess)]
    trials.add(known, trials.logits_of(known))
    if guess and guess.acts:
        try_guess(guess, trials)
    candidates, held_out = trials.candidates, trials.scores()

    scores = np.mean([held_out.score(each) for each in criteria], axis=0)
    accuracy = held_out.accuracy(data.weight)
    allowed = affordable(accuracy) if guess else None
    winner = plainest_unbeaten(scores, accuracy, trials.ranks, allowed)
    if guess:  # A gain on groups that the method drew for itself would prove nothing.
        figures = _figures(held_out, candidates, winner, [by_class(data)], accuracy)
        figures["worst_group_gain"] = None
        if guess.acts:
            figures["notes"].insert(0, _on_the_guess(candidates[winner]))
    else:
        figures = _figures(held_out, candidates, winner, criteria, scores)
    doubts = list(_doubts(held_out, candidates, winner, criteria))
    figures["notes"] += [f"It {doubt}" for doubt in doubts]
    return Selection(candidates[winner], _report(candidates[winner], proposals, **figures), doubts)


def _report(chosen: Candidate, proposals: list[Proposal], **figures: Any) -> RobustReport:
    # A nuisance comes first, and no other knowledge tells more.
    best_known = proposals[0]
    advice = best_known.advice
    if advice is None and best_known.criterion:
        rarest = min(best_known.criterion.groups, key=lambda group: len(group.positions))
        advice = f"More rows of the rarest group, which is {rarest.name}."
    return RobustReport(
        knowledge=[each.knowledge for each in proposals],
        findings=[finding for each in proposals for finding in each.findings],
        method=chosen.method_name,
        model=chosen.model.name,
        advice=advice or "More rows.",
        **figures,
    )


def _figures(
    held_out: HeldOutScores,
    candidates: list[Candidate],
    winner: int,
    criteria: list[Criterion],
    scores: np.ndarray,
) -> dict[str, Any]:
    chosen, data = candidates[winner], held_out.data
    baseline = _erm_beside(chosen, candidates)
    # Each corruption marks out other rows, so only one of them gives its groups.
    own = chosen.proposal.criterion if chosen.proposal else None
    shown = [each for each in criteria if each.is_worst_group or each is own] or criteria[:1]
    divided = [scorable(each.groups, held_out.held, data) for each in shown]
    groups = distinct([group for kept, _ in divided for group in kept])

    worst = held_out.worst(groups)
    accuracy = held_out.accuracy(data.without_class_weights().weight)
    before, after = (map(estimate, held_out.by_group(groups, k)) for k in (baseline, winner))
    rows: list[dict[str, Any]] = [
        {"name": group.name, "rows": held_out.n_rows(group), "baseline": old, "chosen": new}
        for group, old, new in zip(groups, before, after, strict=True)
    ]
    names = " and ".join(dict.fromkeys(each.name for each in criteria))
    figures: dict[str, Any] = {
        "candidates": [
            {"method": each.method_name, "model": each.model.name}
            | {"score": float(scores[k, 0]), "worst_group": float(worst[k, 0])}
            | {"accuracy": float(accuracy[k, 0])}
            for k, each in enumerate(candidates)
        ],
        "criterion": names + ", averaged over the pieces of knowledge" * (len(criteria) > 1),
        "groups": sorted(rows, key=lambda row: row["baseline"][0]),
        "notes": list(_notes(held_out, shown, [g for _, left_out in divided for g in left_out])),
    }
    if chosen.proposal:
        figures["worst_group_gain"] = estimate(worst[winner] - worst[baseline])
        figures["accuracy_change"] = estimate(accuracy[winner] - accuracy[baseline])
    elif not shown[0].is_worst_group and is_clearly_ahead(
        worst[worst[:, 0].argmax()], worst[winner]
    ):
        figures["notes"].append(
            f"{candidates[worst[:, 0].argmax()].method_name} does better on the worst group, as it "
            "also would if the corruption kept real signal. If you are sure that it keeps only the "
            "shortcut, pass it to NURDClassifier yourself."
        )
    return figures


def _on_the_guess(chosen: Candidate) -> str:
    if chosen.proposal is None:
        return (
            "Leaning less on the pattern would cost over a point of balanced accuracy, or gain "
            "nothing clear. If you know that it is a shortcut, pass it as nuisance=."
        )
    return (
        f"XRM goes {chosen.proposal.params['strength']:.0%} of the way to cancelling the pattern, "
        "which costs at most one point of balanced accuracy. Nothing here shows that this helps, "
        "as the pattern may be real signal. To see what it is, look at the rows that "
        "best_estimator_.inferred_groups_ marks."
    )


def _erm_beside(candidate: Candidate, candidates: list[Candidate]) -> int:
    return next(k for k, each in enumerate(candidates) if each.model is candidate.model)


def _notes(held_out: HeldOutScores, shown: list[Criterion], left_out: list[Group]) -> Iterator[str]:
    yield (
        f"These figures are from {len(held_out.held):,} held-out rows. The same rows helped to "
        "find the shortcut and made the choice, so they flatter it a little. The chosen candidate "
        "was then trained again, on them too."
    )
    if any(each.are_inferred for each in shown):
        yield "The groups are inferred, so the gain on the true groups may be smaller."
    if left_out:
        names = first_few([group.name for group in left_out])
        yield f"These groups have too few held-out rows to be scored: {names}."


def _doubts(
    held_out: HeldOutScores,
    candidates: list[Candidate],
    winner: int,
    criteria: list[Criterion],
) -> Iterator[str]:
    if has_few_units(held_out.data):
        yield (
            "has too few distinct split_groups to resample, so its intervals treat the rows as "
            "independent, and may be too narrow. split_groups is for small units, such as "
            "patients. Sites belong in groups alone, or a shortcut between them can be missed."
        )
    held_back = candidates[winner].proposal is None and len(criteria) > 1
    if held_back and (name := _best_by_own_criterion(held_out, candidates)):
        yield (
            f"trains as ERM, because the pieces of knowledge disagree: {name} beats ERM by its own "
            "score, but not on average over them all. A corruption may keep the real signal. Pass "
            "only what you trust."
        )


def _best_by_own_criterion(held_out: HeldOutScores, candidates: list[Candidate]) -> str | None:
    """Name a method that clearly beats ERM on the criterion that its own knowledge gives."""
    for k, each in enumerate(candidates):
        if each.proposal and each.proposal.criterion:
            scores = held_out.score(each.proposal.criterion)
            if is_clearly_ahead(scores[k], scores[_erm_beside(each, candidates)]):
                return each.method_name
    return None
