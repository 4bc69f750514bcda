"""skood's own callbacks, and how to copy the user's, which may hold live objects."""

import copy
import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import cloudpickle
import torch
from skorch.callbacks import Callback
from torch.nn import functional as F

from skood._training.batches import Batch
from skood._utils.torch_private import foreach

# A smaller fall in the validation loss does not count as progress.
_TOLERANCE = 1e-4
_SHRINKAGE_ROWS = 10
# Below this training loss, even the hardest rows have been learned.
_NOTHING_LEFT = 0.01
_FIGURES = ("train_loss", "valid_loss", "valid_acc", "valid_worst_group_acc")
_WARMUP_SHARE = 0.1
# Less decay does little in the few epochs that a network takes to overfit, and more flattens it.
_STRENGTHS = (0.0, 3.0, 9.0)
# A strength is judged after at least this many steps, so that it has had time to act.
_STEPS_PER_TRIAL = 40


class Validated(NamedTuple):
    """An epoch's output on all validation rows, and its row of the history so far."""

    logits: torch.Tensor
    y: torch.Tensor
    weight: torch.Tensor
    environment: torch.Tensor
    figures: dict[str, Any]
    offset: torch.Tensor | None = None
    plain_weight: torch.Tensor | None = None


class Rule(NamedTuple):
    """A score for an epoch, where higher is better. The history records it under `key`.

    Minus infinity means that it is too early to judge, or to stop.
    """

    name: str
    key: str
    score: Callable[[Validated], float]
    needs_groups: bool = True


def _worst_group_accuracy(epoch: Validated) -> float:
    cell = epoch.environment * epoch.logits.shape[1] + epoch.y
    totals = cell.bincount(epoch.weight)
    right = cell.bincount(epoch.weight * (epoch.logits.argmax(dim=1) == epoch.y))
    return float((right / totals)[totals > 0].min())


def _mean_and_worst_loss(epoch: Validated) -> float:
    """Return minus a blend of the whole loss and that of the worst class in the worst group.

    A rare class has a handful of validation rows in each group. The worst of such groups is mostly
    luck, so each is drawn towards its class's loss, and the worst has only one class's say.
    """
    y, weight = epoch.y, epoch.weight
    losses = weight * F.cross_entropy(epoch.logits, y, reduction="none")
    n_classes = epoch.logits.shape[1]
    cells, cell = (epoch.environment * n_classes + y).unique(return_inverse=True)
    of_class = (y.bincount(losses) / y.bincount(weight))[cells % n_classes]
    totals = cell.bincount(weight)
    n_rows = totals.square() / cell.bincount(weight.square())
    of_cell = of_class.lerp(cell.bincount(losses) / totals, n_rows / (n_rows + _SHRINKAGE_ROWS))
    return -float((losses.sum() / weight.sum()).lerp(of_cell.nan_to_num().max(), 1 / n_classes))


def _usual_or_reversed_loss(epoch: Validated) -> float:
    """Return the higher of the losses with the shortcuts as they are, and reversed.

    The `offset` says which class they point to. How far the logits follow it within the classes
    says what they would be if it pointed to the other classes.
    """
    logits, y, offset, weight = epoch.logits, epoch.y, epoch.offset, epoch.plain_weight
    assert offset is not None
    assert weight is not None
    offset, share = offset - offset.mean(dim=1, keepdim=True), weight / weight.sum()
    members = F.one_hot(y.unique(return_inverse=True)[1]).to(share.dtype)
    means = (members.T * share) @ offset / (share @ members)[:, None]
    usual = members @ means
    others = (means.sum(dim=0) - usual) / max(len(means) - 1, 1)
    rests = offset - usual
    slope = share @ (rests * logits).sum(dim=1) / (share @ rests.square().sum(dim=1) + 1e-6)
    both = logits, logits + slope * (others - usual)
    return -max(float(share @ F.cross_entropy(each, y, reduction="none")) for each in both)


def _worst_training_group(epoch: Validated) -> float:
    accuracies = [value for value in epoch.figures["group_accuracies"] if not math.isnan(value)]
    return min([epoch.figures["valid_acc"], *accuracies])


WORST_TRAINING_GROUP = Rule(
    "worst training-group or validation accuracy",
    "worst_acc",
    _worst_training_group,
    needs_groups=False,
)
MEAN_AND_WORST_LOSS = Rule(
    "mean and worst-group loss", "valid_neg_mean_and_worst_loss", _mean_and_worst_loss, False
)
# Under weights that cancel several shortcuts, a handful of rows would choose the epoch.
USUAL_OR_REVERSED_LOSS = Rule(
    "usual or reversed loss", "valid_neg_usual_or_reversed_loss", _usual_or_reversed_loss, False
)
WORST_GROUP = Rule("worst-group accuracy", "valid_worst_group_acc", _worst_group_accuracy)


@dataclass(eq=False)
class BestEpoch(Callback):
    """Keep the epoch that is best by `rule`, and among equals by the weighted validation loss.

    Training stops after `patience` epochs in which neither improved. The loss has improved when
    it has fallen by `least_fall` of itself since it last did so. While it is under `solved_loss`,
    training goes on for as long as the training rows have something left to teach.
    """

    rule: Rule | None = None
    patience: float = math.inf
    least_fall: float = 0.0
    solved_loss: float = 0.0

    def initialize(self) -> Self:
        self.best_epoch_ = self.last_progress_ = 0
        self.best_ = (-math.inf, -math.inf)
        self.lowest_loss_, self.highest_accuracy_ = math.inf, -math.inf
        self.loss_to_beat_ = math.inf
        self.state_: dict[str, Any] = {}
        self.batches_: list[tuple[torch.Tensor, ...]] = []
        return self

    def on_batch_end(self, net: Any, batch: Batch, training: bool, **step: Any) -> None:
        if not training:
            inputs, y = batch
            more = (inputs[name] for name in ("rule_offset", "rule_weight") if name in inputs)
            self.batches_.append(
                (step["y_pred"], y, inputs["weight"], inputs.get("environment", y), *more)
            )

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        logits, y, weight, environment, *more = (
            torch.cat(column).cpu() for column in zip(*self.batches_, strict=True)
        )
        self.batches_ = []
        epoch, share = len(net.history), weight / weight.sum()
        loss = float(share @ F.cross_entropy(logits, y, reduction="none"))
        if not math.isfinite(loss):
            raise net.not_finite("validation loss")
        guesses, figures = logits.argmax(dim=1), net.history[-1]
        accuracy = float(share @ (guesses == y).float())
        totals, right = y.bincount(weight), y.bincount(weight * (guesses == y))
        figures.update(
            valid_loss=loss,
            valid_loss_best=loss < self.lowest_loss_,
            valid_acc=accuracy,
            valid_acc_best=accuracy > self.highest_accuracy_,
            valid_balanced_acc=float((right / totals)[totals > 0].mean()),
            valid_predictions=guesses.bincount(minlength=logits.shape[1]).tolist(),
        )
        self.highest_accuracy_ = max(accuracy, self.highest_accuracy_)
        score = 0.0
        if self.rule:
            score = self.rule.score(Validated(logits, y, weight, environment, figures, *more))
            figures[self.rule.key] = score

        if has_fallen := loss < min(self.lowest_loss_ - _TOLERANCE, self.loss_to_beat_):
            self.loss_to_beat_ = loss * (1 - self.least_fall)
        is_unfinished = loss < self.solved_loss and figures["train_loss"] > _NOTHING_LEFT
        if score == -math.inf or score > self.best_[0] or has_fallen or is_unfinished:
            self.last_progress_ = epoch
        self.lowest_loss_ = min(loss, self.lowest_loss_)
        if (score, -loss) > self.best_:
            self.best_, self.best_epoch_ = (score, -loss), epoch
            self.state_ = copy.deepcopy(net.module_.state_dict())
        if epoch - self.last_progress_ >= self.patience:
            net.stop_requested_ = True

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        net.module_.load_state_dict(self.state_)
        self.state_ = {}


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
        now = {name: row[name] for name in ("valid_loss", "train_loss")}
        now["score"] = row[self.score_key] if self.score_key else 0.0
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
