"""Fit several estimators on the same folds and seeds, and compare them with a baseline."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.parallel import Parallel, delayed
from skorch.helper import SliceDataset
from torch.utils.data import Dataset

from skood._inputs.containers import as_container
from skood._inputs.groups import as_columns, as_columns_with_gaps, encode_groups
from skood._inputs.images.detection import labels_of
from skood.metrics._grouping import Grouping
from skood.metrics._metric import Metric
from skood.metrics._predictions import Predictions
from skood.model_selection._candidates import Candidate, find_baseline, name_estimators
from skood.model_selection._comparison import CONFIDENCE_LEVEL, Comparison
from skood.model_selection._fitting import Fit, count_warnings, fit_and_predict, recording
from skood.model_selection._folds import Fold, make_folds
from skood.model_selection._interval import WorstScore
from skood.model_selection._pooling import Pooled
from skood.model_selection._summary import mean_by_group, summarise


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
    metric: str | Callable = "accuracy",
    by_class: bool | Literal["auto"] = "auto",
    baseline: str | None = None,
    n_jobs: int | None = None,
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
        `split_groups` whole. ``LeaveOneGroupOut()`` and ``LeavePGroupsOut`` leave out `groups`.
        Other splitters get `split_groups` if there are any, and otherwise `groups`.
    seeds : int or list of int, default=3
        The seeds, or how many to count from 0. Each sets every `random_state` that is None, in the
        estimators, their parts and `cv`.
    split_groups : array-like of shape (n_samples,), default=None
        The unit that no split may divide, such as the patient. The interval resamples whole units.
    nuisance : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
        Known nuisance values, for each NURD, JTT, PoE and DFL that has no `biased_transform`.
        ``set_fit_request(nuisance=False)`` declines them.
    metric : str or callable, default="accuracy"
        A scorer's name, the result of ``make_scorer``, or a function of ``(y_true, y_pred)``, as
        in :func:`skood.metrics.make_group_scorer`.
    by_class : bool or "auto", default="auto"
        Score each class within each group apart. "auto" does so for means over rows, such as
        accuracy and log loss, and not for metrics that compare classes, such as AUC and F1.
    baseline : str, default=None
        The name of the estimator to beat. None takes the first `ERMClassifier`, and raises an
        error if there is none.
    n_jobs : int, default=None
        The number of processes, as in scikit-learn.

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
        group_scores : dict
            By estimator, each group's mean score over the seeds.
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
    measure = Metric.resolve(metric)
    grouping = Grouping.check(measure, by_class, overlapping=False, min_group_size=1)

    X = X.tocsr() if issparse(X) else as_container(X, "X")
    groups, nuisance = as_container(groups, "groups"), as_container(nuisance, "nuisance")
    split_groups = as_container(split_groups, "split_groups")
    y = _check_labels(X, y)
    if groups is None:
        raise ValueError("groups is None. Pass the group of each row, such as its site.")
    codes, labels = encode_groups(groups, n_rows=len(y))
    if not any(measure.can_score(y[codes == code]) for code in range(len(labels))):
        raise ValueError(
            f"{measure.name} compares classes, but each group holds only one. Leave the class out "
            "of groups, or use a metric that is defined on one class, such as accuracy."
        )
    clusters = np.arange(len(y))
    if split_groups is not None:
        clusters = encode_groups(split_groups, n_rows=len(y), name="split_groups")[0]
    if nuisance is not None:
        as_columns_with_gaps(nuisance, n_rows=len(y), name="nuisance")
    metadata = {"groups": groups, "split_groups": split_groups, "nuisance": nuisance}
    candidates = _make_candidates(named, [k for k, value in metadata.items() if value is not None])
    folds = make_folds(cv, seeds, X, y, codes, None if split_groups is None else clusters)
    row_groups = np.fromiter(labels, dtype=object, count=len(labels))[codes]

    with Parallel(n_jobs) as parallel:
        fits = _fit_all(parallel, candidates, folds, X, y, metadata, measure)
        pooled: dict[str, list[Pooled]] = {name: [] for name in named}
        with recording() as caught:
            for seed in seeds:
                rows = np.concatenate([test for _, test in folds[seed]])
                for name in named:
                    y_pred = np.concatenate([fit.y_pred for fit in fits[name][seed]])
                    bound, data = measure.bind(
                        Predictions.check(y[rows], y_pred, None), np.unique(y)
                    )
                    pooled[name].append(
                        Pooled.of(data, row_groups[rows], clusters[rows], bound, grouping)
                    )
        for warning in {str(each.message): each for each in caught}.values():
            warnings.warn(warning.message, stacklevel=2)
        worst = {
            name: WorstScore.of(
                runs, parallel(delayed(r.resample)(clusters.max() + 1) for r in runs)
            )
            for name, runs in pooled.items()
        }

    every_fit = {name: [fit for run in fits[name].values() for fit in run] for name in named}
    # Bonferroni's correction: among many methods, one would otherwise win by luck.
    level = 1 - (1 - CONFIDENCE_LEVEL) / (len(named) - 1)
    return Comparison(
        metric=measure.name,
        baseline=baseline,
        seeds=seeds,
        group_scores={name: mean_by_group(runs) for name, runs in pooled.items()},
        warnings={name: counts for name in named if (counts := count_warnings(every_fit[name]))},
        _rows=[
            summarise(candidate, every_fit[name], pooled[name], worst[name], worst[baseline], level)
            for name, candidate in candidates.items()
        ],
        _n_fits=len(every_fit[baseline]),
        _unit="rows" if split_groups is None else "split_groups",
    )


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
    return Predictions.check(y, y, None).y_true


def _make_candidates(named: dict[str, Any], given: list[str]) -> dict[str, Candidate]:
    candidates = {name: Candidate.of(name, estimator, given) for name, estimator in named.items()}
    taken = {source for each in candidates.values() for source in each.arguments.values()}
    if "nuisance" in given and "nuisance" not in taken:
        raise ValueError(
            "nuisance was given, but no estimator takes it. It goes to each NURD, JTT, PoE and "
            "DFL that has no biased_transform. Add one, or leave nuisance out."
        )
    return candidates


def _fit_all(
    parallel: Parallel,
    candidates: dict[str, Candidate],
    folds: dict[int, list[Fold]],
    X: Any,
    y: np.ndarray,
    metadata: dict[str, Any],
    metric: Metric,
) -> dict[str, dict[int, list[Fit]]]:
    """Return the fits by name, seed and fold."""
    # The estimators take turns, so that one that cannot fit says so early.
    tasks = [
        (candidate, seed, number, fold)
        for seed in folds
        for number, fold in enumerate(folds[seed])
        for candidate in candidates.values()
    ]
    done = parallel(delayed(fit_and_predict)(*task, X, y, metadata, metric) for task in tasks)
    fits: dict[str, dict[int, list[Fit]]] = {n: {seed: [] for seed in folds} for n in candidates}
    for (candidate, seed, _, _), fit in zip(tasks, done, strict=True):
        fits[candidate.name][seed].append(fit)
    return fits
