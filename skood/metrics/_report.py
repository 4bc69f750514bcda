"""A table of every group's score."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from sklearn.utils import check_scalar

from skood._evaluation.grouping import Grouping, positive_class
from skood._evaluation.intervals import estimate
from skood._evaluation.metric import Metric
from skood._evaluation.predictions import Predictions
from skood._evaluation.scores import resample
from skood._inputs.containers import as_container
from skood._inputs.labelling import check_indexes, in_class_order
from skood._utils.plots import as_label, draw_estimates, with_rows
from skood._utils.reports import Block, Report, Table, interval, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False)
class GroupReport(Report):
    """The result of :func:`group_report`, which describes the attributes."""

    metric: str
    by_class: bool
    confidence_level: float
    counts: dict[Any, int]
    scores: dict[Any, float]
    intervals: dict[Any, tuple[float, float]]
    average: float
    balanced_average: float
    worst_group: Any
    worst_score: float
    # Reports stored without these fields take the defaults.
    positives: dict[Any, int] | None = None
    _notes: tuple[tuple[str, str], ...] = ()

    def to_dict(self) -> dict[str, list]:
        """Return the table as columns, ready for ``pandas.DataFrame`` or ``polars.DataFrame``."""
        labels = list(self.counts)
        groups = [label[0] for label in labels] if self.by_class else labels
        intervals = [self.intervals.get(label, (math.nan, math.nan)) for label in labels]
        return {
            "group": list(map(name_group, groups)),
            **({"class": [label[1] for label in labels]} if self.by_class else {}),
            "count": list(self.counts.values()),
            **({"positives": list(self.positives.values())} if self.positives else {}),
            "score": [self.scores.get(label, math.nan) for label in labels],
            "low": [low for low, _ in intervals],
            "high": [high for _, high in intervals],
        }

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each group's score and interval, mark the worst, and return the axes.

        This needs matplotlib, from the `plot` extra. With `ax=None` it makes a new figure.
        """
        table = self.to_dict()
        ax = with_rows(ax, list(map(self._tick, self.counts)), 1.3 + 0.2 * len(self._notes))
        ax.axvline(self.average, color="0.6", linestyle="--", linewidth=1, zorder=0)
        for row, label in enumerate(self.counts):
            color, marker = ("tab:red", "D") if label == self.worst_group else ("tab:blue", "o")
            figures = [table[key][row] for key in ("score", "low", "high")]
            draw_estimates(ax, [row], [figures], color=color, marker=marker)
        key = f"with {100 * self.confidence_level:g}% interval (dashed: average)"
        notes = (f"{name}: {value}" for name, value in self._notes)
        ax.set_xlabel(as_label(self.metric, key, *notes, width=50))
        return ax

    def _blocks(self) -> list[Block | str]:
        table = self.to_dict()
        names = [key for key in ("group", "class", "count", "positives") if key in table]
        header = [*names, self.metric, f"{100 * self.confidence_level:g}% interval", ""]
        rows = [
            [
                *(str(table[key][row]) for key in names),
                number(table["score"][row]),
                interval(table["low"][row], table["high"][row]),
                self._remark(label),
            ]
            for row, label in enumerate(self.counts)
        ]
        summary = [
            ("average", number(self.average)),
            ("balanced average", number(self.balanced_average)),
            ("worst group", f"{number(self.worst_score)}  {self.worst_group!r}"),
            *self._notes,
        ]
        return [Table(header, rows, 1 + self.by_class), Table(None, summary, 2)]

    def _tick(self, label: Any) -> str:
        name = f"{name_group(label[0])}, class {label[1]}" if self.by_class else name_group(label)
        remark = self._remark(label)
        size = describe_size(self.counts[label], (self.positives or {}).get(label))
        return as_label(f"{remark}{': ' if remark else ''}{name} ({size})")

    def _remark(self, label: Any) -> str:
        if label not in self.scores:
            return "left out"
        return "worst" if label == self.worst_group else ""


def name_group(group: Any) -> Any:
    # A tuple of mixed types cannot be a cell of every kind of frame.
    return ", ".join(map(str, group)) if isinstance(group, tuple) else group


def describe_size(count: int, positives: int | None) -> str:
    return f"n={count}" + ("" if positives is None else f", {positives} positive")


def group_report(
    y_true: Any,
    y_pred: Any,
    *,
    groups: Any,
    metric: str | Callable = "accuracy",
    by_class: bool | Literal["auto"] = "auto",
    overlapping: bool | None = None,
    min_group_size: int = 1,
    sample_weight: Any = None,
    split_groups: Any = None,
    confidence_level: float = 0.95,
    n_resamples: int = 500,
    random_state: int | None = 0,
) -> GroupReport:
    """Report each group's size, score and interval, with the averages and the worst group.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        The true labels, or the true quantities for a metric such as the mean absolute error.
    y_pred : array-like of shape (n_samples,) or (n_samples, n_classes)
        What `metric` scores: the output of ``predict``, ``predict_proba`` or
        ``decision_function``. For two classes, the positive class's column alone will do.
    groups : array-like of shape (n_samples,) or (n_samples, n_columns)
        The group of each row, such as its site or background.
    metric : str or callable, default="accuracy"
        A scikit-learn scorer's name, "sensitivity_at_specificity", the result of ``make_scorer``,
        or a function of ``(y_true, y_pred)``. Higher is better, except for a function whose name
        ends in ``loss``, ``error`` or ``deviance``.
    by_class : bool or "auto", default="auto"
        Score each class within each group apart. "auto" does so for means over rows, such as
        accuracy and log loss, and not for metrics that compare classes, such as AUC and F1.
        Nor does it split quantities: fractions, or over 20 whole numbers such as ages.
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
        The level of each interval. That of accuracy has a formula, and the rest use a bootstrap.
    n_resamples : int, default=500
        The number of bootstrap resamples of each group. 0 skips the bootstrap.
    random_state : int or None, default=0
        The seed of the bootstrap.

    Returns
    -------
    report : GroupReport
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

    Warns
    -----
    UndefinedMetricWarning
        If a group is left out because it holds one class and the metric needs two, or because
        the metric returned NaN. If that leaves no group, a ValueError is raised.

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
    rng = np.random.default_rng(random_state)
    measure = Metric.resolve(metric)
    check_indexes(
        y_true=y_true,
        y_pred=y_pred,
        groups=groups,
        sample_weight=sample_weight,
        split_groups=split_groups,
    )
    y_pred = as_container(y_pred, "y_pred")
    if hasattr(y_pred, "columns") or hasattr(y_pred, "name"):
        classes = np.unique(Predictions.labels(y_true))
        column = measure.positive_column(classes) if len(classes) == 2 else 1
        y_pred = in_class_order(y_pred, classes, "y_pred", column)
    data = Predictions.check(y_true, y_pred, sample_weight).clustered_by(split_groups)
    measure, data = measure.bind(data)
    grouping = Grouping.check(measure, by_class, overlapping, min_group_size)

    parts = grouping.split(data, groups)
    scored = grouping.score(measure, {label: part.renumbered() for label, part in parts.items()})
    for score in () if measure.is_accuracy else scored.values():
        n_clusters = score.data.cluster_codes.max() + 1
        resample([score], n_clusters, n_resamples, seed=int(rng.integers(2**32)))
    scores = {label: score.value for label, score in scored.items()}
    positive = positive_class([measure], np.unique(data.y_true))
    positives, notes = grouping.count_positives(positive, parts), []
    if positives and positive != 1:
        notes.append(("positive class", repr(positive)))
    if data.clusters is not None:
        notes.append(("intervals", f"over {data.clusters.max() + 1} split_groups, not over rows"))
    worst = (min if measure.greater_is_better else max)(scores, key=scores.__getitem__)
    return GroupReport(
        metric=measure.name,
        by_class=grouping.by_class,
        confidence_level=confidence_level,
        counts={label: len(part) for label, part in parts.items()},
        scores=scores,
        intervals={k: estimate([score], confidence_level)[1:] for k, score in scored.items()},
        average=measure(data if data.weights is None else data[data.weights > 0]),
        balanced_average=fmean(scores.values()),
        worst_group=worst,
        worst_score=scores[worst],
        positives=positives,
        _notes=tuple(notes),
    )
