"""BLOOD: shallow models regroup the environments, and the worst group's loss is minimised.

1. `peeling.py` searches for shortcuts. It trains shallow models one after another, and keeps
   those that the tests in `stability.py` and `same_rows.py` show to depend on the environment.
2. `../regrouping.py` turns their guesses into what to add to the logits, which cancels them.
3. The rows are grouped by which shortcuts are wrong about them, and GroupDRO's loss does the rest.

With algorithm="published", `published.py`'s loss takes the place of all three.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from skood._fitting.bias.views import View
from skood._fitting.method import Method, TrainingPlan
from skood._fitting.outcome import Action, Outcome, Reason, and_for_worst_group, why_it_held_back
from skood._fitting.problem import Problem
from skood._inputs.data import Data
from skood._methods import regrouping
from skood._methods.blood.peeling import Peeling, ShallowModels
from skood._methods.blood.published import BiLevelLoss
from skood._methods.blood.stability import label_follows_environment
from skood._methods.group_dro import WorstGroupLoss
from skood._training.batches import ENVIRONMENTS_PER_STEP, EvenSampling
from skood._training.best_epoch import MEAN_AND_WORST_LOSS, WORST_TRAINING_GROUP
from skood._utils.seeding import Seed

# A tiny or mislabelled group would otherwise draw all the weight.
_MAX_GROWTH = 10
# A tiny environment's accuracy would often be the highest or lowest by chance.
_MIN_ROWS_TO_QUOTE = 30


@dataclass(frozen=True, kw_only=True)
class BLOOD(Method):
    needs_environments = True

    biased_transform: Any = None
    algorithm: str = "peeling"
    inner_steps: int | str = "auto"
    inner_lr: float | str = "auto"
    group_lr: float = 0.01
    max_shortcuts: int = 4
    losses_at: str = "shallow"
    second_order: bool = False

    @property
    def is_switched_off(self) -> bool:
        return self.max_shortcuts == 0

    def plan(self, problem: Problem) -> TrainingPlan:
        seed = problem.seed.child("method")
        if self.algorithm == "published":
            return self._published_plan(problem, seed)
        if self.is_switched_off:
            return _erm_plan(Reason.SWITCHED_OFF, problem.data)

        # Class weights say what to train for. They are no evidence, and would distort the tests.
        data = problem.data.without_class_weights()
        steps = self.inner_steps
        steps = min(16 * data.n_classes, 256) if isinstance(steps, str) else steps
        lr = 0.01 if isinstance(self.inner_lr, str) else self.inner_lr
        shallow = ShallowModels(self.biased_transform, steps, lr, data, problem.trainer, seed)
        search = Peeling(shallow)
        shortcuts, reason = search.run(self.max_shortcuts, problem.trainer, seed.child("pilot"))
        has_label_shift = label_follows_environment(data)
        # Training for an environment with noisier labels would only fit its noise.
        if reason and not (has_label_shift or reason is Reason.ROWS_DIFFER):
            return _erm_plan(reason, data)

        guesses = shallow.predict(shortcuts, data)
        errors = guesses != data.y[:, None]
        plan, group_names = self._worst_group_plan(errors, problem)
        plan.extras["offset"] = regrouping.logit_offsets(guesses, data)
        plan.validation_balance, cautions = regrouping.balance_of(guesses, data), []
        if validation := problem.validation and problem.validation.without_class_weights():
            guessed = shallow.predict(shortcuts, validation)
            plan.validation_balance.validation = regrouping.balance_of(guessed, validation)
            if validation.groups is None and has_label_shift:
                cautions = [
                    "needs groups_val to keep the sites' shortcut out of the choice of epoch."
                ]
        plan.outcome = Outcome(
            Action.ADJUSTS if shortcuts else Action.ONLY_EVENS_OUT_CLASSES,
            reason,
            _attributes(data, group_names, errors),
            n_contradicting=int(errors[data.active].sum(axis=0).min()) if shortcuts else None,
            cautions=cautions,
        )
        return plan if problem.estimator is None else regrouping.by_weights_alone(plan)

    def _worst_group_plan(
        self, errors: np.ndarray, problem: Problem
    ) -> tuple[TrainingPlan, list[tuple]]:
        """Group the rows by which shortcuts are wrong, by environment and by class."""
        # Weight that moved between classes would undo the priors, or the user's class weights.
        data, by_class = problem.data, problem.counts_classes_equally
        columns = np.c_[errors[:, ::-1], data.environments, data.y * by_class]
        _, firsts, group = np.unique(columns, axis=0, return_index=True, return_inverse=True)
        environments, classes = data.environment_names, data.classes.tolist()
        names = [
            (
                *("wrong" if is_wrong else "right" for is_wrong in errors[row]),
                environments[data.environments[row]],
                *([classes[data.y[row]]] if by_class else []),
            )
            for row in firsts
        ]
        share = np.bincount(group, data.weight) / data.weight.sum()
        # The more classes, the more of the groups' losses is down to how hard each class is.
        group_lr = self.group_lr / (data.n_classes - 1)
        plan = TrainingPlan(
            WorstGroupLoss(share, group_lr, max_growth=_MAX_GROWTH),
            extras={"group": group},
            # Cancelling a shortcut leaves a few heavy rows, too few to rank validation groups by.
            rule=MEAN_AND_WORST_LOSS if by_class and not errors.size else None,
        )
        return plan, names

    def _published_plan(self, problem: Problem, seed: Seed) -> TrainingPlan:
        data = problem.data
        extras: dict = {"environment": data.environments}
        if self.biased_transform is not None:
            view = View(self.biased_transform, data, data.active, problem.trainer, seed)
            if not data.rows.suits_same_network(view.rows):
                raise ValueError(
                    "With algorithm='published' the shallow models are copies of the network, so "
                    "biased_transform must keep the rows' shape."
                )
            extras["X_biased"] = view.rows
        objective = BiLevelLoss(
            len(data.environment_names),
            min(len(np.unique(data.environments[data.active])), ENVIRONMENTS_PER_STEP),
            steps=3 if isinstance(self.inner_steps, str) else self.inner_steps,
            lr=0.1 if isinstance(self.inner_lr, str) else self.inner_lr,
            group_lr=self.group_lr,
            at_shallow=self.losses_at == "shallow",
            second_order=self.second_order,
        )
        group_names = list(product(data.environment_names, ("right", "wrong")))
        return TrainingPlan(
            objective,
            extras=extras,
            rule=WORST_TRAINING_GROUP,
            sampling=EvenSampling(data.environments, ENVIRONMENTS_PER_STEP),
            outcome=Outcome(attributes=_attributes(data, group_names)),
        )


def _erm_plan(reason: Reason, data: Data) -> TrainingPlan:
    """The groups do not choose the epoch either: this is ERM fitted without them."""
    return TrainingPlan(
        rule=None, outcome=Outcome(Action.TRAINS_AS_ERM, reason, _attributes(data, []))
    )


def _attributes(data: Data, group_names: list, errors: np.ndarray | None = None) -> dict[str, Any]:
    errors = np.zeros((len(data), 0), dtype=bool) if errors is None else errors
    return {
        "shortcut_errors_": errors,
        "shortcut_accuracy_": regrouping.accuracy_by_environment(errors, data),
        "group_names_": group_names,
    }


def describe(outcome: Outcome, data: Data, algorithm: str) -> str:
    """Say what BLOOD found, or why it held back, in words that continue the estimator's name."""
    if algorithm == "published":
        return "ran the published algorithm, which tests for no shortcut."
    if outcome.reason is Reason.SWITCHED_OFF:
        return "trains as ERM, because max_shortcuts=0."
    if outcome.reason:
        return why_it_held_back(outcome)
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
