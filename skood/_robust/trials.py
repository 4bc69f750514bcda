"""Candidates, and their predictions for rows that they did not train on."""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from skood._estimators.base import BaseClassifier
from skood._evaluation.folds import on_each_fold
from skood._fitting.backbone import FeatureRows
from skood._fitting.learners.classifier import ClassifierLearner
from skood._fitting.learners.network import NetworkLearner
from skood._fitting.method import TrainingPlan
from skood._fitting.problem import Problem
from skood._fitting.splits import make_folds
from skood._methods.erm import ERM, ERMClassifier
from skood._methods.regrouping import by_weights_alone
from skood._methods.xrm import weakened
from skood._robust.criteria import Group
from skood._robust.main_models import ModelChoice
from skood._robust.proposals import Proposal, without_groups
from skood._robust.scoring import HeldOut

_N_FOLDS = 3
# Folds are used until this many rows have been held out, in all and of each essential group.
# To price a guess to within a point, each class needs as many as all of them otherwise do.
_ENOUGH_ROWS, _ENOUGH_ROWS_OF_GROUP = 4000, 100
_MAX_ROWS_OF_FOLD = 20_000


@dataclass(frozen=True)
class Candidate:
    """A main model, trained by the method of `proposal`, or else by ERM with balanced classes."""

    model: ModelChoice
    proposal: Proposal | None = None

    @property
    def method_name(self) -> str:
        return self.proposal.name if self.proposal else "ERM"

    def task(self, problem: Problem) -> tuple[Problem, TrainingPlan]:
        """Return what the learner gets. Each call gives a plan that no network has trained by."""
        if not (self.proposal and self.proposal.estimator._method.needs_environments):
            problem = without_groups(problem)
        plan = self.proposal.plan if self.proposal else ERM().plan(problem)
        if self.proposal and self.proposal.is_a_guess:
            plan = weakened(plan, self.proposal.params["strength"], problem.data)
        if self.proposal and self.model.estimator is not None:
            plan = by_weights_alone(plan)
        return self.model.applied_to(problem), replace(
            plan, objective=copy.deepcopy(plan.objective)
        )

    def unfitted(self, of_network: dict[str, Any], **params: Any) -> BaseClassifier:
        """Return the estimator that would do the same from the user's rows."""
        kind = self.proposal.estimator if self.proposal else ERMClassifier
        own = self.proposal.params if self.proposal else {}
        return kind(**self.model.params(of_network), **own, **params, class_weight="auto")


def held_out_folds(problem: Problem, groups: list[Group], is_guessing: bool) -> list[np.ndarray]:
    """Return as few folds as can tell the candidates apart."""
    data = problem.data
    n_folds = max(_N_FOLDS, len(data.active) // _MAX_ROWS_OF_FOLD)
    essential = [group for group in groups if group.is_essential]
    rarest_last = sorted(essential, key=lambda group: -len(group.positions))
    strata = np.zeros(len(data), dtype=np.int64)
    for number, group in enumerate(rarest_last):
        strata[group.positions] = number
    smallest = min((len(group.positions) for group in essential), default=len(data))
    share = max(_ENOUGH_ROWS / len(data.active), _ENOUGH_ROWS_OF_GROUP / smallest)
    if is_guessing:
        share = max(
            share, _ENOUGH_ROWS / np.bincount(data.y[data.active])[data.y[data.active]].min()
        )
    folds = make_folds(data, n_folds, problem.seed.child("trials").numpy(), strata)
    usable = [held for rest, held in folds if len(np.unique(data.y[rest])) > 1]
    return usable[: min(int(np.ceil(share * n_folds)), _N_FOLDS)]


class Trials:
    """The `candidates` that have been tried, and their `logits` for the rows of the `folds`."""

    def __init__(
        self, problem: Problem, folds: list[np.ndarray], n_jobs: int | None, verbose: int | str
    ) -> None:
        if isinstance(rows := problem.data.rows, FeatureRows):
            # A worker then needs neither the backbone nor the rows that it reads.
            problem = replace(problem, data=replace(problem.data, rows=rows.table))
        self.problem, self.folds, self.n_jobs, self.verbose = problem, folds, n_jobs, verbose
        self.candidates: list[Candidate] = []
        self.logits: list[np.ndarray] = []

    @property
    def ranks(self) -> list[tuple]:
        """Lower is plainer: ERM before any method, and the models in the order of their trials."""
        models = [each.model.name for each in self.candidates]
        return [(c.proposal is not None, models.index(c.model.name)) for c in self.candidates]

    def add(self, candidates: list[Candidate], logits: list[np.ndarray]) -> None:
        self.candidates += candidates
        self.logits += logits

    def logits_of(self, candidates: list[Candidate]) -> list[np.ndarray]:
        """Fit each candidate without each fold. No model is kept."""
        job, title = partial(_trial, problem=self.problem), "Trying candidates"
        done = on_each_fold(job, candidates, self.folds, title, self.n_jobs, self.verbose)
        return list(map(np.concatenate, done))

    def held_out(self, logits: list[np.ndarray] | None = None) -> HeldOut:
        """Return the candidates' predictions, or those of other `logits` for the same rows."""
        predictions = [each.argmax(axis=1) for each in logits or self.logits]
        seed = self.problem.seed.child("bootstrap").value
        return HeldOut(predictions, np.concatenate(self.folds), self.problem.data, seed)

    def erm_beside(self, number: int) -> int:
        """Return the number of the candidate that trains the same model by ERM."""
        model = self.candidates[number].model
        return next(k for k, each in enumerate(self.candidates) if each.model is model)


def _trial(candidate: Candidate, held: np.ndarray, problem: Problem) -> np.ndarray:
    problem, plan = candidate.task(problem)
    # Rows of weight 0 count as absent, so the plan keeps its positions and no row is copied.
    data = problem.data
    weight = data.weight.copy()
    weight[held] = 0
    kind = NetworkLearner if problem.estimator is None else ClassifierLearner
    learner = kind(warn=lambda message: None)
    # The classes are weighted already, and only the decisions are scored.
    problem = replace(problem, data=replace(data, weight=weight), class_weight="balanced")
    model = learner.fit(problem, plan).model
    # A blend could do nothing with the logarithm of 0.
    return model.predict_log_proba(data.rows.subset(held)).clip(min=-1000).astype(np.float32)
