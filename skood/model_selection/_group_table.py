"""Every group's score and interval, for several estimators and metrics: a table and a plot."""

import math
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from skood._utils.plots import as_label, draw_estimates, height_of, pyplot, with_rows
from skood._utils.reports import Block, Report, Table, with_interval
from skood.metrics._report import describe_size, name_group

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "osD^vP*X"


@dataclass(frozen=True)
class Group:
    group: Any
    label: Any  # the class, or None for the whole group
    count: int
    positives: int | None


@dataclass(frozen=True)
class GroupScore:
    metric: str
    estimator: str
    of: Group
    score: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class GroupTable(Report):
    """Each group's score and interval. It is the `by_group` of :func:`compare`'s result."""

    _scores: list[GroupScore]
    _note: str

    def to_dict(self) -> dict[str, list]:
        """Return the columns of a data frame, with a row for each metric, estimator and group."""
        scores = self._scores
        return {
            "metric": [each.metric for each in scores],
            "estimator": [each.estimator for each in scores],
            **_describe([each.of for each in scores]),
            **{key: [getattr(each, key) for each in scores] for key in ("score", "low", "high")},
        }

    def plot(self) -> "Figure":
        """Draw a panel for each metric, and return the figure. This needs the `plot` extra."""
        parts, estimators = self._parts(), self._distinct("estimator")
        ticks = [list(map(_tick, part._distinct("of"))) for part in parts]
        heights = [len(t) * (0.2 + max(height_of(t), 0.13 * len(estimators))) for t in ticks]
        names = [as_label(name, width=30) for name in estimators]
        n_panels = max(len(part._distinct("metric")) for part in parts)
        n_keys = min(len(names), n_panels + 1)
        legend = math.ceil(len(names) / n_keys) * (0.1 + height_of(names))
        figure, grid = pyplot().subplots(
            len(parts),
            n_panels,
            figsize=(3.2 * (n_panels + 1), legend + len(parts) + sum(heights)),
            height_ratios=heights,
            sharey="row",
            squeeze=False,
            layout="constrained",
        )
        for part, axes, labels in zip(parts, grid, ticks, strict=True):
            with_rows(axes[0], labels)
            for ax, metric in zip_longest(axes, part._distinct("metric")):
                if metric is None:
                    ax.remove()
                else:
                    part._draw(ax, metric)
        key = figure.legend(
            grid[0, 0].lines, [""] * len(names), loc="outside upper right", ncols=n_keys
        )
        # Some versions of matplotlib leave out of a legend the names that start with an underscore.
        for text, name in zip(key.get_texts(), names, strict=True):
            text.set_text(name)
        return figure

    def _blocks(self) -> list[Block | str]:
        return [*(part._table() for part in self._parts()), self._note]

    def _parts(self) -> list["GroupTable"]:
        """Set the metrics of whole groups apart from those by class, as they share no row."""
        kinds: dict[bool, list[GroupScore]] = {}
        for each in self._scores:
            kinds.setdefault(each.of.label is None, []).append(each)
        return [GroupTable(scores, self._note) for scores in kinds.values()]

    def _draw(self, ax: "Axes", metric: str) -> None:
        estimators = self._distinct("estimator")
        places = {group: place for place, group in enumerate(self._distinct("of"))}
        offsets = np.linspace(-0.4, 0.4, len(estimators) + 2)[1:-1]
        for i, estimator in enumerate(estimators):
            own = [s for s in self._scores if (s.metric, s.estimator) == (metric, estimator)]
            heights = [places[each.of] + offsets[i] for each in own]
            estimates, marker = [(s.score, s.low, s.high) for s in own], _MARKERS[i % len(_MARKERS)]
            draw_estimates(ax, heights, estimates, color=f"C{i}", marker=marker)
        ax.set_title(as_label(metric, width=32), size="medium")
        ax.set_xlabel("score, with 95% interval")
        ax.grid(axis="x", color="0.9")

    def _distinct(self, field: str) -> list:
        return list(dict.fromkeys(getattr(each, field) for each in self._scores))

    def _table(self) -> Table:
        metrics, estimators, groups = map(self._distinct, ("metric", "estimator", "of"))
        cells = {
            (each.of, each.estimator, each.metric): with_interval(each.score, each.low, each.high)
            for each in self._scores
        }
        columns = _describe(groups)
        rows = [
            [
                *(
                    "" if i or values[row] is None else str(values[row])
                    for values in columns.values()
                ),
                estimator,
                *(cells.get((group, estimator, metric), "") for metric in metrics),
            ]
            for row, group in enumerate(groups)
            for i, estimator in enumerate(estimators)
        ]
        return Table([*columns, "estimator", *metrics], rows, 1 + ("class" in columns))


def _describe(groups: list[Group]) -> dict[str, list]:
    columns: dict[str, list] = {
        "group": [name_group(each.group) for each in groups],
        "class": [each.label for each in groups],
        "count": [each.count for each in groups],
        "positives": [each.positives for each in groups],
    }
    return {name: cells for name, cells in columns.items() if any(c is not None for c in cells)}


def _tick(group: Group) -> str:
    name = f"{name_group(group.group)}" + ("" if group.label is None else f", class {group.label}")
    return as_label(name, f"({describe_size(group.count, group.positives)})")
