"""Shortcuts that have no name, because they are spread over many pixels or features.

A shortcut such as a colour divides the rows into clusters, one for each class. k-means finds them
if it starts from the easiest way to tell the classes apart, and works on whitened features. There a
blend of several things is less compact than any one of them, so it settles on one.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.linalg import eigh

from skood._evaluation.folds import Fold
from skood._fitting.linear import Summary
from skood._inputs.data import Data
from skood._inputs.rows import Rows
from skood._methods.blood.clues import Clue
from skood._methods.blood.stability import Sites

_MAX_AXES, _MIN_AXES, _ROWS_PER_AXIS = 256, 16, 20
# Axes with less variance than this are mostly noise, which whitening must not magnify.
_RIDGE, _PENALTY = 0.01, 4
_MAX_STEPS, _SETTLED = 30, 0.002
# The share of the variance that lies between clusters. Halves of a normal distribution have 0.64.
_DISTINCT = 0.8
_MAX_MISSES = 2


class Axes:
    """The rows' principal components, whitened, with the classes counted equally."""

    def __init__(self, data: Data) -> None:
        self.summary = Summary(data)
        table, weight = self.summary.table, data.weight / data.prior[data.y]
        self.weight = weight / weight.sum()
        share = torch.tensor(self.weight, dtype=torch.float32)
        self.mean = share @ table
        scaled = (table - self.mean).mul_(share.sqrt()[:, None])
        width = table.shape[1]
        count = min(width, int(np.clip(len(data) // _ROWS_PER_AXIS, _MIN_AXES, _MAX_AXES)))
        # torch's solver can fail on a table with many constant columns.
        variances, vectors = eigh(scaled.T @ scaled, subset_by_index=(width - count, width - 1))
        self.variances = variances.clip(min=0) + _RIDGE
        self.rotation = torch.from_numpy(vectors / np.sqrt(self.variances))
        self.table = self._rotated(table)

    def of(self, rows: Rows) -> np.ndarray:
        return self._rotated(self.summary.of(rows))

    def held_out_logits(self, table: np.ndarray, data: Data, folds: list[Fold]) -> np.ndarray:
        """Fit a ridge regression to a `table` on these axes, without each fold in turn."""
        share = (data.weight / data.weight.sum()).astype(np.float32)[:, None]
        table, root = table - share.T @ table, np.sqrt(share)
        X, targets = root * table, root * np.eye(data.n_classes, dtype=np.float32)[data.y]
        penalties = _RIDGE + _PENALTY * np.sum(share**2) * self.variances.sum() / self.variances
        gram, moments = X.T @ X + np.diag(penalties), X.T @ targets
        logits = np.zeros(targets.shape)
        for _, held in folds:
            own = X[held]
            weights = np.linalg.solve(gram - own.T @ own, moments - own.T @ targets[held])
            logits[held] = table[held] @ weights
        return logits

    def _rotated(self, table: torch.Tensor) -> np.ndarray:
        return (table @ self.rotation - self.mean @ self.rotation).numpy()

    def centres(self, labels: np.ndarray, count: int, table: np.ndarray) -> np.ndarray:
        shares = (labels == np.arange(count)[:, None]) * self.weight.astype(np.float32)
        return shares @ table / shares.sum(axis=1, keepdims=True).clip(min=1e-30)


def peeled(axes: Axes, sites: Sites, limit: int) -> Iterator[Clue]:
    """Peel the patterns off one by one. Each search starts from what the earlier ones leave."""
    y, n_classes = sites.data.y, sites.data.n_classes
    left, n_misses = axes.table, 0
    earlier: list[np.ndarray] = []
    while len(earlier) < limit + _MAX_MISSES and n_misses < _MAX_MISSES:
        # Gradient descent learns the axes with the most variance first.
        easiest = sites.class_means(left) * axes.variances
        scores = left @ easiest.T.astype(np.float32)
        clusters = _nearest(scores - axes.weight @ scores, axes.centres(y, n_classes, scores))
        for _ in range(_MAX_STEPS):
            centres, before = axes.centres(clusters, n_classes, axes.table), clusters
            clusters = _nearest(axes.table, centres)
            if axes.weight @ (clusters != before) < _SETTLED:
                break
        distinctness = axes.weight @ np.square(centres).sum(axis=1)[clusters] / (n_classes - 1)
        scores = axes.table @ centres.T
        is_new = all(np.mean(clusters == each) < 0.98 for each in earlier)
        if is_kept := is_new and distinctness > _DISTINCT:
            yield Clue(None, clusters, partial(_clusters, axes, centres), scores, distinctness)
        n_misses += not is_kept
        earlier.append(clusters)
        left = sites.without(left, scores)


def direction(axes: Axes, sites: Sites) -> Clue:
    """Return whatever predicts the label, for rows that are meant to hold only the shortcut."""
    centres = sites.class_means(axes.table).astype(np.float32)
    if len(centres) > 2:
        measure = partial(_clusters, axes, centres)
        return Clue(None, _nearest(axes.table, centres), measure, axes.table @ centres.T)
    line = (centres[1] - centres[0]).astype(float)
    return Clue(None, axes.table @ line, lambda rows: axes.of(rows) @ line)


def _clusters(axes: Axes, centres: np.ndarray, rows: Rows) -> np.ndarray:
    return _nearest(axes.of(rows), centres)


def _nearest(table: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (centres @ table.T - np.square(centres).sum(axis=1, keepdims=True) / 2).argmax(axis=0)
