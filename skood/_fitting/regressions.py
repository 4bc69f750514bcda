"""Exact linear models of one table: choose each one's penalty on held-out rows, and fit it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse

from skood._evaluation.folds import Fold
from skood._fitting.prevalence import Scored, matching_offsets
from skood._inputs.data import Data
from skood._training.solver import Design, solve

# As shares of the columns' total variance. The path ends once no held-out loss has fallen for
# `_PATIENCE` of them.
PENALTIES = np.logspace(-1, -8, 15).tolist()
_PATIENCE = 2
_ROUGH, _EXACT = 1e-5, 1e-7
_LOGITS_AT_ONCE = 2**23
# The columns have a size of about 1, so less than this is the rounding error of constant ones.
_NO_VARIANCE = 1e-9
# The logit of a held-out row's own class, if its fold had no row of that class to learn from.
_UNLEARNED = -5

# From the held-out rows' logits to some figures, of which a higher "score" is better.
Judge = Callable[[np.ndarray], dict[str, Any]]


class Loss(NamedTuple):
    """The rows' `weight`, and an `offset` to their logits or else `covariates` that fit its part.

    Under the weights `balanced`, the shortcut says nothing about the label. The model's own logits,
    which have neither offset nor covariates, should suit those.
    """

    weight: np.ndarray
    balanced: np.ndarray
    offset: np.ndarray | None = None
    covariates: np.ndarray | None = None

    def followed_by(self, balanced: np.ndarray) -> "Loss":
        """Add rows that have these `balanced` weights, and never train."""

        def longer(values: Any) -> Any:
            rest = np.zeros((len(balanced), *np.shape(values)[1:]), dtype=np.float32)
            return values if values is None or not len(rest) else np.concatenate([values, rest])

        more = np.concatenate([self.balanced, balanced])
        return Loss(longer(self.weight), more, longer(self.offset), longer(self.covariates))


class Tuned(NamedTuple):
    """A `penalty` and its held-out `logits`. They include `shift`, as those of its fit must.

    `history` has the figures of each penalty that was tried.
    """

    penalty: float
    logits: np.ndarray
    shift: np.ndarray
    history: list[dict[str, Any]]


def untuned_penalty(n_rows: int) -> float:
    """Return the penalty for when no rows can be held out."""
    return 0.1 / n_rows


def by_loss(y: np.ndarray, weight: np.ndarray) -> Judge:
    return lambda logits: {"score": -Scored(logits, y, weight).loss()}


class Regressions:
    """`X` has the rows of `data`, and then those of any `others`, which are only predicted.

    It is a sparse matrix, or a tensor, which is changed in place.
    """

    def __init__(self, X: Any, data: Data, others: Data | None, device: torch.device) -> None:
        self.y = np.concatenate([data.y, others.y]) if others else data.y
        self.n_classes, self.device = data.n_classes, device
        self.X, self.mean, size = _prepared(X, data, device)
        self.size = size if size > _NO_VARIANCE else 1.0
        self._designs: dict[int, tuple[Design, Any]] = {}

    def tune(
        self,
        losses: Sequence[Loss],
        judges: Sequence[Judge],
        folds: Sequence[Fold],
        penalties: Sequence[float] = PENALTIES,
    ) -> list[Tuned]:
        """Give each loss the penalty that its judge prefers. The logits go fold by fold."""
        size = max(len(self.y), self.X.shape[1]) * len(folds) * (self.n_classes - 1)
        n_at_once = max(1, _LOGITS_AT_ONCE // size)
        order = sorted(range(len(losses)), key=lambda k: id(losses[k].covariates))
        tuned: dict[int, Tuned] = {}
        for _, alike in groupby(order, lambda k: id(losses[k].covariates)):
            numbers = list(alike)
            for start in range(0, len(numbers), n_at_once):
                batch = numbers[start : start + n_at_once]
                own = [losses[k] for k in batch], [judges[k] for k in batch]
                tuned |= zip(batch, self._tune_together(*own, folds, penalties), strict=True)
        return [tuned[k] for k in range(len(losses))]

    def fit(self, loss: Loss, penalty: float) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the weights and biases of a layer that is trained on all the rows.

        With covariates, the biases still lack the `shift` that `tune` finds.
        """
        design = self._design(loss)
        down = partial(solve, design, self.y, loss.weight[None], self._offsets([loss], 1))
        *_, rough = down([30 * penalty, penalty], _ROUGH)
        (exact,) = down([penalty], _EXACT, rough.w)
        weight, bias = design.as_layer(exact.w[0])
        return weight.cpu(), (bias - weight @ self.mean).cpu()

    def predict(self, loss: Loss, penalty: float, folds: Sequence[Fold]) -> np.ndarray:
        """Return the held-out logits at one penalty, fold by fold."""
        *_, ((logits, _),) = self._path([loss], folds, [30 * penalty, penalty])
        return logits

    def _tune_together(
        self, losses: list[Loss], judges: list[Judge], folds: Sequence[Fold], penalties: Sequence
    ) -> list[Tuned]:
        held = np.concatenate([each for _, each in folds])
        y, none = self.y[held], np.zeros(self.n_classes)
        best = [Tuned(penalties[0], none, none, []) for _ in losses]
        own_losses: list[list[float]] = []
        for penalty, step in zip(penalties, self._path(losses, folds, penalties), strict=True):
            own_losses.append([])
            for k, (loss, (logits, train_loss)) in enumerate(zip(losses, step, strict=True)):
                shift, history = none, best[k].history
                if loss.covariates is not None:
                    shift = matching_offsets(Scored(logits, y, loss.balanced[held]), none)
                figures = {"penalty": penalty, "train_loss": train_loss} | judges[k](logits + shift)
                if all(figures["score"] > earlier["score"] for earlier in history):
                    best[k] = Tuned(penalty, logits + shift, shift, history)
                history.append(figures)
                own_losses[-1].append(_own_loss(loss, logits + shift, y, held))
            if np.argmin(own_losses, axis=0).max() < len(own_losses) - _PATIENCE:
                break
        return best

    def _path(
        self, losses: list[Loss], folds: Sequence[Fold], penalties: Sequence[float]
    ) -> Iterator[list[tuple[np.ndarray, float]]]:
        """Yield, for each penalty, each loss's held-out logits and its value in training."""
        design, held = self._design(losses[0]), np.concatenate([each for _, each in folds])
        fold, y = np.repeat(np.arange(len(folds)), [len(each) for _, each in folds]), self.y[held]
        trains = np.array([np.bincount(each, minlength=len(self.y)) > 0 for each, _ in folds])
        is_learned = np.array([np.bincount(self.y, each, self.n_classes) > 0 for each in trains])
        is_new = ~is_learned[fold, y]
        places = torch.from_numpy(fold * len(self.y) + held).to(self.device)

        weights = np.array([self._in_fold(each.weight, t) for each in losses for t in trains])
        offsets = self._offsets(losses, len(folds))
        for solution in solve(design, self.y, weights, offsets, penalties, _ROUGH):
            by_fold = design.predictions(solution).unflatten(0, (len(losses), -1))
            at_held = by_fold.transpose(1, 2).flatten(2).index_select(2, places)
            found = at_held.numpy(force=True).astype(np.float64)
            found = np.concatenate([-found, found], axis=1) / 2 if self.n_classes == 2 else found
            found[..., is_new] = _UNLEARNED * (np.arange(self.n_classes)[:, None] == y[is_new])
            means = solution.losses.reshape(len(losses), -1).mean(axis=1).tolist()
            yield list(zip(found.transpose(0, 2, 1), means, strict=True))

    def _in_fold(self, weight: np.ndarray, trains: np.ndarray) -> np.ndarray:
        """Keep the classes' shares, or the folds' biases would swamp strongly penalised logits."""
        whole, own = (np.bincount(self.y, each) for each in (weight, weight * trains))
        return weight * trains * (whole / np.where(own > 0, own, 1))[self.y]

    def _design(self, loss: Loss) -> Design:
        if (key := id(loss.covariates)) not in self._designs:
            design = Design(self.X, self.size, self.device, loss.covariates)
            self._designs[key] = design, loss.covariates  # While they are held, their id is theirs.
        return self._designs[key][0]

    def _offsets(self, losses: list[Loss], n_folds: int) -> np.ndarray:
        none = np.zeros((self.n_classes, 1), dtype=np.float32)
        offsets = [
            none if each.offset is None or each.covariates is not None else each.offset.T
            for each in losses
        ]
        return np.repeat(np.broadcast_arrays(*offsets), n_folds, axis=0)


def _prepared(X: Any, data: Data, device: torch.device) -> tuple[Any, torch.Tensor, float]:
    """Return `X` for the solver, the mean that it has lost, and its active rows' total variance.

    A row of weight 0 may hold anything, and is emptied.
    """
    is_kept = np.r_[data.weight > 0, np.ones(X.shape[0] - len(data), dtype=bool)]
    if sparse.issparse(X):
        table = X[data.active].astype(np.float64)
        size = table.power(2).sum() / len(data.active) - np.square(table.mean(axis=0)).sum()
        emptied = X if is_kept.all() else X.multiply(is_kept[:, None]).tocsr()
        return emptied, torch.zeros(X.shape[1], device=device), float(size)
    X = X.to(device).index_fill_(0, torch.from_numpy(np.flatnonzero(~is_kept)).to(device), 0)
    mean = X[: len(data)].sum(dim=0) / len(data.active)
    lengths = torch.linalg.vector_norm(X.sub_(mean), dim=1).cpu()
    return X, mean, float(lengths[data.active].square().mean())


def _own_loss(loss: Loss, logits: np.ndarray, y: np.ndarray, held: np.ndarray) -> float:
    if not loss.weight[held].any():  # These rows come from elsewhere, and have no offset.
        return Scored(logits, y, loss.balanced[held]).loss()
    offset = 0 if loss.offset is None else loss.offset[held]
    return Scored(logits + offset, y, loss.weight[held]).loss()
