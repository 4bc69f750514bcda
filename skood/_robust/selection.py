"""Try the candidates, choose one, and gather the figures that the report gives."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from skood._evaluation.copies import NOTE_ON_COPIES
from skood._evaluation.gains import gain
from skood._evaluation.intervals import estimate
from skood._fitting.problem import Problem
from skood._robust.criteria import Criterion, Group, by_class, distinct, first_few, scorable
from skood._robust.guess import choose_on_a_guess, note_on_the_guess
from skood._robust.main_models import main_models
from skood._robust.proposals import Proposal
from skood._robust.report import RobustReport
from skood._robust.scoring import HeldOut, is_clearly_ahead, plainest_unbeaten, worst_of
from skood._robust.trials import Candidate, Trials, held_out_folds

_LEVEL = 0.95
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
    acting = [each for each in proposals if each.acts]
    known = [each for each in acting if not each.is_a_guess]
    candidates = [Candidate(model, each) for each in [None, *known] for model in models]
    criteria = [each.criterion for each in proposals if each.criterion] or [by_class(data)]
    groups = [group for each in criteria for group in each.groups]
    folds = held_out_folds(problem, groups, is_guessing=len(known) < len(acting))
    if len(data.active) < _MIN_ROWS or sum(map(len, folds)) < _MIN_HELD_OUT_ROWS:
        notes = ["Too few rows could be held out to compare any candidates."]
        doubt = (
            "trains as ERM, because it needs to hold out rows to compare the methods, and at "
            f"least {_MIN_ROWS} in all. To use one untested, fit its own estimator."
        )
        report = _report(candidates[0], proposals, notes=notes)
        return Selection(candidates[0], report, [doubt] if acting else [])

    trials = Trials(problem, folds, n_jobs, verbose)
    trials.add(candidates, trials.logits_of(candidates))
    if (guess := proposals[0]).is_a_guess:
        winner = choose_on_a_guess(guess, trials, criteria)
        # A gain on groups that the method drew for itself would prove nothing.
        figures = _figures(trials, winner, [by_class(data)])
        figures["worst_group_gain"] = None
        figures["notes"][:0] = [note_on_the_guess(trials.candidates[winner])] * guess.acts
    else:
        held_out = trials.held_out().for_choice()
        scores, accuracy = held_out.score(criteria), held_out.accuracy(data.weight)
        winner = plainest_unbeaten(scores, accuracy, trials.ranks)
        figures = _figures(trials, winner, criteria)
    chosen, doubts = trials.candidates[winner], list(_doubts(trials, winner, criteria))
    figures["notes"] += [f"It {doubt}" for doubt in doubts]
    return Selection(chosen, _report(chosen, proposals, **figures), doubts)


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


def _figures(trials: Trials, winner: int, criteria: list[Criterion]) -> dict[str, Any]:
    candidates, held_out, baseline = trials.candidates, trials.held_out(), trials.erm_beside(winner)
    chosen, data = candidates[winner], held_out.data
    # Each corruption marks out other rows, so only one of them gives its groups.
    own = chosen.proposal.criterion if chosen.proposal else None
    shown = [each for each in criteria if each.is_worst_group or each is own] or criteria[:1]
    divided = [scorable(each.groups, held_out.held, data) for each in shown]
    groups = distinct([group for kept, _ in divided for group in kept])

    by_group = held_out.by_group(groups)
    scores, worst, accuracy = held_out.score(criteria), worst_of(by_group), held_out.accuracy()
    rows: list[dict[str, Any]] = [
        {"name": group.name, "rows": len(old.data)}
        | {"baseline": tuple(estimate([old], _LEVEL)), "chosen": tuple(estimate([new], _LEVEL))}
        for group, old, new in zip(groups, by_group[baseline], by_group[winner], strict=True)
    ]
    names = " and ".join(dict.fromkeys(each.name for each in criteria))
    figures: dict[str, Any] = {
        "candidates": [
            {"method": each.method_name, "model": each.model.name}
            | {"score": scores[k].value, "worst_group": worst[k].value}
            | {"accuracy": accuracy[k].value}
            for k, each in enumerate(candidates)
        ],
        "criterion": names + ", averaged over the pieces of knowledge" * (len(criteria) > 1),
        "groups": sorted(rows, key=lambda row: row["baseline"][0]),
        "notes": list(_notes(held_out, shown, [g for _, left_out in divided for g in left_out])),
    }
    best = max(range(len(worst)), key=lambda k: worst[k].value)
    if chosen.proposal:
        figures["worst_group_gain"] = tuple(gain(worst[winner], worst[baseline], _LEVEL))
        figures["accuracy_change"] = tuple(gain(accuracy[winner], accuracy[baseline], _LEVEL))
    elif not shown[0].is_worst_group and is_clearly_ahead(worst[best], worst[winner]):
        figures["notes"].append(
            f"{candidates[best].method_name} does better on the worst group, as it "
            "also would if the corruption kept real signal. If you are sure that it keeps only the "
            "shortcut, pass it to NURDClassifier yourself."
        )
    return figures


def _notes(held_out: HeldOut, shown: list[Criterion], left_out: list[Group]) -> Iterator[str]:
    yield (
        f"These figures are from {len(held_out.held):,} held-out rows. The same rows helped to "
        "find the shortcut and made the choice, so they flatter it a little. The chosen candidate "
        "was then trained again, on them too."
    )
    if held_out.data.has_copies:
        yield NOTE_ON_COPIES
    if any(each.are_inferred for each in shown):
        yield "The groups are inferred, so the gain on the true groups may be smaller."
    if left_out:
        names = first_few([group.name for group in left_out])
        yield f"These groups have too few held-out rows to be scored: {names}."


def _doubts(trials: Trials, winner: int, criteria: list[Criterion]) -> Iterator[str]:
    if trials.held_out().has_few_clusters:
        yield (
            "has too few distinct split_groups to choose by, so its choice treats the rows as "
            "independent. Its report does not, and may show no clear gain. split_groups is for "
            "small units, such as patients. Sites belong in groups alone, or a shortcut between "
            "them can be missed."
        )
    held_back = trials.candidates[winner].proposal is None and len(criteria) > 1
    if held_back and (name := _best_by_own_criterion(trials)):
        yield (
            f"trains as ERM, because the pieces of knowledge disagree: {name} beats ERM by its own "
            "score, but not on average over them all. A corruption may keep the real signal. Pass "
            "only what you trust."
        )


def _best_by_own_criterion(trials: Trials) -> str | None:
    """Name a method that clearly beats ERM on the criterion that its own knowledge gives."""
    for k, each in enumerate(trials.candidates):
        if each.proposal and each.proposal.criterion:
            pair = trials.held_out([trials.logits[k], trials.logits[trials.erm_beside(k)]])
            if is_clearly_ahead(*pair.for_choice().score([each.proposal.criterion])):
                return each.method_name
    return None
