"""The splits that every estimator shares."""

import copy
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, LeavePGroupsOut
from sklearn.utils.metadata_routing import get_routing_for_object

from skood._evaluation.folds import Fold, deal
from skood.model_selection._candidates import seed_splitter
from skood.model_selection._scoring import Truth


def make_folds(cv: Any, seeds: list[int], X: Any, truth: Truth) -> dict[int, list[Fold]]:
    """Return the training and test positions for each seed."""
    if isinstance(cv, Integral):
        splits = [_stratified(int(cv), seed, truth) for seed in seeds]
    elif hasattr(cv, "split") and not isinstance(cv, str | type):
        splits = [list(_from_splitter(cv, seed, X, truth)) for seed in seeds]
    elif isinstance(cv, Iterable) and not isinstance(cv, str):
        splits = [list(cv)] * len(seeds)
    else:
        raise TypeError(
            "cv must be a number of folds, a splitter such as LeaveOneGroupOut(), or a list of "
            f"(train, test) positions; got {cv!r}."
        )
    if not all(splits):
        raise ValueError("cv gave no splits. A generator of splits can be used only once.")
    return {
        seed: [_check(fold, len(truth.y), truth.split_groups) for fold in folds]
        for seed, folds in zip(seeds, splits, strict=True)
    }


def splits_by_groups(cv: Any, has_split_groups: bool) -> bool:
    """Tell whether `cv` is known to keep each of `groups` out of training while it tests it."""
    leaves_out = isinstance(cv, LeaveOneGroupOut | LeavePGroupsOut)
    return leaves_out or (not has_split_groups and _requests_groups(cv))


def _stratified(n_folds: int, seed: int, truth: Truth) -> list[Fold]:
    n_clusters = truth.clusters.max() + 1
    if not 2 <= n_folds <= n_clusters:
        kind = "rows" if truth.split_groups is None else "split_groups"
        raise ValueError(
            f"cv must be from 2 to the number of {kind} ({n_clusters}); got {n_folds}."
        )
    # By class first, so that a class is spread evenly however small its part in each group.
    cells = np.unique(truth.y, return_inverse=True)[1] * (truth.codes.max() + 1) + truth.codes
    fold = deal(cells, truth.clusters, n_folds, np.random.default_rng(seed))
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_folds)]


def _from_splitter(cv: Any, seed: int, X: Any, truth: Truth) -> Iterable[Fold]:
    cv = copy.deepcopy(cv)
    seed_splitter(cv, seed)
    # scikit-learn's other splitters warn if they are given groups.
    if _is_sklearns(cv) and not _requests_groups(cv):
        return cv.split(X, truth.y, None)
    by_groups = truth.split_groups is None or splits_by_groups(cv, has_split_groups=True)
    return cv.split(X, truth.y, truth.codes if by_groups else truth.split_groups)


def _requests_groups(cv: Any) -> bool:
    return _is_sklearns(cv) and bool(get_routing_for_object(cv).split.requests.get("groups"))


def _is_sklearns(cv: Any) -> bool:
    return type(cv).__module__.startswith("sklearn.")


def _check(fold: Any, n_rows: int, split_groups: np.ndarray | None) -> Fold:
    try:
        train, test = (np.arange(n_rows)[np.asarray(side)] if len(side) else side for side in fold)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"cv must give (train, test) pairs of positions among the {n_rows} rows: {error}"
        ) from error
    if not (len(train) and len(test)):
        raise ValueError("cv gave a fold with no training rows or no test rows. Use fewer folds.")
    if shared := np.intersect1d(train, test).size:
        raise ValueError(f"cv gave a fold that tests on {shared} of its own training rows.")
    if split_groups is not None and (
        shared := np.intersect1d(split_groups[train], split_groups[test]).size
    ):
        raise ValueError(
            f"cv puts {shared} of the split_groups on both sides of a fold, so the test rows "
            "would leak. Pass a number of folds or a splitter such as GroupKFold. To leave one "
            "group out, each of the split_groups must lie within one group."
        )
    return train, test
