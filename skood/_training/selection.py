"""Choose the epoch on validation rows, and restore it."""

import copy
import math
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from torch.nn import functional as F

from skood._training.batches import Batch
from skood._training.net import Net

# A smaller fall in the validation loss does not count as progress.
_TOLERANCE = 1e-4


class BestEpoch(Callback):
    """Keep the epoch with the lowest weighted validation loss.

    If validation batches have a "cell" (a class within a group), keep the one with the highest
    weighted accuracy in its worst cell, and use the loss to break ties. Training stops after
    `patience` epochs in which neither improved.
    """

    def __init__(self, patience: float = math.inf) -> None:
        self.patience = patience

    def initialize(self) -> "BestEpoch":
        self.best_epoch_ = self.last_progress_ = 0
        self.best_ = (-math.inf, -math.inf)
        self.lowest_loss_ = math.inf
        self.state_: dict[str, Any] = {}
        self.batches_: list[list[torch.Tensor]] = []
        return self

    def on_batch_end(self, net: Net, batch: Batch, training: bool, **step: Any) -> None:
        if not training:
            (inputs, y), logits = batch, step["y_pred"]
            losses = F.cross_entropy(logits, y, reduction="none")
            cells = [inputs["cell"]] if "cell" in inputs else []
            self.batches_.append([inputs["weight"], losses, logits.argmax(1) == y, *cells])

    def on_epoch_end(self, net: Net, **kwargs: Any) -> None:
        columns = (torch.cat(column).cpu().numpy() for column in zip(*self.batches_, strict=True))
        weight, losses, right, *cells = columns
        self.batches_ = []
        epoch = len(net.history)
        loss = float(np.average(losses, weights=weight))
        if not math.isfinite(loss):
            raise ValueError(
                f"The validation loss is not finite in epoch {epoch} of the {net.stage}. Lower "
                "lr, or scale the input."
            )
        net.history.record("valid_loss", loss)
        net.history.record("valid_acc", float(np.average(right, weights=weight)))
        worst = 0.0
        if cells:
            totals = np.bincount(cells[0], weight)
            worst = float(
                (np.bincount(cells[0], weight * right)[totals > 0] / totals[totals > 0]).min()
            )
            net.history.record("valid_worst_group_acc", worst)

        if worst > self.best_[0] or loss < self.lowest_loss_ - _TOLERANCE:
            self.last_progress_ = epoch
        net.history.record("valid_loss_best", loss < self.lowest_loss_)
        self.lowest_loss_ = min(loss, self.lowest_loss_)
        if (worst, -loss) > self.best_:
            self.best_, self.best_epoch_ = (worst, -loss), epoch
            self.state_ = copy.deepcopy(net.module_.state_dict())
        if epoch - self.last_progress_ >= self.patience:
            net.stop_requested_ = True

    def on_train_end(self, net: Net, **kwargs: Any) -> None:
        net.module_.load_state_dict(self.state_)
        self.state_ = {}
