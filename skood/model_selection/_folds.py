"""The splits that every estimator shares."""

import copy
import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import (
    LeaveOneGroupOut,
    LeavePGroupsOut,
    StratifiedGroupKFold,
    StratifiedKFold,
)
from sklearn.utils.metadata_routing import get_routing_for_object

from skood.model_selection._candidates import seed_splitter

Fold = tuple[np.ndarray, np.ndarray]


def make_folds(
    cv: Any,
    seeds: list[int],
    X: Any,
    y: np.ndarray,
    groups: np.ndarray,
    split_groups: np.ndarray | None,
) -> dict[int, list[Fold]]:
    """Return the training and test positions for each seed. Both kinds of groups are codes."""
    if isinstance(cv, Integral):
        splits = [_stratified(int(cv), seed, y, groups, split_groups) for seed in seeds]
    elif hasattr(cv, "split") and not isinstance(cv, str | type):
        splits = [_from_splitter(cv, seed, X, y, groups, split_groups) for seed in seeds]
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
        seed: [_check(fold, len(y), split_groups) for fold in folds]
        for seed, folds in zip(seeds, splits, strict=True)
    }


def splits_by_groups(cv: Any, has_split_groups: bool) -> bool:
    """Tell whether `cv` is known to keep each of `groups` out of training while it tests it."""
    leaves_out = isinstance(cv, LeaveOneGroupOut | LeavePGroupsOut)
    return leaves_out or (not has_split_groups and _requests_groups(cv))


def _stratified(
    n_folds: int, seed: int, y: np.ndarray, groups: np.ndarray, split_groups: np.ndarray | None
) -> list[Fold]:
    n_available, kind = (
        (len(y), "rows") if split_groups is None else (split_groups.max() + 1, "split_groups")
    )
    if not 2 <= n_folds <= n_available:
        raise ValueError(
            f"cv must be from 2 to the number of {kind} ({n_available}); got {n_folds}."
        )
    classes = np.unique(y, return_inverse=True)[1]
    strata = classes + (classes.max() + 1) * (groups + 1)
    # A group's class that cannot reach every fold is stratified by its class alone.
    strata = np.where(np.bincount(strata)[strata] < n_folds, classes, strata)
    if split_groups is None:
        splitter = StratifiedKFold(n_folds, shuffle=True, random_state=seed)
    else:
        # Before scikit-learn 1.8, this splitter's own shuffle undoes the stratification.
        splitter = StratifiedGroupKFold(n_folds)
        split_groups = np.random.RandomState(seed).permutation(n_available).argsort()[split_groups]
    with warnings.catch_warnings():
        # Scores are pooled over the folds, so it does no harm if one lacks a stratum.
        warnings.filterwarnings("ignore", "The least populated class")
        return list(splitter.split(y, strata, split_groups))


def _from_splitter(
    cv: Any, seed: int, X: Any, y: np.ndarray, groups: np.ndarray, split_groups: np.ndarray | None
) -> list[Fold]:
    cv = copy.deepcopy(cv)
    seed_splitter(cv, seed)
    if splits_by_groups(cv, split_groups is not None):
        return list(cv.split(X, y, groups))
    # scikit-learn's other splitters warn if they are given groups.
    if _is_sklearns(cv) and not _requests_groups(cv):
        return list(cv.split(X, y, None))
    return list(cv.split(X, y, groups if split_groups is None else split_groups))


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
