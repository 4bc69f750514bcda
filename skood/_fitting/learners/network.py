"""A network as the main model: train it by the plan, keep its best epoch, and predict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax, softmax
from torch import nn

from skood._fitting.backbone import Backbone, FeatureRows, features_for_prediction, may_be_cached
from skood._fitting.learners.base import Fitted
from skood._fitting.learners.validation import ValidationSplit
from skood._fitting.method import TrainingPlan
from skood._fitting.preprocessing import Preprocessor
from skood._fitting.prevalence import Scored, risk_offsets, sample_by_class
from skood._fitting.problem import Problem
from skood._fitting.weights import effective_sample_size
from skood._inputs.data import Data
from skood._inputs.rows import Rows
from skood._inputs.tables.rows import SparseRows
from skood._training.batches import Examples
from skood._training.callbacks import copy_callbacks
from skood._training.execution import Execution
from skood._training.net import Net
from skood._training.trainer import MAIN_BUDGET, Budget, Trainer
from skood._utils.device import advising_on_memory
from skood._utils.messages import warn_caller
from skood._utils.seeding import forked_rng
from skood.modules._building import as_logits, ends_in_probabilities, gets_table_network, is_default
from skood.modules._networks import LinearHead

# The features of the default network for tables leave it little to work out.
_TABLE_BUDGET = Budget(1000, 5, 100, patience_steps=200, patience_epochs=4)
_SLOW_BUDGET = MAIN_BUDGET._replace(min_epochs=2 * MAIN_BUDGET.min_epochs)
# A linear model's loss creeps down for many epochs after its predictions have settled.
_HEAD_BUDGET = MAIN_BUDGET._replace(least_fall=0.01)
# Under this share of the loss of guessing, the validation rows are all but solved. What remains is
# to learn the rarest rows that contradict the shortcut, of which they may have none.
_SOLVED = 0.15
# With so many validation rows of each class, they have as much say in the offsets as the rest.
_ROWS_FOR_EQUAL_SAY = 20


@dataclass(frozen=True, kw_only=True)
class NetworkLearner:
    """The fields are the estimators' parameters. `warn` gets each doubt about the result."""

    max_epochs: int | str = "auto"
    validation_fraction: float | None = 0.1
    callbacks: list | None = None
    skorch_params: dict[str, Any] = field(default_factory=dict)
    warn: Callable[[str], None] = warn_caller

    def prepare(self, problem: Problem) -> None:
        """Try the module and the callbacks. Then load the rows, for all the stages to share."""
        trainer, data = problem.trainer, problem.data
        examples = Examples(data.rows, data.active[:4])
        if problem.backbone:
            # The features are slow to compute, so any mistake should show before they are.
            with forked_rng():
                module: nn.Module = LinearHead(data.rows.shape, data.n_classes)
        else:
            module = trainer.build_module(examples.rows, examples.positions, problem.seed)
            self._check_module(module, problem)
        net = trainer.build_net(module, examples, **self._callback_params())
        names = [name for name, _ in net.callbacks_]
        for key, value in self.skorch_params.items():
            owner, name, *argument = key.split("__")
            if owner == "callbacks" and name not in names and (argument or value is not None):
                raise ValueError(f"{key} names no callback. The callbacks are {names}.")
        data.rows.keep_on(trainer.device)

    def fit(self, problem: Problem, plan: TrainingPlan) -> Fitted:
        data, split = problem.data, ValidationSplit(problem, plan, self.validation_fraction)
        for message in split.warnings(has_callbacks=bool(self.callbacks)):
            self.warn(message)
        trainer, budget = _trainer_and_budget(problem, plan, split)
        net, best_epoch = trainer.fit(
            split.training,
            split.validation,
            stage="main model",
            seed=problem.seed.child("main"),
            max_epochs=self.max_epochs,
            budget=budget,
            objective=plan.objective,
            rule=split.rule,
            adapts_decay=True,
            solved_loss=_SOLVED * math.log(data.n_classes) if plan.validation_balance else 0,
            preprocessor=partial(_read_as_in_training, problem.preprocessor, problem.backbone),
            **self._callback_params(),
        )
        # Predictions are made by one process, in float32.
        net.execution, net.preprocessor = Execution(), problem.preprocessor
        if split.validation is None:
            net.finite_logits(data.rows, split.training.positions[:2])
        for message in split.result_warnings(net.history, best_epoch):
            self.warn(message)
        net.offset = _logit_offset(net, problem, split).astype(np.float32)
        join_backbone(net, problem)
        if trainer.verbose:
            print(f"[main model] kept epoch {best_epoch}: {split.rule_name}", flush=True)
        attributes = {
            "net_": net,
            "logit_offset_": net.offset,
            "best_epoch_": best_epoch,
            "selection_rule_": split.rule_name,
            "validation_mask_": split.is_held_out,
            "sample_weight_": split.weight,
            "effective_sample_size_": effective_sample_size(split.weight[split.training.positions]),
            "_has_default_network": is_default(trainer.module),
        }
        return Fitted(FittedNetwork(net, data.classes, problem.preprocessor), attributes)

    def _check_module(self, module: nn.Module, problem: Problem) -> None:
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise ValueError(
                "The module has no parameter to train. Unfreeze at least its last layer."
            )
        trainer = problem.trainer
        is_users = callable(trainer.module) and not is_default(trainer.module)
        if is_users and ends_in_probabilities(module, problem.data.rows, trainer.device):
            self.warn(
                "reads the module's output as logits, but it returns probabilities, which can "
                "never make a confident prediction. Drop its last sigmoid or softmax."
            )

    def _callback_params(self) -> dict[str, Any]:
        params = {k: v for k, v in self.skorch_params.items() if k.startswith("callbacks__")}
        return {k: copy_callbacks(v) for k, v in {"callbacks": self.callbacks, **params}.items()}


def join_backbone(net: Net, problem: Problem) -> None:
    """If the net is only a head, give it the whole network."""
    if backbone := problem.backbone:
        net.set_params(module=backbone.with_head(net.module_.as_linear()))
        # A batch that suits the head may be far too large for the backbone.
        net.batch_size = min(max(problem.data.rows.plain.rows_per_chunk(), 16), 256)


def _logit_offset(net: Net, problem: Problem, split: ValidationSplit) -> np.ndarray:
    """Training rows flatter a network, and validation rows may be few. So both have a say."""
    data = problem.data
    if problem.class_weight != "auto":
        return np.zeros(data.n_classes)

    def scored(part: Data, positions: np.ndarray, say: float) -> Scored:
        rows = sample_by_class(positions, part, problem.seed.child("prevalence").numpy())
        found = Scored(net.finite_logits(part.rows, rows), part.y[rows], part.weight[rows])
        return found.with_shares(np.full(data.n_classes, say))

    parts = [scored(data, split.training.positions, _ROWS_FOR_EQUAL_SAY)]
    if split.validation is not None:
        held, positions = split.held_data, split.validation.positions
        fewest = np.unique(held.y[positions], return_counts=True)[1].min()
        parts.append(scored(held, positions, fewest))
    return risk_offsets(Scored(*map(np.concatenate, zip(*parts, strict=True))), data)


def _trainer_and_budget(
    problem: Problem, plan: TrainingPlan, split: ValidationSplit
) -> tuple[Trainer, Budget]:
    trainer, rows = problem.trainer, problem.data.rows
    if problem.backbone:
        return trainer, _HEAD_BUDGET
    if not gets_table_network(rows, trainer.module) or isinstance(rows, SparseRows):
        return trainer, _SLOW_BUDGET if plan.is_slow else MAIN_BUDGET
    factors = np.broadcast_to(plan.factors, len(rows))[split.training.positions]
    if plan.validation_balance is None or effective_sample_size(factors) > len(factors) / 2:
        return trainer, _TABLE_BUDGET
    # A few heavy rows take longer to learn from, and shake a network whose batches are small.
    if trainer.batch_size == "auto":
        trainer = replace(trainer, batch_size=min(2 * trainer.rows_per_batch(split.training), 256))
    return trainer, _TABLE_BUDGET._replace(steps=MAIN_BUDGET.steps)


def _read_as_in_training(preprocessor: Preprocessor, backbone: Backbone | None, X: Any) -> Rows:
    """A callback may predict while the net is still only a head."""
    rows = preprocessor(X)
    return FeatureRows(rows, backbone) if backbone else rows


@dataclass
class FittedNetwork:
    """Predicts on the net's device, in batches of at most `batch_size` rows.

    `memory` is where the features of the net's frozen backbone are cached. `predict` adds any
    `decision_offset` to the logits.
    """

    net: Net
    classes: np.ndarray
    preprocessor: Preprocessor
    batch_size: int | None = None
    memory: Any = None
    decision_offset: np.ndarray | None = None

    def predict(self, rows: Rows) -> np.ndarray:
        shift = 0 if self.decision_offset is None else self.decision_offset
        return self.classes[(self._logits(rows) + shift).argmax(axis=1)]

    def predict_proba(self, rows: Rows) -> np.ndarray:
        return softmax(self._logits(rows) + self.net.offset, axis=1)

    def predict_log_proba(self, rows: Rows) -> np.ndarray:
        return log_softmax(self._logits(rows) + self.net.offset, axis=1)

    def _logits(self, rows: Rows) -> np.ndarray:
        with advising_on_memory("Lower batch_size with set_params. That needs no new fit."):
            if not isinstance(rows, FeatureRows) and may_be_cached(rows, self.memory):
                network, device = self.net.module_, torch.device(self.net.device)
                rows = features_for_prediction(network, rows, device, self.memory, self.batch_size)
            if isinstance(rows, FeatureRows):
                logits = self._logits_of_features(rows)
            else:
                logits = self.net.logits(rows, batch_size=self.batch_size)
        if not (finite := np.isfinite(logits).all(axis=1)).all():
            raise ValueError(
                f"The network's output is not finite for row {finite.argmin()} of X. Its values "
                "may be too large for float32."
            )
        return logits

    @torch.no_grad()
    def _logits_of_features(self, rows: FeatureRows) -> np.ndarray:
        head = self.net.module_.get_submodule(rows.backbone.head_name)
        parts = rows.chunks(np.arange(len(rows)))
        batches = (rows.batch(part, torch.device(self.net.device)) for part in parts)
        return as_logits(torch.cat(list(map(head, batches))), len(rows)).numpy(force=True)
