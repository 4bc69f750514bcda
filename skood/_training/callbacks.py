"""Callbacks of skood's own, and how to copy the user's, which may hold live objects."""

import math
import pickle
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle
import torch
from skorch.callbacks import Callback

from skood._utils.torch_private import foreach

_FIGURES = ("train_loss", "valid_loss", "valid_acc", "valid_worst_group_acc")
_WARMUP_SHARE = 0.1
# Less decay does little in the few epochs that a network takes to overfit, and more flattens it.
_STRENGTHS = (0.0, 3.0, 9.0)
# A strength is judged after at least this many steps, so that it has had time to act.
_STEPS_PER_TRIAL = 40


class Progress(Callback):
    """Print the stage, the epoch and its figures."""

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        row = net.history[-1]
        figures = "  ".join(f"{name} {row[name]:.4f}" for name in _FIGURES if name in row)
        epoch = f"epoch {row['epoch']}/{max(net.max_epochs, row['epoch'])}"
        print(f"[{net.stage}] {epoch}  {figures}  {row['dur']:.1f} s", flush=True)


class WarmupThenDecay(Callback):
    """Raise the rate linearly over the first tenth of the steps, then lower it to 0."""

    def on_train_begin(self, net: Any, X: Any, **kwargs: Any) -> None:
        self.n_steps_ = net.max_epochs * len(net.get_iterator(X, training=True))
        self.step_ = 0
        self.peaks_ = [group["lr"] for group in net.optimizer_.param_groups]

    def on_batch_begin(self, net: Any, training: bool, **kwargs: Any) -> None:
        if not training:
            return
        self.step_ += 1
        warmup = math.ceil(_WARMUP_SHARE * self.n_steps_)
        left = (self.n_steps_ + 1 - self.step_) / (self.n_steps_ + 1 - warmup)
        for group, peak in zip(net.optimizer_.param_groups, self.peaks_, strict=True):
            group["lr"] = peak * min(self.step_ / warmup, left)


@dataclass(eq=False)
class AdaptiveDecay(Callback):
    """Shrink the weights, but not the biases, by `exp(-lr * strength)` at each step.

    The strength starts at 0, and stays as it is while the validation rows improve. When they get
    worse and the training loss falls, the network overfits, and the strength goes up. When both
    get worse, it comes down. So one run tries several strengths, in epochs that would otherwise
    be spent waiting to stop, and the choice of epoch is a choice of strength too.

    `score_key` names the method's own score in the history, if it has one beside the loss. The
    strength rises only after `patience` signs of overfitting in a row. A validation loss under
    `solved_loss` is no such sign.
    """

    score_key: str | None
    patience: int = 1
    solved_loss: float = 0.0

    def initialize(self) -> Self:
        self.level_ = self.n_steps_ = self.n_signs_ = 0
        self.last_trial_: dict[str, Any] | None = None
        return self

    def on_grad_computed(self, net: Any, **kwargs: Any) -> None:
        self.n_steps_ += 1
        if strength := _STRENGTHS[self.level_]:
            for group in net.optimizer_.param_groups:
                weights = [each for each in group["params"] if each.ndim > 1 and each.requires_grad]
                if weights:
                    with torch.no_grad():
                        foreach("mul_", weights, math.exp(-group["lr"] * strength))

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        net.history.record("extra_weight_decay", _STRENGTHS[self.level_])
        if self.n_steps_ < _STEPS_PER_TRIAL:
            return
        row, before = net.history[-1], self.last_trial_
        now = {
            "score": row[self.score_key] if self.score_key else 0.0,
            "valid_loss": row["valid_loss"],
            "train_loss": row["train_loss"],
        }
        self.n_steps_, self.last_trial_ = 0, now
        if before is None:
            return
        is_worse = now["valid_loss"] > max(before["valid_loss"], self.solved_loss)
        is_worse = is_worse and -math.inf < now["score"] <= before["score"]
        overfits = is_worse and now["train_loss"] < before["train_loss"]
        self.n_signs_ = self.n_signs_ + 1 if overfits else 0
        if self.n_signs_ >= self.patience:
            self.level_ = min(self.level_ + 1, len(_STRENGTHS) - 1)
        elif is_worse and not overfits:
            self.level_ = max(self.level_ - 1, 0)


def copy_callbacks(value: Any) -> Any:
    """Copy each callback in `value`, but not what it holds.

    A callback's state is then its fit's own, and what it writes still reaches the user's objects.
    """
    if isinstance(value, Callback):
        twin = object.__new__(type(value))
        twin.__dict__.update(vars(value))
        return twin
    return type(value)(map(copy_callbacks, value)) if type(value) in (list, tuple) else value


def live_objects(value: Any) -> list:
    """Return what the callbacks in `value` hold that cannot be stored, as a TensorBoard writer."""
    if isinstance(value, list | tuple):
        return [each for inner in value for each in live_objects(inner)]
    held = vars(value).values() if isinstance(value, Callback) else [value]
    return [each for each in held if not _can_be_stored(each)]


def _can_be_stored(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except (TypeError, RuntimeError, pickle.PicklingError):
        return False
    return True
