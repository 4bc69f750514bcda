"""Two linear models that relabel each other's rows until both follow the easiest pattern.

A coin gives each row to one twin. At each step, each twin takes a gradient step on its own rows
under the current labels, with the classes weighted equally. Then the other twin's top class, of
probability p, replaces a row's label with probability (p - 1/K) * K / (K - 1).
"""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from skood._inputs.data import Data
from skood._utils.seeding import Seed

# A pair of twins trains at each learning rate. They share one pass over the rows at each step.
_RATES = torch.tensor([1e-3, 1e-2, 1e-1])
_STEPS, _MOMENTUM = 100, 0.9
_MAX_ROWS = 10_000


class Twins(NamedTuple):
    """`weight` has the shape (n_features, 2, n_classes), and `bias` (2, n_classes)."""

    weight: torch.Tensor
    bias: torch.Tensor

    def guesses(self, X: torch.Tensor, y: np.ndarray) -> np.ndarray:
        """Return each row's own label if both twins agree with it, and else a dissenter's class."""
        first, second = (torch.tensordot(X, self.weight, 1) + self.bias).argmax(dim=2).numpy().T
        return np.where(first != y, first, second)


def fit_twins(X: torch.Tensor, data: Data, seed: Seed) -> list[Twins]:
    """Return the pairs whose groups are usable, or else one. The first changed the most labels."""
    rows = np.sort(seed.child("rows").numpy().permutation(data.active)[:_MAX_ROWS])
    X, y, weight = X[rows], data.y[rows], torch.tensor(data.weight[rows], dtype=torch.float32)
    pairs, n_changed = _train(X, torch.tensor(y), weight, data.n_classes, seed)
    pairs = [pairs[k] for k in np.argsort(-n_changed, kind="stable")]
    return [pair for pair in pairs if _has_usable_groups(y, pair.guesses(X, y) != y)] or pairs[:1]


def _has_usable_groups(y: np.ndarray, is_minority: np.ndarray) -> bool:
    """Twins that have drifted into guessing change many labels too."""
    shares = np.array([is_minority[y == k].mean() for k in np.unique(y)])
    by_guessing = 1 - 1 / len(shares)
    return bool(shares.min() > 0 and shares.max() < 1 and shares.mean() < 0.9 * by_guessing)


def _train(
    X: torch.Tensor, y: torch.Tensor, row_weight: torch.Tensor, K: int, seed: Seed
) -> tuple[list[Twins], np.ndarray]:
    """The axes are the rates, the twins, the classes, and the rows or the features."""
    generator = torch.Generator().manual_seed(seed.child("coins").value)
    is_first = torch.rand(len(X), generator=generator) < 0.5
    own_weight = torch.stack([is_first, ~is_first])[:, None] * row_weight
    X = F.pad(X, (0, 1), value=1.0)
    weight, velocity = torch.zeros(2, len(_RATES), 2, K, X.shape[1])
    labels, classes = y.repeat(len(_RATES), 1), torch.arange(K)[:, None]
    for _ in range(_STEPS):
        proba = (weight @ X.T).softmax(dim=2)
        one_hot = (labels[:, None, None] == classes).float()
        share = own_weight * one_hot
        share = (share / (K * share.sum(dim=3, keepdim=True)).clamp(min=1e-30)).sum(2, keepdim=True)
        velocity = _MOMENTUM * velocity + (share * (proba - one_hot)) @ X
        weight = weight - _RATES[:, None, None, None] * velocity

        p, top = torch.where(is_first, proba[:, 1], proba[:, 0]).max(dim=1)
        is_changed = torch.rand(p.shape, generator=generator) < (p - 1 / K) * K / (K - 1)
        labels = torch.where(is_changed, top, labels)
    pairs = [Twins(each[..., :-1].permute(2, 0, 1), each[..., -1]) for each in weight]
    return pairs, (labels != y).sum(dim=1).numpy()
