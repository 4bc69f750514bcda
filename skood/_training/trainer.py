"""Build and train nets for any stage of a fit, and say what "auto" means for each network."""

import copy
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from skorch.callbacks import GradientNormClipping, LRScheduler
from torch import nn

from skood._inputs.rows import Rows
from skood._training.batches import Examples
from skood._training.callbacks import AdaptiveDecay, BestEpoch, Progress, Rule, WarmupThenDecay
from skood._training.checkpoints import Checkpoints
from skood._training.execution import Execution
from skood._training.net import Net
from skood._training.objective import Objective
from skood._utils.device import backend_of
from skood._utils.seeding import Seed
from skood.modules._building import build_module, is_default
from skood.modules._loading.models import Pretrained
from skood.modules._networks import ConvNet, LinearHead
from skood.modules._tables import SparseNetwork

_VALUES_PER_BATCH = 2**21
_SETTINGS_OF_DECAY = {"optimizer__weight_decay", "optimizer__param_groups"}
_SETTINGS_OF_KERNEL = {"optimizer__capturable", "optimizer__differentiable", "optimizer__foreach"}


class Budget(NamedTuple):
    """What "auto" epochs mean: about `steps` steps, within a range of epochs.

    With validation rows, training stops once `patience_steps` steps and `patience_epochs`
    epochs have both brought no progress. A fall in the loss is progress once it amounts to
    `least_fall` of that loss.
    """

    steps: int
    min_epochs: int
    max_epochs: int
    patience_steps: int
    patience_epochs: int
    least_fall: float = 0.0

    def for_fine_tuning(self) -> "Budget":
        """A pretrained network needs about a quarter of the training."""
        *counts, least_fall = self
        return Budget._make([*(math.ceil(count / 4) for count in counts), least_fall])


MAIN_BUDGET = Budget(2000, 10, 100, patience_steps=200, patience_epochs=5)
BIASED_BUDGET = Budget(400, 2, 50, patience_steps=60, patience_epochs=2)


class Recipe(NamedTuple):
    """AdamW's settings. With no `batch_size`, the number and size of the rows decide.

    `is_own` marks skood's own networks, which start from nothing.
    """

    lr: float
    weight_decay: float
    batch_size: int | None = None
    fine_tunes: bool = False
    is_own: bool = False


def _fine_tuning(callbacks: list) -> list:
    """Return a schedule and gradient clipping, but for what the user's `callbacks` do already."""
    given = [entry[1] if isinstance(entry, tuple | list) else entry for entry in callbacks]
    kinds = [callback if isinstance(callback, type) else type(callback) for callback in given]
    ours = {
        LRScheduler: ("schedule", WarmupThenDecay()),
        GradientNormClipping: ("clipping", GradientNormClipping(1.0)),
    }
    return [entry for job, entry in ours.items() if not any(issubclass(k, job) for k in kinds)]


@dataclass(frozen=True)
class Trainer:
    """The parameters that all the networks of a fit share. "auto" is resolved for each network."""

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
    is_plain: bool = False  # See `build_module`. For the networks that look for a shortcut.

    @property
    def folder(self) -> Path | None:
        """Where this fit may keep what it would need to resume."""
        return None if self.checkpoints is None else self.checkpoints.folder

    @property
    def recipe(self) -> Recipe:
        module = self.module
        if isinstance(module, Pretrained):
            # Wider transformers diverge at lower rates. Convolutional networks have no hidden_size.
            width = getattr(module.tower, "hidden_size", 0)
            lr = 1e-4 if width <= 512 else 3e-5 if width <= 768 else 1e-5
            # Adapters start from nothing, and move the output far less at the same rate.
            lr = {"weights": lr, "adapters": 10 * lr, "head": 1e-3}[module.trains]
            return Recipe(lr, 0.01, batch_size=32, fine_tunes=True)
        if module is LinearHead:
            return Recipe(1e-3, 0.1, is_own=True)
        # The default networks are small and start from nothing. The user's may be pretrained.
        return Recipe(3e-3, 0.1, is_own=True) if is_default(module) else Recipe(1e-3, 0.01)

    @property
    def has_settings_of_loop(self) -> bool:
        """Whether the user has said how to take steps, which an exact fit would disregard."""
        given = self.optimizer, self.lr, self.batch_size, self.optimizer_params, self.execution
        return given != ("auto", "auto", "auto", {}, Execution()) or not self.average_weights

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
            is_plain=True,
        )

    def seeding(self, seed: Seed) -> AbstractContextManager:
        """Seed a net's training. Each process draws its own dropout and augmentation."""
        rank = self.execution.processes.rank
        return (seed.child(f"process {rank}") if rank else seed).seeding_torch(self.device)

    def build_module(
        self, rows: Rows, positions: np.ndarray, seed: Seed, *, keeps_head: bool = True
    ) -> nn.Module:
        with seed.child("module").seeding_torch(self.device):
            return build_module(
                self.module,
                self.module_params,
                rows,
                positions,
                self.n_classes,
                self.device,
                keeps_head=keeps_head,
                is_plain=self.is_plain,
            )

    def build_net(
        self, module: nn.Module, examples: Examples, callbacks: list | None = None, **params: Any
    ) -> Net:
        """Return a net that is ready to train on `examples`."""
        params = self._optimizer_settings(module) | copy.deepcopy(self.optimizer_params) | params
        callbacks = list(callbacks or ())
        if self.recipe.fine_tunes and self.optimizer == "auto":
            callbacks = _fine_tuning(callbacks) + callbacks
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
        solved_loss: float = 0.0,
        **params: Any,
    ) -> tuple[Net, int]:
        """Train a new network. Return it at its best epoch, and that epoch."""
        patience = math.inf
        if max_epochs == "auto":
            budget = budget.for_fine_tuning() if self.recipe.fine_tunes else budget
            rows_per_step = self.rows_per_batch(training) * self.execution.n_parts
            steps = math.ceil(len(training) / rows_per_step)
            max_epochs = int(np.clip(budget.steps / steps, budget.min_epochs, budget.max_epochs))
            patience = max(budget.patience_epochs, budget.patience_steps / steps)
        best = BestEpoch(rule, patience, budget.least_fall, solved_loss)
        own: list = [("best_epoch", best)] if validation else []
        module = self.build_module(training.rows, training.positions, seed)
        if validation and adapts_decay and self._may_choose_decay():
            # Convolutions are slow to overfit, and take epochs to recover from a false alarm.
            decay = AdaptiveDecay(
                rule.key if rule else None, 1 + isinstance(module, ConvNet), solved_loss
            )
            own.append(("adaptive_decay", decay))
        callbacks = [*own, *(callbacks or [])]
        if self.checkpoints:  # It saves what the others have done, so it comes after them.
            checkpoint = self.checkpoints.next(stage, seed, training.generators())
            callbacks.append(("checkpoint_dir", checkpoint))
        params |= {"criterion": objective or Objective(), "stage": stage, "max_epochs": max_epochs}
        with self.seeding(seed.child("training")):
            net = self.build_net(module, training, callbacks, **params)
            net.train(training, validation and validation.ordered())
        net.end_training()
        return net, best.best_epoch_ if validation else len(net.history)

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
        is_set = self.optimizer_params.keys() & _SETTINGS_OF_DECAY
        return self.recipe.is_own and self.optimizer == "auto" and not is_set

    def _optimizer_settings(self, module: nn.Module) -> dict[str, Any]:
        lr = self.recipe.lr if self.lr == "auto" else self.lr
        settings = {"lr": lr, "optimizer": self.optimizer}
        if self.optimizer == "auto":
            settings["optimizer"] = torch.optim.AdamW
            settings["optimizer__weight_decay"] = self.recipe.weight_decay
            if isinstance(module, SparseNetwork):
                settings["optimizer__eps"] = module.adam_eps
        if (
            settings["optimizer"] in (torch.optim.Adam, torch.optim.AdamW)
            and backend_of(self.device).fuses_adamw
            and not self.optimizer_params.keys() & _SETTINGS_OF_KERNEL
            and not any(each.is_complex() for each in module.parameters())
        ):
            settings["optimizer__fused"] = True
        return settings
