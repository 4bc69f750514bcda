"""Weight decay that follows the validation rows."""

import math
from typing import Any

import torch
from skorch.callbacks import Callback

from skood._utils.torch_private import foreach

# Less does little in the few epochs that a network takes to overfit, and more flattens it.
_STRENGTHS = (0.0, 3.0, 9.0)
# A strength is judged after at least this many steps, so that it has had time to act.
_STEPS_PER_TRIAL = 40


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

    def __init__(self, score_key: str | None, patience: int = 1, solved_loss: float = 0.0) -> None:
        self.score_key = score_key
        self.patience = patience
        self.solved_loss = solved_loss

    def initialize(self) -> "AdaptiveDecay":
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
