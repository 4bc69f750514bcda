"""Shuffled, stratified splits that keep each split group whole and shrink to fit tiny data."""

import copy
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from skood._evaluation.folds import Fold, deal, rank_clusters
from skood._inputs.data import Data

# With fewer validation rows, the choice of epoch would be a lottery.
MIN_VALIDATION_ROWS = 10
# A split group with more than this share of the rows is too much to lose from training.
_LARGEST_SPLIT_GROUP = 0.35


def hold_out(
    data: Data,
    positions: np.ndarray,
    fraction: float,
    rng: np.random.Generator,
    strata: np.ndarray | None = None,
    keep: np.ndarray | None = None,
) -> Fold:
    """Split `positions` for training and validation. The second part is empty on tiny data.

    Classes are kept in proportion, and `strata` within each class. Every class stays in training,
    and so does every value of `keep`.
    """
    group, rank = rank_clusters(*_strata_and_clusters(data, positions, strata), rng)
    small = np.bincount(group) <= max(_LARGEST_SPLIT_GROUP, fraction) * len(positions)
    ranks = np.sort(rank[small])
    n_held = min(max(round(fraction * len(rank)), 1), len(rank) - 1, len(ranks))
    # Evenly spaced ranks take the same share of every stratum.
    places = (np.arange(n_held) + rng.random()) * len(ranks) // max(n_held, 1)
    held = np.isin(rank, ranks[places.astype(int)])[group]

    y = data.y[positions]
    for codes in (y,) if keep is None else (y, keep[positions]):
        for lost in np.setdiff1d(codes, codes[~held]):
            held[group == group[codes == lost][0]] = False
    if held.sum() < MIN_VALIDATION_ROWS or len(np.unique(y[held])) < 2:
        held[:] = False
    return positions[~held], positions[held]


def make_folds(
    data: Data, cv: Any, rng: np.random.Generator, strata: np.ndarray | None = None
) -> list[Fold]:
    """Return (training, held-out) positions in which each active row is held out once."""
    positions = data.active
    if not isinstance(cv, Integral):
        return _check_folds(data, cv, rng)
    fold = deal(*_strata_and_clusters(data, positions, strata), int(cv), rng)
    return [(positions[fold != k], positions[fold == k]) for k in range(fold.max() + 1)]


def _strata_and_clusters(
    data: Data, positions: np.ndarray, strata: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    stratum = data.y if strata is None else data.y * (strata.max() + 1) + strata
    return stratum[positions], None if data.split_groups is None else data.split_groups[positions]


def _check_folds(data: Data, cv: Any, rng: np.random.Generator) -> list[Fold]:
    """Check the folds of the user's splitter, or list of splits."""
    splitter = copy.deepcopy(check_cv(cv))
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = int(rng.integers(2**32))
    uses_groups = splitter.get_metadata_routing().consumes("split", ["groups"])
    if uses_groups and data.given_split_groups is None:
        raise ValueError(f"cv={cv!r} splits by group. Pass those groups to fit as split_groups.")
    splits = splitter.split(
        np.zeros((len(data), 1)), data.y, data.given_split_groups if uses_groups else None
    )
    folds = [(np.asarray(train), np.asarray(held)) for train, held in splits]

    all_held = np.sort(np.concatenate([data.active[:0], *(held for _, held in folds)]))
    if not np.array_equal(all_held, np.arange(len(data))):
        raise ValueError(
            f"cv={cv!r} must hold out each row exactly once. Use an integer, or a k-fold splitter."
        )
    # The user's folds may part the copies of a row.
    groups = np.arange(len(data)) if data.given_split_groups is None else data.given_split_groups
    if any(np.intersect1d(groups[train], groups[held]).size for train, held in folds):
        raise ValueError(
            f"cv={cv!r} puts a row, or a unit of split_groups, on both sides of a split. Use an "
            "integer, or a splitter such as GroupKFold."
        )
    return [(train[data.weight[train] > 0], held[data.weight[held] > 0]) for train, held in folds]
