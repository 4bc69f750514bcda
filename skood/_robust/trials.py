"""Candidates, and their predictions for rows that they did not train on."""

import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skood._estimators.base import BaseClassifier
from skood._evaluation.folds import Fold, on_each_fold
from skood._fitting.backbone import FeatureRows
from skood._fitting.learners import exact
from skood._fitting.learners.classifier import ClassifierLearner, FittedClassifier
from skood._fitting.learners.network import NetworkLearner
from skood._fitting.linear_model import LinearModel
from skood._fitting.method import TrainingPlan
from skood._fitting.problem import Problem
from skood._fitting.splits import make_folds
from skood._inputs.data import Data
from skood._methods.blood.method import BLOODClassifier
from skood._methods.regrouping import by_weights_alone
from skood._robust.criteria import Group
from skood._robust.main_models import ModelChoice
from skood._robust.proposals import Adjustment, Proposal, without_groups
from skood._robust.scoring import HeldOut, Scorer
from skood._utils.messages import progress_bar
from skood._utils.seeding import Seed

_N_SLOW_FOLDS = 3
# Folds are used until this many rows have been held out, in all and of each essential group.
# To price a guess to within a point, each class needs as many as all of them otherwise do.
_ENOUGH_ROWS, _ENOUGH_ROWS_OF_GROUP = 4000, 100
_MAX_ROWS_OF_FOLD = 20_000
# A forest's probability of 0 would be an infinite margin.
_LOG_OF_NEVER = np.log(1e-3)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A main model and a way to train it, which unless it is ERM comes from a `proposal`."""

    model: ModelChoice
    adjustment: Adjustment
    proposal: Proposal | None = None

    @property
    def is_exact(self) -> bool:
        return exact.is_solvable(self.model.problem, self.adjustment.plan)

    def task(self) -> tuple[Problem, TrainingPlan]:
        """Return what the learner gets. Only the final fit may train by the plan itself."""
        problem, plan = self.model.problem, self.adjustment.plan
        if self.adjustment.estimator is not BLOODClassifier:
            problem = without_groups(problem)
        if self.proposal and problem.estimator is not None:
            plan = by_weights_alone(plan)
        return problem, plan

    def unfitted(self, **params: Any) -> BaseClassifier:
        """Return the estimator that would train in the same way from the user's rows."""
        own = self.model.params | self.adjustment.params
        return self.adjustment.estimator(**own, **params, class_weight="auto")


class Trial(NamedTuple):
    """Held-out `logits`, the `threshold` to add to them, and an exact candidate's `choice`."""

    candidate: Candidate
    logits: np.ndarray
    threshold: np.ndarray | None
    choice: exact.Choice | None = None

    @property
    def decisive_logits(self) -> np.ndarray:
        return self.logits if self.threshold is None else self.logits + self.threshold


def held_out_folds(
    problem: Problem, groups: list[Group], is_guessing: bool, is_exact: bool
) -> list[Fold]:
    """Return as few folds as can tell the candidates apart. Exact models can afford all."""
    data, most = problem.data, exact.N_FOLDS if is_exact else _N_SLOW_FOLDS
    n_folds = max(most, len(data.active) // _MAX_ROWS_OF_FOLD)
    essential = [group for group in groups if group.is_essential]
    rarest_last = sorted(essential, key=lambda group: -len(group.positions))
    strata = np.zeros(len(data), dtype=np.int64)
    for number, group in enumerate(rarest_last):
        strata[group.positions] = number
    smallest = min((len(group.positions) for group in essential), default=len(data))
    share = max(_ENOUGH_ROWS / len(data.active), _ENOUGH_ROWS_OF_GROUP / smallest, is_exact)
    if is_guessing:
        share = max(
            share, _ENOUGH_ROWS / np.bincount(data.y[data.active])[data.y[data.active]].min()
        )
    folds = make_folds(data, n_folds, problem.seed.child("trials").numpy(), strata)
    usable = [(rest, held) for rest, held in folds if len(np.unique(data.y[rest])) > 1]
    return usable[: min(int(np.ceil(share * n_folds)), most)]


@dataclass
class Trials:
    """Tries candidates on the `folds` of `data`. Those that are `done` take part in the choice."""

    data: Data
    seed: Seed
    folds: list[Fold]
    scorer: Scorer
    n_jobs: int | None
    verbose: int | str

    def __post_init__(self) -> None:
        self.held = np.concatenate([held for _, held in self.folds])
        self.done: list[Trial] = []
        self._linear_models: dict[ModelChoice, LinearModel] = {}

    @property
    def ranks(self) -> list[tuple[bool, int]]:
        """Lower is plainer: ERM before any method, and the models in the order of their trials."""
        candidates = [each.candidate for each in self.done]
        models = list(dict.fromkeys(each.model for each in candidates))
        return [(each.proposal is not None, models.index(each.model)) for each in candidates]

    def run(self, candidates: list[Candidate]) -> list[Trial]:
        """Fit each candidate without each fold. No network is kept."""
        slow = [each for each in candidates if not each.is_exact]
        done = map(self._slow_trial, slow, self.logits_of(slow, self.folds))
        found = {each.candidate: each for each in done}
        models = list(dict.fromkeys(each.model for each in candidates if each.is_exact))
        verbose = self.verbose if models else 0
        for model in progress_bar("Trying candidates", len(models), "model", verbose, models):
            own = [each for each in candidates if each.is_exact and each.model is model]
            for candidate, choice in zip(own, self._tune(own), strict=True):
                logits = choice.tuned.logits
                found[candidate] = Trial(candidate, logits, self.scorer.threshold(logits), choice)
        return [found[each] for each in candidates]

    def logits_of(self, candidates: list[Candidate], folds: list[Fold]) -> list[np.ndarray]:
        """Return the held-out logits of candidates that are not exact."""
        tasks, title = list(map(_task_for_worker, candidates)), "Trying candidates"
        verbose = self.verbose if tasks else 0
        done = on_each_fold(_held_out_logits, tasks, folds, title, self.n_jobs, verbose)
        return list(map(np.concatenate, done))

    def linear_model(self, model: ModelChoice) -> LinearModel:
        if model not in self._linear_models:
            problem, seed = model.problem, self.seed.child("main")
            self._linear_models[model] = LinearModel(problem.trainer, problem.data, None, seed)
        return self._linear_models[model]

    def held_out(self, logits: list[np.ndarray] | None = None) -> HeldOut:
        """Return the candidates' predictions, or those of other `logits` for the same rows."""
        logits = logits or [each.decisive_logits for each in self.done]
        predictions = [each.argmax(axis=1) for each in logits]
        return HeldOut(predictions, self.held, self.data, self.seed.child("bootstrap").value)

    def erm_beside(self, trial: Trial) -> Trial:
        """Return the trial by ERM of the same model, or of the one that it hides words from."""
        model = trial.candidate.model.seeing_all or trial.candidate.model
        return next(each for each in self.done if each.candidate.model is model)

    def _slow_trial(self, candidate: Candidate, logits: np.ndarray) -> Trial:
        fold = np.repeat(np.arange(len(self.folds)), [len(held) for _, held in self.folds])
        threshold = self.scorer.threshold(logits)
        is_kept = threshold is not None and self.scorer.threshold_carries_over(logits, fold)
        return Trial(candidate, logits, threshold if is_kept else None)

    def _tune(self, candidates: list[Candidate]) -> list[exact.Choice]:
        """The criteria choose the penalty of a method. The loss chooses ERM's, and a guess's."""
        plans = [each.adjustment.plan for each in candidates]
        rows = [exact.HeldRows(self.data, self.held, each.validation_balance) for each in plans]
        is_worst = bool(self.scorer.of_worst)
        # Groups that are drawn from noisy values look even before the shortcut is cancelled.
        is_noisy = self.data.nuisance is not None and self.data.nuisance.reliability < 1
        rules = [
            exact.BY_LOSS
            if each.proposal is None or each.proposal.is_a_guess or is_noisy
            else (exact.BY_WORST_GROUP if is_worst else exact.BY_ACCURACY)
            for each in candidates
        ]
        judges = [
            held.judge(None if rule == exact.BY_LOSS else self.scorer.at_its_threshold)
            for held, rule in zip(rows, rules, strict=True)
        ]
        losses = [exact.loss_of(each, self.data) for each in plans]
        tuned = self.linear_model(candidates[0].model).regressions.tune(losses, judges, self.folds)
        return list(map(exact.Choice, tuned, rows, rules))


def _task_for_worker(candidate: Candidate) -> tuple[Problem, TrainingPlan]:
    """A worker needs neither a backbone nor the rows that it reads."""
    problem, plan = candidate.task()
    if isinstance(rows := problem.data.rows, FeatureRows):
        problem = replace(problem, data=replace(problem.data, rows=rows.table))
    return problem, plan


def _held_out_logits(task: tuple[Problem, TrainingPlan], fold: Fold) -> np.ndarray:
    (problem, plan), (rest, held) = task, fold
    # Rows of weight 0 count as absent, so the plan keeps its positions and no row is copied.
    data, weight = problem.data, np.zeros(len(problem.data))
    weight[rest] = data.weight[rest]
    # The classes are weighted already, and the probabilities need not keep their shares.
    problem = replace(problem, data=replace(data, weight=weight), class_weight="balanced")
    kind = NetworkLearner if problem.estimator is None else ClassifierLearner
    plan = replace(plan, objective=copy.deepcopy(plan.objective))
    model = kind(warn=lambda message: None).fit(problem, plan).model
    if not isinstance(model, FittedClassifier):
        return model.predict_log_proba(data.rows.subset(held)).astype(np.float64)
    try:
        logits = model.logits(data.rows, held)
    except ValueError as error:
        error.add_note(
            "estimator raised this on rows that RobustClassifier held out from its training. They "
            "may hold a rare category: give an encoder handle_unknown='ignore'."
        )
        raise
    return np.where(np.isinf(logits), _LOG_OF_NEVER, logits)
