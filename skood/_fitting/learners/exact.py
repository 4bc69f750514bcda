"""A linear model as the main model, solved exactly. Held-out rows choose its penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.history import History

from skood._evaluation.cells import Cells, best_threshold, margins_of
from skood._evaluation.folds import Fold
from skood._fitting.learners.base import Fitted
from skood._fitting.learners.network import FittedNetwork, join_backbone
from skood._fitting.learners.validation import result_warnings
from skood._fitting.linear_model import LinearModel, is_linear
from skood._fitting.method import Balance, TrainingPlan
from skood._fitting.prevalence import ENOUGH_ROWS, Scored, risk_offsets, sample_by_class
from skood._fitting.problem import Problem
from skood._fitting.regressions import Judge, Loss, Tuned, untuned_penalty
from skood._fitting.splits import MIN_VALIDATION_ROWS, make_folds
from skood._fitting.weights import effective_sample_size
from skood._inputs.data import Data
from skood._training.batches import Examples
from skood._training.callbacks import MEAN_AND_WORST_LOSS
from skood._training.net import Net
from skood._utils.messages import warn_caller
from skood.modules._building import is_default

N_FOLDS = 4
# More unpenalised effects than this are mostly those of empty cells, which never settle.
_MAX_EFFECTS = 128
BY_LOSS, BY_WORST_GROUP, BY_ACCURACY = "loss", "worst-group accuracy", "accuracy"


def is_solvable(problem: Problem, plan: TrainingPlan) -> bool:
    is_convex = plan.is_weighted_cross_entropy and problem.estimator is None
    return is_convex and is_linear(problem.trainer, problem.data.rows)


def loss_of(plan: TrainingPlan, data: Data) -> Loss:
    offset: Any = plan.extras.get("offset")
    balanced = _balanced(data, plan.validation_balance)
    columns = plan.covariates
    if columns is not None and columns.shape[1] * (data.n_classes - 1) > _MAX_EFFECTS:
        columns = None
    return Loss(data.weight * plan.factors, balanced, offset, columns)


class HeldRows(NamedTuple):
    """The rows at `positions` of `data`, which choose a penalty under the weights of `balance`."""

    data: Data
    positions: np.ndarray
    balance: Balance | None

    def scored(self, logits: np.ndarray) -> Scored:
        weight = _balanced(self.data, self.balance)
        return Scored(logits, self.data.y[self.positions], weight[self.positions])

    def judge(self, score: Callable[[np.ndarray], float] | None = None) -> Judge:
        """Go by a `score` of the logits, or else by the loss. The figures are an epoch's."""
        _, y, weight = self.scored(np.empty(0))
        totals = np.bincount(y, weight)

        def figures(logits: np.ndarray) -> dict[str, Any]:
            scored = Scored(logits, y, weight)
            loss, guesses = scored.loss(), logits.argmax(axis=1)
            right = np.bincount(y, weight * (guesses == y))
            return {
                "score": score(logits) if score else -loss - scored.doubt(),
                "valid_loss": loss,
                "valid_acc": float(right.sum() / totals.sum()),
                "valid_balanced_acc": float(np.mean(right[totals > 0] / totals[totals > 0])),
                "valid_predictions": np.bincount(guesses, minlength=logits.shape[1]).tolist(),
            }

        return figures


class Choice(NamedTuple):
    """The penalty that was `tuned` on the `held` rows, by the `rule` of this name.

    A `threshold` is added to the logits. With class_weight="auto", only `predict` has it.
    """

    tuned: Tuned
    held: HeldRows
    rule: str
    threshold: np.ndarray | float = 0.0


@dataclass(frozen=True, kw_only=True)
class ExactLearner:
    """`warn` gets each doubt about the result."""

    warn: Callable[[str], None] = warn_caller

    def fit(self, problem: Problem, plan: TrainingPlan) -> Fitted:
        data, validation, balance = problem.data, problem.validation, plan.validation_balance
        model = LinearModel(problem.trainer, data, validation, problem.seed.child("main"))
        if validation:
            held = HeldRows(validation, validation.active, balance and balance.validation)
            folds = [(data.active, len(data) + validation.active)]
        else:
            folds = _folds(problem, plan)
            positions = np.concatenate([data.active[:0], *(each for _, each in folds)])
            if len(positions) < MIN_VALIDATION_ROWS:
                self._warn_of_fixed_penalty(data)
                return self.finish(problem, plan, model, None)
            held = HeldRows(data, positions, balance)
        if data.groups is not None and held.data.groups is None:
            self.warn("made no use of groups in choosing the penalty: X_val has no groups_val.")
        loss = loss_of(plan, data)
        if validation:
            loss = loss.followed_by(_balanced(validation, held.balance))
        rule = _Rule.of(held, plan, problem)
        (tuned,) = model.regressions.tune(
            [loss], [held.judge(rule.score if rule.cells else None)], folds
        )
        choice = Choice(tuned, held, rule.name, rule.threshold(tuned.logits))
        return self.finish(problem, plan, model, choice)

    def finish(
        self, problem: Problem, plan: TrainingPlan, model: LinearModel, choice: Choice | None
    ) -> Fitted:
        """Train on all the rows, with the penalty that was chosen."""
        data, trainer, loss = problem.data, problem.trainer, loss_of(plan, problem.data)
        if choice is None:  # Only held-out rows could give covariates their intercept.
            loss = loss._replace(covariates=None)
        penalty = choice.tuned.penalty if choice else untuned_penalty(len(data.active))
        n_others = len(problem.validation or ())
        weight, bias = model.regressions.fit(loss.followed_by(np.zeros(n_others)), penalty)
        rule, history, scale = "fixed penalty", [{"penalty": penalty}], 1.0
        if choice:
            tuned, held, rule, threshold = choice
            history, scored = tuned.history, held.scored(tuned.logits)
            if rule != BY_LOSS:  # Such a penalty leaves the probabilities too near to chance.
                scale = scored.best_scale()
            shift = torch.tensor(tuned.shift + threshold).float()
            weight, bias = scale * weight, scale * (bias + shift)
            figures = held.judge()(scale * (tuned.logits + threshold))
            doubts = result_warnings(figures, scored.y, scored.weight, plan, data, has_epochs=False)
            for message in doubts:
                self.warn(message)
            rule = "balanced " * bool(held.balance) + rule

        examples = Examples(data.rows, data.active)
        net = Net(
            model.with_layer(weight, bias),
            classes=np.arange(data.n_classes),
            batch_size=trainer.rows_per_batch(examples),
            device=trainer.device,
            preprocessor=problem.preprocessor,
        ).initialize()
        net.history = History(
            {"epoch": k, "batches": []} | each for k, each in enumerate(history, 1)
        )
        net.offset = _logit_offset(net, problem, choice, scale).astype(np.float32)
        join_backbone(net, problem)
        if trainer.verbose:
            print(f"[main model] solved with a penalty of {penalty:.2g}: {rule}", flush=True)
        sample_weight = loss.weight / loss.weight[data.active].mean()
        attributes = {
            "net_": net,
            "logit_offset_": net.offset,
            "best_epoch_": 1 + [each["penalty"] for each in history].index(penalty),
            "selection_rule_": rule,
            "validation_mask_": np.zeros(len(data), dtype=bool),
            "sample_weight_": sample_weight,
            "effective_sample_size_": effective_sample_size(sample_weight),
            "_has_default_network": is_default(trainer.module),
        }
        return Fitted(FittedNetwork(net, data.classes, problem.preprocessor), attributes)

    def _warn_of_fixed_penalty(self, data: Data) -> None:
        if data.given_split_groups is not None and len(data.active) >= 2 * MIN_VALIDATION_ROWS:
            self.warn(
                "keeps a fixed penalty, because split_groups has no unit that training can spare. "
                "Pass smaller units, such as patients, or X_val."
            )
        if data.groups is not None:
            self.warn("made no use of groups: they choose the penalty, but no rows are held out.")


def _balanced(data: Data, balance: Balance | None) -> np.ndarray:
    return data.weight * balance.factors if balance else data.weight


def _folds(problem: Problem, plan: TrainingPlan) -> list[Fold]:
    """Hold out every row if a few of them decide, and otherwise enough of each class."""
    data, balance = problem.data, plan.validation_balance
    rng = problem.seed.child("split").numpy()
    folds = make_folds(data, N_FOLDS, rng, balance.strata if balance else None)
    if not balance and data.groups is None:
        n_telling = data.n_classes * np.unique(data.y[data.active], return_counts=True)[1].min()
        folds = folds[: int(np.ceil(N_FOLDS * ENOUGH_ROWS / n_telling))]
    return [(rest, held) for rest, held in folds if len(np.unique(data.y[rest])) > 1]


class _Rule(NamedTuple):
    """What chooses the penalty. The loss would choose too weak a one for a small group."""

    name: str
    y: np.ndarray
    cells: Cells | None = None
    places_threshold: bool = False

    @classmethod
    def of(cls, held: HeldRows, plan: TrainingPlan, problem: Problem) -> "_Rule":
        (data, positions, balance), y = held, held.data.y[held.positions]
        adjusts = bool(balance) and problem.counts_classes_equally
        if data.groups is not None and plan.rule:
            cells = Cells(y, data.groups[positions], data.weight[positions])
            return cls(BY_WORST_GROUP, y, cells, places_threshold=adjusts)
        if not (balance and adjusts):
            return cls(BY_LOSS, y)
        cells = Cells(y, balance.strata[positions], _balanced(data, balance)[positions], True)
        # If a corruption keeps the real signal, the worst group favours a model that guesses.
        name = BY_WORST_GROUP if plan.rule is MEAN_AND_WORST_LOSS else BY_ACCURACY
        return cls(name, y, cells, places_threshold=data.nuisance is not None)

    def threshold(self, logits: np.ndarray) -> np.ndarray | float:
        if self.cells and self.places_threshold and len(self.cells.classes) == 2:
            return best_threshold(logits, self.y, [self.cells])
        return 0.0

    def score(self, logits: np.ndarray) -> float:
        assert self.cells is not None
        margins = margins_of(logits + self.threshold(logits), self.y)
        return (
            self.cells.score(margins) if self.name == BY_WORST_GROUP else self.cells.mean(margins)
        )


def _logit_offset(net: Net, problem: Problem, choice: Choice | None, scale: float) -> np.ndarray:
    data = problem.data
    if problem.class_weight != "auto":
        return np.zeros(data.n_classes)
    threshold = scale * choice.threshold if choice else 0
    if choice and not problem.validation:
        rows, logits = choice.held.positions, scale * choice.tuned.logits
    else:
        rows = sample_by_class(data.active, data, problem.seed.child("prevalence").numpy())
        logits = net.finite_logits(data.rows, rows) - threshold
    return risk_offsets(Scored(logits, data.y[rows], data.weight[rows]), data) - threshold
