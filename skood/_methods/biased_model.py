"""What NURD, JTT, PoE and DFL share: fit a biased model, then let the method adjust for it."""

from abc import abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from skood._fitting.bias.calibration import Bias
from skood._fitting.bias.cross_fitting import fit_bias
from skood._fitting.bias.missing_nuisance import Inference, infer_nuisance
from skood._fitting.bias.views import View
from skood._fitting.method import Action, Balance, Method, Outcome, Reason, TrainingPlan
from skood._fitting.problem import Problem
from skood._inputs.data import Data
from skood._training.callbacks import MEAN_AND_WORST_LOSS
from skood._training.objective import JointObjective

_IF_NOT_INFERRED = (
    "It adjusts only for the known values. Label more rows, above all those whose value is unusual "
    "for their class, or use a pretrained module that can see the difference."
)


@dataclass(frozen=True, kw_only=True)
class BiasedModelMethod(Method):
    """A subclass writes `adjust`. With `joint`, a biased network trains beside the main one."""

    biased_transform: Any = None
    biased_estimator: Any = None
    biased_max_epochs: int | str = "auto"
    cv: Any = "auto"
    memory: Any = None
    joint: bool = False

    @abstractmethod
    def adjust(self, bias: Bias) -> TrainingPlan:
        """Return the method's weights or loss, given a biased model that is better than chance."""

    def plan(self, problem: Problem) -> TrainingPlan:
        problem, inferences = infer_nuisance(problem)
        return self.plan_with(self.fit_bias(problem), problem, inferences)

    def plan_with(
        self, bias: Bias | None, problem: Problem, inferences: list[Inference]
    ) -> TrainingPlan:
        """Plan with a biased model that is already fitted, which other methods may share."""
        if bias is None:
            return self._without_biased_model(problem)
        if problem.trainer.verbose:
            for inference in inferences:
                print(f"[nuisance] {inference}", flush=True)
            print(f"[biased model] accuracy {bias.accuracy:.4f}", flush=True)

        cautions = [f"{each}. {_IF_NOT_INFERRED}" for each in inferences if not each.succeeded]
        if problem.data.nuisance is not None and self.biased_transform is not None:
            cautions.append("ignores biased_transform, because nuisance takes its place.")
        attributes = self._attributes(bias) | _inferred_attributes(problem.data, inferences)
        outcome = Outcome(attributes=attributes, cautions=cautions)
        if reason := self._reason_to_hold_back(bias):
            return TrainingPlan(
                outcome=replace(outcome, action=Action.TRAINS_AS_ERM, reason=reason)
            )

        plan = self.adjust(bias)
        plan.outcome = replace(outcome, n_contradicting=int(bias.errors.sum()))
        plan.validation_balance = _balance_of(bias)
        if problem.data.nuisance and problem.counts_classes_equally and not problem.has_groups:
            # Known values divide each class into true groups: with the shortcut, and against it.
            plan.rule = MEAN_AND_WORST_LOSS
        if self.joint:
            self._add_biased_network(plan, problem)
        return plan

    def fit_bias(self, problem: Problem) -> Bias | None:
        """Return None if the biased model would be just another copy of the main one."""
        if self._sees_whole_rows(problem.data):
            return None
        bias = fit_bias(
            problem,
            self.biased_transform,
            estimator=self.biased_estimator,
            max_epochs=self.biased_max_epochs,
            cv=self.cv,
            memory=self.memory,
        )
        nuisance = problem.data.nuisance
        return bias.disattenuated(nuisance.reliability) if nuisance else bias

    def _sees_whole_rows(self, data: Data) -> bool:
        sources = (self.biased_transform, self.biased_estimator, data.nuisance)
        return all(source is None for source in sources)

    def _reason_to_hold_back(self, bias: Bias) -> Reason | None:
        if bias.at_chance:
            return Reason.BIASED_MODEL_AT_CHANCE
        return Reason.SWITCHED_OFF if self.is_switched_off else None

    def _attributes(self, bias: Bias) -> dict[str, Any]:
        return {
            "biased_accuracy_": bias.accuracy,
            "biased_proba_": np.exp(bias.log_proba).astype(np.float32),
        }

    def _without_biased_model(self, problem: Problem) -> TrainingPlan:
        data = problem.data
        priors = Bias(data, np.tile(np.log(data.prior), (len(data), 1)), at_chance=True)
        # A backbone's features are cached all the same.
        unused = [f.name for f in fields(self) if f.name != "memory" or not problem.backbone]
        outcome = Outcome(Action.TRAINS_AS_ERM, Reason.NO_BIASED_MODEL, self._attributes(priors))
        return TrainingPlan(outcome=replace(outcome, unused=unused))

    def _add_biased_network(self, plan: TrainingPlan, problem: Problem) -> None:
        data, seed = problem.data, problem.seed.child("method").child("joint")
        view = View(self.biased_transform, data, data.active, problem.trainer, seed)
        module = view.trainer.build_module(view.rows, data.active, seed)
        plan.objective = JointObjective(plan.objective, module)
        plan.extras |= {"X_biased": view.rows, "biased_weight": data.weight}


def _inferred_attributes(data: Data, inferences: list[Inference]) -> dict[str, Any]:
    if not (data.nuisance and inferences):
        return {}
    columns = data.nuisance.columns
    scores = np.full(len(columns), np.nan)
    scores[[each.place for each in inferences]] = [each.score for each in inferences]
    if len(columns) == 1:
        return {"inferred_nuisance_": columns[0], "nuisance_score_": float(scores[0])}
    values = np.stack([column.astype(object) for column in columns], axis=1)
    return {"inferred_nuisance_": values, "nuisance_score_": scores}


def _balance_of(bias: Bias) -> Balance:
    """Reweight the validation rows, or the best epoch would be the one that uses the shortcut."""
    of_validation = _balance_of(bias.validation) if bias.validation else None
    return Balance(bias.independence_factors(), bias.errors.astype(np.int64), of_validation)
