"""Every group's score and interval, for several estimators and metrics: a table and a plot."""

import math
import textwrap
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from skood._utils.display import html_table, plain, text_table
from skood._utils.extras import require
from skood.metrics._report import describe_size, name_group

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = "osD^vP*X"


@dataclass(frozen=True)
class Group:
    group: Any
    label: Any  # the class, or None for the whole group
    count: int
    positives: int | None


@dataclass(frozen=True)
class Score:
    metric: str
    estimator: str
    of: Group
    score: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class GroupTable:
    """Each group's score and interval. It is the `by_group` of :func:`compare`'s result."""

    _scores: list[Score]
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
        metrics, estimators, groups = map(self._distinct, ("metric", "estimator", "of"))
        size = (3 + 3.2 * len(metrics), 1.5 + len(groups) * (0.3 + 0.13 * len(estimators)))
        figure, (axes,) = require("matplotlib.pyplot", extra="plot").subplots(
            1, len(metrics), figsize=size, sharey=True, squeeze=False, layout="constrained"
        )
        places = {group: place for place, group in enumerate(groups)}
        offsets = np.linspace(-0.4, 0.4, len(estimators) + 2)[1:-1]
        for ax, metric in zip(axes, metrics, strict=True):
            for i, estimator in enumerate(estimators):
                own = [s for s in self._scores if (s.metric, s.estimator) == (metric, estimator)]
                heights = [places[each.of] + offsets[i] for each in own]
                ax.hlines(heights, [s.low for s in own], [s.high for s in own], color=f"C{i}")
                ax.plot([s.score for s in own], heights, _MARKERS[i % len(_MARKERS)], color=f"C{i}")
            ax.set_xlabel(plain(f"{textwrap.fill(metric, 36)}\nwith 95% interval"))
            ax.grid(axis="x", color="0.9")
        axes[0].set_yticks(range(len(groups)), list(map(_tick, groups)))
        axes[0].set_ylim(len(groups) - 0.5, -0.5)
        names = list(map(plain, estimators))
        figure.legend(axes[0].lines, names, loc="outside upper right", ncols=min(len(names), 3))
        return figure

    def __repr__(self) -> str:
        return f"{text_table(*self._table())}\n\n{textwrap.fill(self._note, 100)}"

    def _repr_html_(self) -> str:
        return f"<div>{html_table(*self._table())}<p>{escape(self._note)}</p></div>"

    def _distinct(self, field: str) -> list:
        return list(dict.fromkeys(getattr(each, field) for each in self._scores))

    def _table(self) -> tuple[list[str], list[list[str]]]:
        metrics, estimators, groups = map(self._distinct, ("metric", "estimator", "of"))
        cells = {(each.of, each.estimator, each.metric): _cell(each) for each in self._scores}
        columns = _describe(groups)
        return [*columns, "estimator", *metrics], [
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
    return plain(f"{name}\n({describe_size(group.count, group.positives)})")


def _cell(each: Score) -> str:
    if math.isnan(each.score):
        return "-"
    return f"{each.score:.3f}" + (
        "" if math.isnan(each.low) else f" [{each.low:.3f}, {each.high:.3f}]"
    )
