"""Turn an estimator's training parameters into nets, for any stage."""

import copy
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from skood._inputs.data import Data
from skood._inputs.rows import Rows
from skood._training.adamw import AdamW
from skood._training.batches import Examples
from skood._training.checkpoints import Checkpoints
from skood._training.decay import AdaptiveDecay
from skood._training.net import Net
from skood._training.networks import build_module
from skood._training.objective import Objective
from skood._training.passes import Execution
from skood._training.progress import Progress
from skood._training.recipes import BIASED_BUDGET, Budget, Recipe, fine_tuning, recipe_for
from skood._training.seeding import Seed
from skood._training.selection import BestEpoch, Rule
from skood._training.splits import hold_out
from skood.modules._networks import ConvNet, LinearHead

_VALUES_PER_BATCH = 2**21
_STOPPING_FRACTION = 0.1
# Columns times steps, at the usual rate.
_MOVES_FOR_FIRST_IMPRESSION = 600


@dataclass(frozen=True)
class Trainer:
    """The parameters that every stage shares. Fields are the estimator's, unresolved."""

    n_classes: int
    device: torch.device
    verbose: int
    average_weights: bool
    module: Any = None
    module_params: dict[str, Any] = field(default_factory=dict)
    optimizer: Any = "auto"
    optimizer_params: dict[str, Any] = field(default_factory=dict)
    lr: float | str = "auto"
    batch_size: int | str = "auto"
    execution: Execution = field(default_factory=Execution)
    checkpoints: Checkpoints | None = None

    @property
    def folder(self) -> Path | None:
        """Where this fit may keep what it would need to resume."""
        return None if self.checkpoints is None else self.checkpoints.folder

    @property
    def recipe(self) -> Recipe:
        return recipe_for(self.module)

    def for_head(self) -> "Trainer":
        """Return a trainer for the features of a frozen backbone."""
        return replace(self, module=LinearHead, module_params={})

    def with_default_network(self) -> "Trainer":
        """Return a trainer for rows that the user's module and its settings were not made for."""
        return Trainer(
            self.n_classes,
            self.device,
            self.verbose,
            self.average_weights,
            execution=Execution(processes=self.execution.processes),
            checkpoints=self.checkpoints,
        )

    def for_first_impression(self, data: Data, budget: Budget) -> "Trainer":
        """Return a trainer whose network learns no more than the plainest pattern in `budget`.

        Adam moves every weight about equally far at each step. On hundreds of columns, a few steps
        at the usual rate therefore learn nearly all that there is.
        """
        if self.lr != "auto" or self.optimizer != "auto" or not self.recipe.is_own:
            return self
        if len(data.rows.shape) > 1:
            return self
        per_epoch = len(data.active) / self.rows_per_batch(Examples(data.rows, data.active))
        moves = data.rows.shape[0] * max(per_epoch, budget.steps)
        return replace(self, lr=self.recipe.lr * min(1, _MOVES_FOR_FIRST_IMPRESSION / moves))

    def seeding(self, seed: Seed) -> AbstractContextManager:
        """Seed a net's training. Each process draws its own dropout and augmentation."""
        rank = self.execution.processes.rank
        return (seed.child(f"process {rank}") if rank else seed).seeding_torch(self.device)

    def build_module(self, rows: Rows, positions: np.ndarray, seed: Seed) -> nn.Module:
        with seed.child("module").seeding_torch(self.device):
            return build_module(
                self.module, self.module_params, rows, positions, self.n_classes, self.device
            )

    def build_net(
        self, module: nn.Module, examples: Examples, callbacks: list | None = None, **params: Any
    ) -> Net:
        """Return a net that is ready to train on `examples`."""
        params = {**self._optimizer_settings(), **copy.deepcopy(self.optimizer_params), **params}
        callbacks = list(callbacks or ())
        if self.recipe.fine_tunes and self.optimizer == "auto":
            callbacks = fine_tuning(callbacks) + callbacks
        net = Net(
            module,
            classes=np.arange(self.n_classes),
            batch_size=self.rows_per_batch(examples),
            device=self.device,
            average_weights=self.average_weights,
            execution=self.execution,
            callbacks=[*callbacks, *([("progress", Progress())] if self.verbose else [])],
            **params,
        )
        try:
            return net.initialize()
        except TypeError as error:
            raise ValueError(f"Cannot build the optimizer or a callback: {error}.") from error

    def fit(
        self,
        training: Examples,
        validation: Examples | None,
        *,
        stage: str,
        seed: Seed,
        max_epochs: int | str,
        budget: Budget,
        objective: Objective | None = None,
        rule: Rule | None = None,
        callbacks: list | None = None,
        adapts_decay: bool = False,
        **params: Any,
    ) -> tuple[Net, int]:
        """Train a new network. Return it at its best epoch, and that epoch."""
        patience = math.inf
        if max_epochs == "auto":
            budget = budget.for_fine_tuning() if self.recipe.fine_tunes else budget
            steps = math.ceil(
                len(training) / self.rows_per_batch(training) / self.execution.n_parts
            )
            max_epochs = int(np.clip(budget.steps / steps, budget.min_epochs, budget.max_epochs))
            patience = max(budget.patience_epochs, budget.patience_steps / steps)
        best = BestEpoch(rule, patience)
        own: list = [("best_epoch", best)] if validation else []
        module = self.build_module(training.rows, training.positions, seed)
        if validation and adapts_decay and self._may_choose_decay():
            # Convolutions are slow to overfit, and take epochs to recover from a false alarm.
            decay = AdaptiveDecay(rule.key if rule else None, 1 + isinstance(module, ConvNet))
            own.append(("adaptive_decay", decay))
        checkpoint = None
        if self.checkpoints:
            checkpoint = self.checkpoints.next(stage, seed, training.generators())
        with self.seeding(seed.child("training")):
            net = self.build_net(
                module,
                training,
                [*own, *(callbacks or [])],
                criterion=objective or Objective(),
                stage=stage,
                max_epochs=max_epochs,
                **params,
            )
            net.train(training, validation and validation.ordered(), checkpoint)
        net.end_training()
        return net, best.best_epoch_ if validation else len(net.history)

    def fit_helper(
        self,
        data: Data,
        rows: Rows,
        positions: np.ndarray,
        stage: str,
        seed: Seed,
        max_epochs: int | str,
        budget: Budget = BIASED_BUDGET,
        stop_early: bool = True,
    ) -> Net:
        """Train a plain classifier on `rows`, a view of `data`, using no row beyond `positions`."""
        # BatchNorm cannot train on one row.
        positions, stopping = positions.repeat(2 if len(positions) == 1 else 1), positions[:0]
        if stop_early:
            rng = seed.child("split").numpy()
            positions, stopping = hold_out(data, positions, _STOPPING_FRACTION, rng)
        extras = {"weight": data.weight / data.weight[positions].mean()}
        return self.fit(
            Examples(rows, positions, data.y, extras),
            Examples(rows, stopping, data.y, extras) if len(stopping) else None,
            stage=stage,
            seed=seed,
            max_epochs=max_epochs,
            budget=budget,
        )[0]

    def rows_per_batch(self, examples: Examples) -> int:
        if not isinstance(self.batch_size, str):
            return len(examples) if self.batch_size == -1 else int(self.batch_size)
        if self.recipe.batch_size:
            return self.recipe.batch_size
        # About 50 steps an epoch, unless the rows are few or large.
        size = min(len(examples) / 50, _VALUES_PER_BATCH / math.prod(examples.rows.shape))
        return int(np.clip(2 ** round(math.log2(size)), 32, 256))

    def _may_choose_decay(self) -> bool:
        """Tell whether the network is skood's own, and the user has left its decay open."""
        is_set = self.optimizer_params.keys() & {
            "optimizer__weight_decay",
            "optimizer__param_groups",
        }
        return self.recipe.is_own and self.optimizer == "auto" and not is_set

    def _optimizer_settings(self) -> dict[str, Any]:
        lr = self.recipe.lr if self.lr == "auto" else self.lr
        settings = {"lr": lr, "optimizer": self.optimizer}
        if self.optimizer == "auto":
            settings |= {
                "optimizer": AdamW,
                "optimizer__weight_decay": self.recipe.weight_decay,
                "optimizer__fused": self.device.type in ("cpu", "cuda"),
            }
        return settings
