"""Fit several estimators on the same folds and seeds, and compare them with a baseline."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_scalar
from skorch.helper import SliceDataset
from torch.utils.data import Dataset

from skood._evaluation.grouping import Grouping, positive_class
from skood._evaluation.metric import Metric, resolve_several
from skood._evaluation.predictions import Predictions
from skood._inputs.containers import as_container, has_index
from skood._inputs.groups import as_columns
from skood._inputs.images.sources import labels_of
from skood._inputs.labelling import check_indexes
from skood._inputs.nuisance import Nuisance, suspects_in
from skood.model_selection._candidates import Candidate, find_baseline, name_estimators
from skood.model_selection._comparison import Comparison
from skood.model_selection._fitting import fit_all, recording
from skood.model_selection._folds import make_folds, splits_by_groups
from skood.model_selection._scoring import Trial, Truth


def compare(
    estimators: Mapping[str, Any] | Sequence[Any],
    X: Any,
    y: Any,
    *,
    groups: Any,
    cv: Any = 5,
    seeds: int | Iterable[int] = 3,
    split_groups: Any = None,
    nuisance: Any = None,
    metric: str | Callable | Sequence | Mapping = "accuracy",
    by_class: bool | Literal["auto"] = "auto",
    overlapping: bool = False,
    baseline: str | None = None,
    n_jobs: int | None = None,
    verbose: int | Literal["auto"] = "auto",
) -> Comparison:
    """Compare classifiers by their worst group, on the same folds and seeds.

    Each seed's out-of-fold predictions are pooled and then scored. Each difference from the
    baseline gets a paired interval, which covers the draw of test rows and of seeds. It does not
    cover new groups, or other training data. It makes no difference whether metadata routing is on.

    Parameters
    ----------
    estimators : dict or list
        Classifiers by name, skood's or not, or Pipelines or searches around them. They are
        cloned. Those in a list are named for their classes.
    X : table, images or texts
        In any form that the estimators take.
    y : array-like of shape (n_samples,)
        The labels. None takes them from a Dataset of (image, label) items.
    groups : array-like of shape (n_samples,) or (n_samples, n_columns)
        The group of each row, such as its site, by which all estimators are scored. In training,
        it reaches only what requests it: BLOOD, GroupDRO, IRM and PI, a search's group scorer or
        group splitter, and any estimator with ``set_fit_request(groups=True)``.
    cv : int, splitter or iterable of (train, test), default=5
        A number gives folds that are shuffled by the seed, stratified by class and group, and keep
        `split_groups` and the copies of a row together. ``LeaveOneGroupOut()`` and
        ``LeavePGroupsOut`` leave out `groups`. Other splitters get `split_groups` if there are any,
        and otherwise `groups`.
    seeds : int or list of int, default=3
        The seeds, or how many to count from 0. Each sets every `random_state` that is None, in the
        estimators, their parts and `cv`.
    split_groups : array-like of shape (n_samples,), default=None
        The unit that no split may divide, such as the patient. The interval resamples whole units.
    nuisance : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
        Known nuisance values, or an audit's suspects, for each NURD, JTT, PoE and DFL that has no
        `biased_transform`.
        ``set_fit_request(nuisance=False)`` declines them.
    metric : str or callable, or a list or dict of them, default="accuracy"
        A scorer's name, a metric function or the result of ``make_scorer``, as in
        :func:`skood.metrics.make_group_scorer`. Several metrics share one set of fits, and a dict
        gives them names.
    by_class : bool or "auto", default="auto"
        Score each class within each group apart. "auto" does so for means over rows, such as
        accuracy and log loss, and not for metrics that compare classes, such as AUC and F1.
    overlapping : bool, default=False
        How to read the columns of `groups`. If True, each column marks the members of one
        group. If False, each combination of values is a group.
    baseline : str, default=None
        The name of the estimator to beat. None takes the first `ERMClassifier`, and raises an
        error if there is none.
    n_jobs : int, default=None
        The number of processes, as in scikit-learn.
    verbose : int or "auto", default="auto"
        "auto" says how many fits it will make, and shows a progress bar after 10 seconds. 1 shows
        the bar at once, and 0 shows nothing.

    Returns
    -------
    comparison : Comparison
        It prints as a table with a verdict. ``to_dict()`` gives the columns of a data frame, and
        ``plot(ax=None)`` draws the differences. The attributes are:

        verdict : str
            The outcome in words, such as "Nothing beat ERM on worst-group accuracy."
        winners : list of str
            The estimators whose whole interval is better than the baseline. The intervals are
            widened so that all hold together at 95%.
        by_group : GroupTable
            Each group's size, score and interval, for every estimator and metric. It prints as
            a table, and has ``to_dict()`` and ``plot()``.
        group_scores, group_intervals : dict
            By estimator, each group's mean score over the seeds, and its ``(low, high)``.
        predictions : dict
            By estimator and seed, the out-of-fold predictions in the order of the rows: a dict of
            the arrays `row`, `fold`, `y_pred` and, if the estimator has scores, `y_score`. With
            two classes, that is the score of the second in sorted order, whatever the metric.
        by_metric : dict
            The comparison on each metric alone. With several metrics, `winners`, `metric`,
            `group_scores`, `group_intervals` and ``plot`` are those of the first.
        warnings : dict
            By estimator, each warning and the number of fits that gave it.
        metric, baseline, seeds
            The metric's name, the baseline's name and the list of seeds.

    Raises
    ------
    RuntimeError
        If a fit or a prediction fails. It names the estimator, the seed and the fold.

    See Also
    --------
    skood.metrics.group_report : Every group's score, for one model.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skood.model_selection import compare
    >>> X, y = load_iris(return_X_y=True)
    >>> estimators = {"Bayes": GaussianNB(), "guessing": DummyClassifier()}
    >>> compare(estimators, X, y, groups=["north", "south"] * 75, baseline="Bayes").verdict
    'Nothing beat Bayes on worst-group accuracy. guessing did worse.'
    """
    named = name_estimators(estimators)
    baseline = find_baseline(named, baseline)
    seeds = _check_seeds(seeds)
    if overlapping not in (True, False):
        raise ValueError(f"overlapping must be True or False; got {overlapping!r}.")
    if overlapping and splits_by_groups(cv, split_groups is not None):
        raise ValueError(
            f"{type(cv).__name__} cannot leave out a group whose rows are in other groups too. "
            "With overlapping=True, pass a number of folds, or a list of (train, test) positions."
        )
    if verbose != "auto":
        check_scalar(verbose, "verbose", Integral, min_val=0)
    metrics = resolve_several(metric, Metric.for_estimators)
    groupings = [Grouping.check(each, by_class, overlapping, min_group_size=1) for each in metrics]

    check_indexes(X=X, y=y, groups=groups, split_groups=split_groups, nuisance=nuisance)
    X = X.tocsr() if issparse(X) else as_container(X, "X")
    groups = groups.tocsr() if issparse(groups) else as_container(groups, "groups")
    nuisance = as_container(nuisance, "nuisance")
    split_groups = as_container(split_groups, "split_groups")
    y = _check_labels(X, y)
    truth = Truth.check(X, y, groups, split_groups, overlapping)
    for measure, grouping in zip(metrics, groupings, strict=True):
        truth.check_scorable(measure, grouping)
    if nuisance is not None and not suspects_in(nuisance):
        Nuisance.read(nuisance, len(y), "nuisance")
    metadata = {"groups": groups, "split_groups": split_groups, "nuisance": nuisance}
    # A fold of a default index would no longer look like one.
    index = X.index if has_index(X) else range(len(y))
    metadata = {k: v.set_axis(index) if has_index(v) else v for k, v in metadata.items()}
    candidates = _make_candidates(named, [k for k, value in metadata.items() if value is not None])
    folds = make_folds(cv, seeds, X, truth)

    runs = fit_all(candidates, folds, X, y, metadata, metrics, n_jobs, verbose)
    trial = Trial(candidates, baseline, runs, truth, positive_class(metrics, np.unique(y)))
    with recording() as caught:
        first, *others = (
            trial.compare_on(*each, n_jobs) for each in zip(metrics, groupings, strict=True)
        )
    for warning in {str(each.message): each for each in caught}.values():
        warnings.warn(warning.message, stacklevel=2)
    return replace(first, _others=tuple(others))


def _check_seeds(seeds: Any) -> list[int]:
    values = range(int(seeds)) if isinstance(seeds, Integral) else seeds
    values = list(values) if isinstance(values, Iterable) else []
    are_valid = all(isinstance(seed, Integral) and 0 <= int(seed) < 2**32 for seed in values)
    if not (values and are_valid and len(set(values)) == len(values)):
        raise ValueError(
            "seeds must be a positive number of seeds, or a list of different integers from 0 to "
            f"2**32 - 1; got {seeds!r}."
        )
    return [int(seed) for seed in values]


def _check_labels(X: Any, y: Any) -> np.ndarray:
    if y is None:
        if not isinstance(X, Dataset | SliceDataset):
            raise ValueError("y is None. Pass the label of each row.")
        y = labels_of(X)
    as_columns(y, n_rows=X.shape[0] if hasattr(X, "shape") else len(X), name="y")
    return Predictions.labels(y)


def _make_candidates(named: dict[str, Any], given: list[str]) -> dict[str, Candidate]:
    candidates = {name: Candidate.of(name, estimator, given) for name, estimator in named.items()}
    taken = {source for each in candidates.values() for source in each.arguments.values()}
    if "nuisance" in given and "nuisance" not in taken:
        raise ValueError(
            "nuisance was given, but no estimator takes it. It goes to each NURD, JTT, PoE and "
            "DFL that has no biased_transform. Add one, or leave nuisance out."
        )
    return candidates
