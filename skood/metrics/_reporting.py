"""Score each group, on one metric or several."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from statistics import fmean
from typing import Any, Literal

import numpy as np
from sklearn.utils import check_scalar

from skood._evaluation.grouping import Grouping, positive_class
from skood._evaluation.intervals import estimate, has_formula
from skood._evaluation.metric import Metric, resolve_several
from skood._evaluation.outputs import Output
from skood._evaluation.predictions import Predictions
from skood._evaluation.ranking import USUAL_LABELS
from skood._evaluation.scores import Score, resample
from skood._inputs.labelling import check_indexes
from skood.metrics._report import ALL, GroupReport, name_group
from skood.metrics._table import Curves, MetricTable


def group_report(
    y_true: Any,
    y_pred: Any,
    *,
    groups: Any = None,
    metric: str | Callable | Sequence | Mapping = "accuracy",
    threshold: float | None = None,
    pos_label: Any = None,
    by_class: bool | Literal["auto"] = "auto",
    overlapping: bool | None = None,
    min_group_size: int = 1,
    sample_weight: Any = None,
    split_groups: Any = None,
    confidence_level: float = 0.95,
    n_resamples: int = 500,
    random_state: int | None = 0,
) -> Any:
    """Report each group's size, score and interval, with the averages and the worst group.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels, or the true quantities for a metric such as the mean absolute error.
    y_pred : array-like of shape (n_samples,) or (n_samples, n_classes)
        What `metric` scores: the output of ``predict``, ``predict_proba`` or
        ``decision_function``. For two classes, the positive class's column alone will do.
    groups : array-like of shape (n_samples,) or (n_samples, n_columns), default=None
        The group of each row, such as its site or background. None is one group, "all".
    metric : str or callable, or a list or dict of them, default="accuracy"
        A scikit-learn scorer's name, the result of ``make_scorer``, or a function of
        ``(y_true, y_pred)``. Higher is better, except for a function whose name ends in ``loss``,
        ``error`` or ``deviance``. skood adds the names "sensitivity", "specificity", "ppv", "npv",
        "sensitivity_at_specificity", "brier_score", "calibration_slope" and
        "calibration_intercept". A list gives one table of several, and a dict names them.
    threshold : float, default=None
        With two classes, a metric of labels counts a score at or above this as positive. For a
        list of metrics, None is 0.5, or the highest score among more classes.
    pos_label : label, default=None
        The positive class of two, which a single column of scores is for. skood's own names and a
        list on scores need it, unless the labels are 0 and 1, -1 and 1, or booleans.
    by_class : bool or "auto", default="auto"
        Score each class within each group apart. "auto" does so for means over rows, such as
        accuracy and log loss, and not for metrics that compare classes, such as AUC and F1.
        Nor does it split quantities: fractions, or over 20 whole numbers such as ages.
        A list of metrics is never split.
    overlapping : bool, default=None
        How to read the columns of `groups`. If True, each column marks the members of one
        group. If False, each combination of values is a group. None is False, except that it
        refuses several columns that are all 0/1 or boolean, since those could be either.
    min_group_size : int, default=1
        Leave out the groups with fewer rows than this, counted after the split by class.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row within its group. Rows of weight 0 are dropped.
    split_groups : array-like of shape (n_samples,), default=None
        The patient, or other unit, to which each row belongs. One patient's rows are alike, so
        intervals that take them as independent are too narrow. The scores do not change.
    confidence_level : float, default=0.95
        The level of each interval. Accuracy, sensitivity, specificity and the predictive values
        have a formula, and the rest use a bootstrap.
    n_resamples : int, default=500
        The number of bootstrap resamples of each group. 0 skips the bootstrap.
    random_state : int or None, default=0
        The seed of the bootstrap.

    Returns
    -------
    report : GroupReport, or MetricTable for a list or dict of metrics
        It prints as a table. ``to_dict()`` gives the columns of a data frame, and
        ``plot(ax=None)`` draws the scores. A group's label is ``(group, class)`` when split by
        class. The attributes are:

        counts : dict
            The number of rows of each group that has any, by label.
        positives : dict or None
            The number of positive rows of each group. None if there are not two classes, or if
            the groups are split by class, as `counts` then has them.
        scores, intervals : dict
            The score and ``(low, high)`` of each group that is not left out, by label.
        average : float
            The metric on all rows together.
        balanced_average : float
            The mean of `scores`, in which every group counts the same.
        worst_group, worst_score
            The label and score of the worst group; the first, if several tie.
        metric, by_class, confidence_level
            The metric's name, and the settings in effect.

        A MetricTable prints too, and has ``to_dict()``, ``plot()``, ``plot_roc(ax=None)`` and
        ``plot_calibration(ax=None)``. Its first row is "all". Its attributes are:

        by_metric : dict
            The GroupReport of each metric.
        average_intervals : dict
            Each metric's ``(low, high)`` on all rows together.
        threshold : float or None
            The threshold that was applied.

    Warns
    -----
    UndefinedMetricWarning
        If a group is left out because it holds one class and the metric needs two, or because
        the metric returned NaN. If that leaves no group, a ValueError is raised. A table of
        several metrics shows a dash instead.

    See Also
    --------
    worst_group_accuracy : The worst group's accuracy alone.
    make_group_scorer : The worst group's score as the `scoring` of a search.

    Examples
    --------
    >>> from skood.metrics import group_report
    >>> y_true = [0] * 90 + [1] * 10 + [0] * 10 + [1] * 90
    >>> y_pred = [0] * 96 + [1] * 4 + [0] * 7 + [1] * 93
    >>> report = group_report(y_true, y_pred, groups=["land"] * 100 + ["water"] * 100)
    >>> report
    group  class  count  accuracy    95% interval
    land   0         90     1.000  [0.959, 1.000]
    land   1         10     0.400  [0.168, 0.687]  worst
    water  0         10     0.700  [0.397, 0.892]
    water  1         90     1.000  [0.959, 1.000]
    <BLANKLINE>
    average           0.955
    balanced average  0.775
    worst group       0.400  ('land', 1)
    >>> report.scores["water", 0]
    0.7
    """
    check_scalar(
        confidence_level,
        "confidence_level",
        Real,
        min_val=0,
        max_val=1,
        include_boundaries="neither",
    )
    check_scalar(n_resamples, "n_resamples", Integral, min_val=0)
    metrics = resolve_several(metric, Metric.resolve)
    if is_table := isinstance(metric, list | tuple | Mapping):
        if by_class is True:
            raise ValueError("A list of metrics scores whole groups. Leave by_class out.")
        by_class = False if by_class == "auto" else by_class
    check_indexes(
        y_true=y_true,
        y_pred=y_pred,
        groups=groups,
        sample_weight=sample_weight,
        split_groups=split_groups,
    )
    how = {"pos_label": pos_label, "threshold": threshold, "is_shared": is_table}
    output = Output.read(metrics, y_true, y_pred, sample_weight, **how)
    output = replace(output, data=output.data.clustered_by(split_groups))
    bound = list(map(output.bind, metrics))
    grouping = Grouping.check(bound[0][0], by_class, overlapping, min_group_size)
    if groups is None:
        grouping = replace(grouping, overlapping=False)
    rows = grouping.rows(output.data, np.full(len(output.data), ALL) if groups is None else groups)
    if (positive := output.positive_label) is None and not bound[0][0].of_quantities:
        positive = positive_class(metrics, output.classes)

    rng = np.random.default_rng(random_state)
    job = _Job(output, bound, grouping, rows, positive, confidence_level, n_resamples, rng)
    if is_table:
        return job.table(has_groups=groups is not None)
    return job.reports(grouping.score)[metrics[0].name]


@dataclass(frozen=True)
class _Job:
    """Each of the `bound` metrics comes with what it scores. `rows` are those of each group."""

    output: Output
    bound: list[tuple[Metric, Predictions]]
    grouping: Grouping
    rows: dict[Any, np.ndarray]
    positive: Any
    level: float
    n_resamples: int
    rng: np.random.Generator

    def reports(self, score: Callable[[Metric, dict], dict[Any, Score]]) -> dict[str, GroupReport]:
        scored = [
            score(metric, {label: data[own].renumbered() for label, own in self.rows.items()})
            for metric, data in self.bound
        ]
        for label in self.rows:
            self._resample(each[label] for each in scored if label in each)
        pairs = zip(self._overall, scored, strict=True)
        return {whole.metric.name: self._report(whole, own) for whole, own in pairs}

    def table(self, has_groups: bool) -> MetricTable:
        reports = self.reports(self.grouping.score_where_defined)
        intervals = {name: each._estimate(ALL)[1:] for name, each in reports.items()}
        if has_groups:
            defined = [each for each in self._overall if not math.isnan(each.value)]
            self._resample(defined)
            intervals = dict.fromkeys(reports, (math.nan, math.nan))
            intervals |= {each.metric.name: estimate([each], self.level)[1:] for each in defined}
        y_true = self._overall[0].data.y_true
        least = self.grouping.min_group_size
        parts = [(str(name_group(k)), v) for k, v in self._parts.items() if len(v) >= least]
        return MetricTable(
            by_metric=reports,
            average_intervals=intervals,
            threshold=self.output.threshold,
            _count=len(y_true),
            _positives=None if self.positive is None else int(np.sum(y_true == self.positive)),
            _has_groups=has_groups,
            _curves=_curves(self.output, parts),
        )

    @cached_property
    def _parts(self) -> dict[Any, Predictions]:
        return {label: self.output.data[own] for label, own in self.rows.items()}

    @cached_property
    def _overall(self) -> list[Score]:
        rows = np.flatnonzero(self.output.data.row_weights > 0)
        return [Score(m, kept := data[rows].renumbered(), m(kept)) for m, data in self.bound]

    def _resample(self, scores: Iterable[Score]) -> None:
        """The scores are of the same rows, and share their resamples."""
        if drawn := [each for each in scores if not has_formula(each)]:
            n_clusters = drawn[0].data.cluster_codes.max() + 1
            resample(drawn, n_clusters, self.n_resamples, seed=int(self.rng.integers(2**32)))

    def _report(self, whole: Score, scored: dict[Any, Score]) -> GroupReport:
        scores = {label: each.value for label, each in scored.items()}
        worst = max(scores, key=lambda label: whole.metric.shortfall(scores[label]), default=None)
        positives, notes = self.grouping.count_positives(self.positive, self._parts), []
        if positives and (self.positive != 1 or self.output.classes.tolist() not in USUAL_LABELS):
            notes.append(("positive class", repr(self.positive)))
        if self.output.threshold is not None:
            notes.append(("threshold", f"{self.output.threshold:g}"))
        if (clusters := self.output.data.clusters) is not None:
            notes.append(("intervals", f"over {clusters.max() + 1} split_groups, not over rows"))
        return GroupReport(
            metric=whole.metric.name,
            by_class=self.grouping.by_class,
            confidence_level=self.level,
            counts={label: len(own) for label, own in self.rows.items()},
            scores=scores,
            intervals={label: estimate([each], self.level)[1:] for label, each in scored.items()},
            average=whole.value,
            balanced_average=fmean(scores.values() or [math.nan]),
            worst_group=worst,
            worst_score=scores.get(worst, math.nan),
            positives=positives,
            _notes=tuple(notes),
        )


def _curves(output: Output, parts: list[tuple[str, Predictions]]) -> list[Curves]:
    if not output.has_scores or output.positive is None:
        return []
    label, are_risks = output.positive_label, output.are_risks
    return [
        Curves.of(name, part.y_true == label, output.scores(part), part.row_weights, are_risks)
        for name, part in parts
    ]
