"""A table of several metrics by group, and the curves that go with it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from sklearn.calibration import CalibrationDisplay
from sklearn.metrics import RocCurveDisplay, auc, roc_curve

from skood._utils.plots import as_label, pyplot
from skood._utils.reports import Block, Report, Table, with_interval
from skood.metrics._report import ALL, GroupReport, name_group

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_POINTS, _MAX_BINS, _ROWS_PER_BIN = 500, 10, 25


class Curves(NamedTuple):
    """One group's curves, or None for one that it lacks. They hold no row's score."""

    name: str
    roc: dict[str, Any] | None
    calibration: dict[str, Any] | None

    @classmethod
    def of(
        cls, name: str, y: np.ndarray, scores: np.ndarray, weight: np.ndarray, are_risks: bool
    ) -> Self:
        roc = calibration = None
        if y.any() and not y.all():
            fpr, tpr, _ = roc_curve(y, scores, sample_weight=weight)
            # Both ends of a long step are kept, so no point moves by more than a short one.
            is_crossing = np.diff(np.floor((fpr + tpr) * _MAX_POINTS / 2)) > 0
            kept = np.r_[True, is_crossing] | np.r_[is_crossing, True]
            roc = {"fpr": fpr[kept], "tpr": tpr[kept], "roc_auc": float(auc(fpr, tpr))}
        if are_risks and len(y) >= _ROWS_PER_BIN:
            n_bins = min(len(y) // _ROWS_PER_BIN, _MAX_BINS)
            bins = np.quantile(scores, np.arange(1, n_bins) / n_bins).searchsorted(scores)
            bins = np.unique(bins, return_inverse=True)[1]
            seen, risk, total = (np.bincount(bins, weight * each) for each in (y, scores, 1))
            calibration = {"prob_true": seen / total, "prob_pred": risk / total}
        return cls(name, roc, calibration)


@dataclass(frozen=True, repr=False)
class MetricTable(Report):
    """The result of :func:`group_report` for several metrics, which describes the attributes."""

    by_metric: dict[str, GroupReport]
    average_intervals: dict[str, tuple[float, float]]
    threshold: float | None
    _count: int
    _positives: int | None
    _has_groups: bool
    _curves: list[Curves] = field(compare=False)

    def to_dict(self) -> dict[str, list]:
        """Return the columns of a data frame, with a row for each group and metric."""
        rows = [
            group | {"metric": metric} | dict(zip(("score", "low", "high"), figures, strict=True))
            for group, estimates in self._rows()
            for metric, figures in estimates.items()
        ]
        return {key: [row[key] for row in rows] for key in rows[0]}

    def plot(self) -> "Figure":
        """Draw a panel for each metric, and return the figure. This needs the `plot` extra."""
        reports = list(self.by_metric.values())
        n_columns = min(2, len(reports))
        n_rows = math.ceil(len(reports) / n_columns)
        size = (7 * n_columns, n_rows * (1.7 + 0.4 * len(reports[0].counts)))
        figure = pyplot().figure(figsize=size, layout="constrained")
        for place, report in enumerate(reports, start=1):
            report.plot(figure.add_subplot(n_rows, n_columns, place))
        return figure

    def plot_roc(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each group's ROC curve with ``RocCurveDisplay``, and return the axes."""
        displays = {e.name: RocCurveDisplay(**e.roc) for e in self._curves if e.roc}
        return _drawn(displays, ax, "plot_roc needs scores, and a group that has both")

    def plot_calibration(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each group's calibration curve with ``CalibrationDisplay``, and return the axes.

        A curve has up to ten points, each from equally many rows, and at least 25.
        """
        displays = {
            each.name: CalibrationDisplay(**each.calibration, y_prob=None)
            for each in self._curves
            if each.calibration
        }
        return _drawn(displays, ax, "plot_calibration needs probabilities, and a group of 25 rows,")

    def _rows(self) -> Iterator[tuple[dict[str, Any], dict[str, tuple[float, ...]]]]:
        """Yield what describes each group, and its score and interval by metric."""

        def describe(name: str, count: int, positives: int | None) -> dict[str, Any]:
            columns = {"group": name, "count": count, "positives": positives}
            return {key: value for key, value in columns.items() if value is not None}

        reports = self.by_metric.items()
        first, *_ = self.by_metric.values()
        yield (
            describe(ALL, self._count, self._positives),
            {name: (each.average, *self.average_intervals[name]) for name, each in reports},
        )
        for label, count in first.counts.items() if self._has_groups else ():
            group = repr(ALL) if label == ALL else str(name_group(label))
            yield (
                describe(group, count, (first.positives or {}).get(label)),
                {name: each._estimate(label) for name, each in reports},
            )

    def _blocks(self) -> Iterator[Block | str]:
        groups, estimates = zip(*self._rows(), strict=True)
        rows = [
            [*map(str, group.values()), *(with_interval(*figures) for figures in own.values())]
            for group, own in zip(groups, estimates, strict=True)
        ]
        yield Table([*groups[0], *self.by_metric], rows, wraps_from=len(groups[0]))
        first, *_ = self.by_metric.values()
        notes = [("in brackets", f"{100 * first.confidence_level:g}% intervals"), *first._notes]
        if any("-" in row[len(groups[0]) :] for row in rows):
            notes.append(("-", "undefined for these rows, or under min_group_size"))
        yield Table(None, notes, 2)


def _drawn(displays: dict[str, Any], ax: "Axes | None", need: str) -> "Axes":
    if not displays:
        raise ValueError(f"{need} of two classes.")
    ax = ax or pyplot().subplots(figsize=(6, 6), layout="constrained")[1]
    for name, display in displays.items():
        # A legend leaves out a name that starts with an underscore.
        display.plot(ax=ax, name=" " * name.startswith("_") + as_label(name))
    return ax
