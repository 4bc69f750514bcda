"""Try the candidates on held-out rows, and choose one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skood._fitting.prevalence import Scored
from skood._fitting.problem import Problem
from skood._methods.erm import ERM, ERMClassifier
from skood._robust.criteria import Criterion, by_class
from skood._robust.figures import figures_of, report_of
from skood._robust.guess import choose_on_a_guess, note_on_the_guess
from skood._robust.main_models import ModelChoice
from skood._robust.proposals import Adjustment, Proposal
from skood._robust.report import RobustReport
from skood._robust.scoring import Scorer, is_clearly_ahead
from skood._robust.trials import Candidate, Trial, Trials, held_out_folds

# On fewer rows, no candidate could be shown to beat another.
_MIN_ROWS, _MIN_HELD_OUT_ROWS = 100, 20
# What a candidate's score must gain for each step away from the plainest.
_PRICE_OF_STEP = 0.005
# A slow model goes on if its loss on the first fold is under this share of the linear model's.
_PROMISING = 0.98
# As a share of the way from chance to 1.
_MIN_SKILL = 0.1


class Selection(NamedTuple):
    """With too few rows there are no `trials`. Each of `doubts` continues the estimator's name."""

    chosen: Trial
    trials: Trials | None
    report: RobustReport
    doubts: list[str]


def select(
    problem: Problem,
    models: list[ModelChoice],
    proposals: list[Proposal],
    n_jobs: int | None,
    verbose: int | str,
) -> Selection:
    data, erm = problem.data, Adjustment("ERM", ERMClassifier, {}, ERM().plan(problem))
    acting = [each for each in proposals if each.acts]
    criteria = [each.criterion for each in proposals if each.criterion] or [by_class(data)]
    groups = [group for each in criteria for group in each.groups]
    is_guessing = any(each.is_a_guess for each in acting)
    folds = held_out_folds(problem, groups, is_guessing, models[0].is_linear)
    if len(data.active) < _MIN_ROWS or sum(len(held) for _, held in folds) < _MIN_HELD_OUT_ROWS:
        doubt = (
            "trains as ERM, because it needs to hold out rows to compare the methods, and at "
            f"least {_MIN_ROWS} in all. To use one untested, fit its own estimator."
        )
        untried = Trial(Candidate(models[0], erm), np.empty(0), None)
        notes = ["Too few rows could be held out to compare any candidates."]
        report = report_of(untried.candidate, proposals, notes=notes)
        return Selection(untried, None, report, [doubt] if acting else [])

    held = np.concatenate([each for _, each in folds])
    scorer = Scorer(criteria, held, data, places_threshold=not proposals[0].is_a_guess)
    trials = Trials(data, problem.seed, folds, scorer, n_jobs, verbose)
    notes = _try_all(trials, [_candidates(model, erm, proposals) for model in models])
    if (guess := proposals[0]).is_a_guess:
        chosen = trials.done[choose_on_a_guess(guess, trials, criteria)]
        # A gain on groups that the method drew for itself would prove nothing.
        shown = Scorer([by_class(data)], held, data)
        figures = figures_of(trials, chosen, [by_class(data)], shown)
        figures["worst_group_gain"] = None
        notes[:0] = [note_on_the_guess(chosen.candidate)] * guess.acts
    else:
        chosen = _best(trials, criteria)
        figures = figures_of(trials, chosen, criteria, scorer)
    doubts = list(_doubts(trials, chosen, criteria))
    figures["notes"] = [*notes, *figures["notes"], *(f"It {doubt}" for doubt in doubts)]
    return Selection(chosen, trials, report_of(chosen.candidate, proposals, **figures), doubts)


def _candidates(model: ModelChoice, erm: Adjustment, proposals: list[Proposal]) -> list[Candidate]:
    found = [Candidate(model, erm)]
    for proposal in (each for each in proposals if not each.is_a_guess):
        adjustments = proposal.adjustments if proposal.acts else []
        if model.is_linear:
            adjustments = [*adjustments, *proposal.for_exact_models]
        else:
            is_network = model.problem.estimator is None
            adjustments = adjustments[: proposal.n_for_networks if is_network else 1]
        found += [Candidate(model, each, proposal) for each in adjustments]
    return found


def _try_all(trials: Trials, by_model: list[list[Candidate]]) -> list[str]:
    """Try the linear models, and the others unless they do no better on one fold. Return notes."""
    linear = [each for own in by_model for each in own if each.model.is_linear]
    others = [own for own in by_model if not own[0].model.is_linear]
    trials.done += trials.run(linear)
    dropped = []
    if linear and others:
        leaders, first = [own[min(1, len(own) - 1)] for own in others], trials.folds[0][1]
        balance, data = leaders[0].adjustment.plan.validation_balance, trials.data
        weight = data.weight * balance.factors if balance else data.weight

        def loss(logits: np.ndarray) -> float:
            scored = Scored(logits[: len(first)], data.y[first], weight[first])
            return scored._replace(logits=scored.best_scale() * scored.logits).loss()

        bar = _PROMISING * min(loss(each.logits) for each in trials.done)
        losses = map(loss, trials.logits_of(leaders, trials.folds[:1]))
        dropped = [own[0].model for own, each in zip(others, losses, strict=True) if each >= bar]
    trials.done += trials.run([c for own in others for c in own if c.model not in dropped])
    names = " and the ".join(each.name for each in dropped)
    return [f"The {names} did no better than the linear model on one fold."] if dropped else []


def _best(trials: Trials, criteria: list[Criterion]) -> Trial:
    scorer = trials.scorer
    scores = [
        scorer(each.decisive_logits)
        - _PRICE_OF_STEP * sum(rank)
        - _n_errors_to_win(each) * scorer.standard_error
        for each, rank in zip(trials.done, trials.ranks, strict=True)
    ]
    best = trials.done[int(np.argmax(scores))]
    if best.candidate.proposal and not all(each.is_worst_group for each in criteria):
        best = best if _shows_that_it_helps(best, trials, criteria) else trials.erm_beside(best)
    is_lucky = scorer(best.decisive_logits) - scorer(best.logits) < scorer.standard_error
    return best._replace(threshold=None) if is_lucky and not best.candidate.proposal else best


def _shows_that_it_helps(trial: Trial, trials: Trials, criteria: list[Criterion]) -> bool:
    """If a corruption keeps the real signal, every candidate is at chance, and one wins by luck."""
    pair = trials.held_out([trial.decisive_logits, trials.erm_beside(trial).decisive_logits])
    ours, plain = pair.for_choice().score(criteria)
    chance = trials.data.prior.max()
    has_skill = trials.scorer(trial.decisive_logits) > chance + _MIN_SKILL * (1 - chance)
    return has_skill and is_clearly_ahead(ours, plain)


def _n_errors_to_win(trial: Trial) -> float:
    """Return by how many standard errors a candidate must be ahead.

    Weights and covariates lean on the smallest cell's rows, so they often beat offsets by luck. A
    user who names groups has not said that they are a shortcut, so that needs evidence too.
    """
    candidate = trial.candidate
    if candidate.proposal is None:
        return 0
    is_shaky = candidate.is_exact and candidate.adjustment.params.get("adjustment") != "offsets"
    return 0.5 * is_shaky + (not candidate.proposal.names_a_shortcut)


def _doubts(trials: Trials, chosen: Trial, criteria: list[Criterion]) -> Iterator[str]:
    if trials.held_out().has_few_clusters and trials.data.given_split_groups is not None:
        yield (
            "has too few distinct split_groups to choose by, so its choice treats the rows as "
            "independent. Its report does not, and may show no clear gain. split_groups is for "
            "small units, such as patients. Sites belong in groups alone, or a shortcut between "
            "them can be missed."
        )
    held_back = chosen.candidate.proposal is None and len(criteria) > 1
    if held_back and (name := _best_by_own_criterion(trials)):
        yield (
            f"trains as ERM, because the pieces of knowledge disagree: {name} beats ERM by its own "
            "score, but not on average over them all. A corruption may keep the real signal. Pass "
            "only what you trust."
        )


def _best_by_own_criterion(trials: Trials) -> str | None:
    """Name a method that clearly beats ERM on the criterion that its own knowledge gives."""
    for each in trials.done:
        if (proposal := each.candidate.proposal) and proposal.criterion:
            pair = trials.held_out([each.logits, trials.erm_beside(each).logits])
            if is_clearly_ahead(*pair.for_choice().score([proposal.criterion])):
                return each.candidate.adjustment.name
    return None
