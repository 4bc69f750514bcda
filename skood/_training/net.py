"""The one skorch net, which every stage of every method trains and predicts with."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import numpy as np
import torch
from scipy.special import softmax
from skorch import NeuralNetClassifier
from skorch.callbacks import Callback, EarlyStopping, EpochTimer, GradientNormClipping, LRScheduler
from torch import nn

from skood._inputs.rows import Rows
from skood._training.batches import Batch, Batches, Examples, Inputs
from skood._training.callbacks import AdaptiveDecay, BestEpoch, WarmupThenDecay
from skood._training.execution import Execution, ForwardBackward
from skood._training.objective import Objective
from skood._utils.device import backend_of, keeping_attention_dropout
from skood._utils.torch_private import foreach
from skood.modules._building import as_logits
from skood.modules._networks import MLP, LinearHead
from skood.modules._tables import SparseNetwork, TableNetwork

_BATCH_EVENTS = ("on_batch_begin", "on_grad_computed", "on_batch_end")
# The main model is validated on its own, whatever helped it in training.
_PLAIN = Objective()
# Step t enters with weight (1 + _RECENCY) / (t + _RECENCY). The average then trails by a tenth
# of the steps so far, however long the run is, and the first step is taken whole.
_RECENCY = 8
# For these, batches of the training size would be mostly Python's work.
_SMALL_NETWORKS, _MOST_ROWS = (MLP, TableNetwork, SparseNetwork, LinearHead), 2048


class WeightAverage:
    """Average the weights over recent steps, and lend the average to the module between epochs.

    Heavily weighted rows jolt the weights from batch to batch, towards the shortcut and away
    from it. The average sits between those jolts.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.n_steps = 0
        self.is_lent = False
        self.average: dict[str, torch.Tensor] = {}

    def update(self) -> None:
        self.n_steps += 1
        if self.n_steps == 1:
            # An infinite value, as in an attention mask, has no average.
            self.average = {
                name: tensor.detach().clone()
                for name, tensor in self._tensors().items()
                if tensor.is_floating_point() and not tensor.isinf().any()
            }
            self._find_live()
            return
        rate = (1 + _RECENCY) / (self.n_steps + _RECENCY)
        with torch.no_grad():
            foreach("lerp_", list(self.average.values()), self.live, rate)

    @torch.no_grad()
    def lend(self, lend: bool) -> None:
        """Put the average in the module, or give the module its own weights back."""
        if lend == self.is_lent or not self.n_steps:
            return
        self.is_lent = lend
        self._find_live()  # A module may have replaced a buffer.
        for name, live in zip(self.average, self.live, strict=True):
            average, self.average[name] = self.average[name], live.clone()
            live.copy_(average)

    def state_dict(self) -> dict[str, Any]:
        return {"n_steps": self.n_steps, "is_lent": self.is_lent, "average": self.average}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._find_live()
        # A fused update needs both to have the same layout in memory.
        for name, live in zip(self.average, self.live, strict=True):
            self.average[name] = torch.empty_like(live).copy_(self.average[name])

    def _find_live(self) -> None:
        tensors = self._tensors()
        self.live = [tensors[name] for name in self.average]

    def _tensors(self) -> dict[str, torch.Tensor]:
        return dict(self.module.named_parameters()) | dict(self.module.named_buffers())


class _Stop(Exception):
    """Ends the loop early. skorch uses KeyboardInterrupt for that, which hides a real Ctrl-C."""


class Net(NeuralNetClassifier):
    """skorch's loop on whole batches, with an `Objective` as its criterion.

    Labels are codes. After each epoch, callbacks see the averaged weights if `average_weights`
    is set. `stage` names the net in messages, and `lr_name` the parameter behind its rate.
    `preprocessor` lets it predict on what users pass, and its probabilities are those of its logits
    plus `offset`.
    """

    def __init__(
        self,
        module: nn.Module,
        *,
        criterion: Objective | type[Objective] = Objective,
        stage: str = "main model",
        lr_name: str = "lr",
        average_weights: bool = False,
        preprocessor: Callable[[Any], Rows] | None = None,
        execution: Execution | None = None,
        **kwargs: Any,
    ) -> None:
        settings = {"train_split": None, "verbose": 0}
        super().__init__(module, criterion=criterion, **(settings | kwargs))
        self.stage = stage
        self.lr_name = lr_name
        self.average_weights = average_weights
        self.preprocessor = preprocessor
        self.execution = execution or Execution()
        self.offset = np.zeros(1, dtype=np.float32)

    def get_default_callbacks(self) -> list:
        return [("epoch_timer", EpochTimer())]

    def initialize_callbacks(self) -> Self:
        self.listeners_: dict[str, list] = {}
        return super().initialize_callbacks()

    def initialize(self) -> Self:
        super().initialize()
        self.average_: WeightAverage | None = None
        self.forward_backward_: ForwardBackward | None = None
        self.bound_to_: list = []
        # Small gradients underflow in float16, unless the loss is scaled up first.
        is_half = self.execution.mixed_precision == "fp16"
        self.scaler_ = torch.GradScaler(self.device.type) if is_half else None
        return self

    def train(self, training: Examples, validation: Examples | None = None) -> Self:
        """Run up to `max_epochs` more epochs, less any that are resumed. Ctrl-C is passed on."""
        for rows in training.all_rows.values():
            rows.keep_on(self.device)
        self.stop_requested_, self.epochs_resumed_ = False, 0
        self.notify("on_train_begin", X=training, y=None)
        if not self.stop_requested_:
            with suppress(_Stop):
                self.fit_loop((training, validation), epochs=self.max_epochs - self.epochs_resumed_)
        self.notify("on_train_end", X=training, y=None)
        self.module_.zero_grad()
        self.module_.eval()
        return self

    def _bind(self) -> None:
        """Set up the steps, and do so again if a callback has replaced or unfrozen something."""
        module, objective = self.module_, self.criterion_
        state = [module, objective, *(each.requires_grad for each in module.parameters())]
        if state == self.bound_to_:
            return
        self.bound_to_, self.learnable_ = state, list(self.get_all_learnable_params())
        objective.bind(module)
        self.forward_backward_ = ForwardBackward(
            module, objective, self.execution, self.device, self.batch_size, self.scaler_
        )
        if self.average_weights and not (self.average_ and self.average_.module is module):
            self.average_ = WeightAverage(module)

    def stateful_parts(self) -> list:
        """Return what training changes, beside the callbacks. Each part has a `state_dict`."""
        self._bind()
        parts = [self.module_, self.criterion_, self.optimizer_, self.average_, self.scaler_]
        return [part for part in parts if part is not None]

    def end_training(self) -> None:
        """Drop what only training needs, which is three times the size of the network."""
        self.optimizer_.state.clear()
        self.average_ = self.forward_backward_ = None
        self.bound_to_ = []

    def predict(self, X: Any) -> np.ndarray:
        return self.forward(X).argmax(dim=1).numpy()

    def predict_proba(self, X: Any) -> np.ndarray:
        return softmax(self.forward(X).numpy() + self.offset, axis=1)

    def logits(
        self, rows: Rows, positions: np.ndarray | None = None, batch_size: int | None = None
    ) -> np.ndarray:
        positions = np.arange(len(rows)) if positions is None else positions
        order = rows.order(positions)
        batches = self.get_iterator(Examples(rows, positions[order]))
        if type(self.module_) in _SMALL_NETWORKS and self.execution.processes.count == 1:
            batches.batch_size = max(batches.batch_size, min(rows.rows_per_chunk(), _MOST_ROWS))
        batches.batch_size = min(batches.batch_size, batch_size or batches.batch_size)
        logits = torch.empty(len(positions), len(self.classes), device=self.device)
        for part, batch in zip(logits.split(batches.batch_size), batches, strict=True):
            part.copy_(self.evaluation_step(batch))
        return logits.numpy(force=True)[order.argsort()]

    def finite_logits(self, rows: Rows, positions: np.ndarray) -> np.ndarray:
        """Return checked `logits`. Without validation rows, no loss has seen the last step."""
        if not np.isfinite(logits := self.logits(rows, positions)).all():
            raise self.not_finite("output", "after")
        return logits

    def not_finite(self, what: str, when: str = "in") -> ValueError:
        return ValueError(
            f"The {what} is not finite {when} epoch {len(self.history)} of the {self.stage}. Lower "
            f"{self.lr_name}, or scale the input."
        )

    def notify(self, method_name: str, **kwargs: Any) -> None:
        if method_name == "on_epoch_begin":
            self.on_epoch_begin(self)  # It adds a row to the history.
        for callback in self._listeners(method_name):
            try:
                getattr(callback, method_name)(self, **kwargs)
            except KeyboardInterrupt:
                if not (isinstance(callback, EarlyStopping) and method_name == "on_epoch_end"):
                    raise
                self.stop_requested_ = True
        if method_name == "on_epoch_end" and self.stop_requested_:
            raise _Stop

    def _listeners(self, event: str) -> list:
        """Return the callbacks that do something on `event`."""
        if event not in self.listeners_:
            default = getattr(Callback, event)
            self.listeners_[event] = [
                callback
                for _, callback in self.callbacks_
                if getattr(getattr(callback, event), "__func__", None) is not default
            ]
        return self.listeners_[event]

    def run_single_epoch(
        self,
        iterator: Batches | None,
        training: bool,
        prefix: str,
        step_fn: Callable,
        **params: Any,
    ) -> None:
        self._bind()
        if self.average_:
            self.average_.lend(not training)
        if not training:
            self.execution.processes.copy_first_buffers(self.module_)
        if iterator is None:
            return
        self._set_mode(training, always=True)
        # Reading a loss waits for a GPU, so it is put off unless a callback may look at it.
        reads_at_once = backend_of(self.device).is_host or not all(
            _is_blind(callback) for event in _BATCH_EVENTS for callback in self._listeners(event)
        )
        row, loss_key, size_key = self.history[-1], f"{prefix}_loss", f"{prefix}_batch_size"
        for batch in iterator:
            record: dict[str, Any] = {}
            row["batches"].append(record)
            self.notify("on_batch_begin", batch=batch, training=training)
            step = step_fn(batch)
            record[loss_key] = step["loss"].item() if reads_at_once else step["loss"].detach()
            record[size_key] = batch[1].shape[0]
            self.notify("on_batch_end", batch=batch, training=training, **step)
        records = row["batches"][-len(iterator) :]
        losses = [record[loss_key] for record in records]
        if not reads_at_once:
            losses = torch.stack(losses).tolist()
            for record, loss in zip(records, losses, strict=True):
                record[loss_key] = loss
        row[f"{prefix}_batch_count"] = len(losses)
        if training:
            if not all(map(math.isfinite, losses)):
                raise self.not_finite("loss")
            loss = float(np.average(losses, weights=[record[size_key] for record in records]))
            is_best = all(loss < earlier["train_loss"] for earlier in self.history[:-1])
            row.update(self.criterion_.end_epoch(), train_loss=loss, train_loss_best=is_best)

    def train_step(self, batch: Batch, **params: Any) -> dict:
        steps = []

        def compute_gradients() -> torch.Tensor:
            # For a small network, the optimizer's zero_grad mostly runs its profiling hooks.
            for _, parameter in self.learnable_:
                parameter.grad = None
            steps.append(self.train_step_single(batch))
            self.notify(
                "on_grad_computed", named_parameters=self.learnable_, batch=batch, training=True
            )
            return steps[-1]["loss"]

        if self.scaler_:
            compute_gradients()
            self.scaler_.step(self.optimizer_)
            self.scaler_.update()
        else:
            self.optimizer_.step(compute_gradients)  # LBFGS calls it several times.
        if self.average_:
            self.average_.update()
        return steps[0]

    def train_step_single(self, batch: Batch, **params: Any) -> dict:
        assert self.forward_backward_ is not None
        self._set_mode(True)
        with keeping_attention_dropout(self.device):
            step = self.forward_backward_(*batch)
        if self.scaler_:
            self.scaler_.unscale_(self.optimizer_)  # Callbacks clip the true gradients.
        return step

    def _set_mode(self, training: bool, always: bool = False) -> None:
        """Walking all the layers at every step would slow a small network down."""
        if always or self.module_.training != training:
            self.module_.train(training)
            self.criterion_.train(training)

    def validation_step(self, batch: Batch, **params: Any) -> dict:
        logits = self.evaluation_step(batch)
        return {"loss": self.get_loss(logits, batch[1], batch[0]), "y_pred": logits}

    def evaluation_step(self, batch: Batch, training: bool = False) -> torch.Tensor:
        is_users = self.forward_backward_ is None  # They may have set any layer to train.
        self._set_mode(training, is_users and any(e.training for e in self.module_.modules()))
        with self.execution.autocast(torch.device(self.device)), torch.set_grad_enabled(training):
            logits = self.infer(batch[0])
        return self.execution.processes.join(logits, len(batch[1]))

    def get_loss(
        self, y_pred: torch.Tensor, y_true: torch.Tensor, X: Inputs, training: bool = False
    ) -> torch.Tensor:
        return (self.criterion_ if training else _PLAIN)(y_pred, y_true, X)

    def infer(self, x: Inputs, **params: Any) -> torch.Tensor:
        return as_logits(self.module_(x["X"]), len(x["X"]))

    def check_data(self, X: Any, y: Any) -> None:
        """Do nothing: the estimator has checked the data."""

    def get_split_datasets(self, X: tuple, y: None = None) -> tuple:
        """`train` passes the training and the validation rows as `X`."""
        return X

    def get_dataset(self, X: Any, y: Any = None) -> Examples:
        if isinstance(X, Examples):
            return X
        assert self.preprocessor is not None
        rows = self.preprocessor(X)
        return Examples(rows, np.arange(len(rows)))

    def get_iterator(self, dataset: Examples, training: bool = False) -> Batches:
        size = self.batch_size * (self.execution.n_parts if training else 1)
        return Batches(dataset, size, torch.device(self.device), training, self.execution.processes)


def _is_blind(callback: Callback) -> bool:
    """Tell whether a callback that follows the batches is known to ignore their losses."""
    if type(callback) is LRScheduler:
        return callback.step_every == "epoch"
    return type(callback) in (AdaptiveDecay, BestEpoch, WarmupThenDecay, GradientNormClipping)
