"""A table of every group's score."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from skood._utils.plots import as_label, draw_estimates, with_rows
from skood._utils.reports import Block, Report, Table, interval, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ALL = "all"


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
        scores, lows, highs = map(list, zip(*map(self._estimate, labels), strict=True))
        return {
            "group": list(map(name_group, groups)),
            **({"class": [label[1] for label in labels]} if self.by_class else {}),
            "count": list(self.counts.values()),
            **({"positives": list(self.positives.values())} if self.positives else {}),
            "score": scores,
            "low": lows,
            "high": highs,
        }

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each group's score and interval, mark the worst, and return the axes.

        This needs matplotlib, from the `plot` extra. With `ax=None` it makes a new figure.
        """
        ax = with_rows(ax, list(map(self._tick, self.counts)), 1.3 + 0.2 * len(self._notes))
        ax.axvline(self.average, color="0.6", linestyle="--", linewidth=1, zorder=0)
        for row, label in enumerate(self.counts):
            color, marker = ("tab:red", "D") if label == self.worst_group else ("tab:blue", "o")
            draw_estimates(ax, [row], [self._estimate(label)], color=color, marker=marker)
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

    def _estimate(self, label: Any) -> tuple[float, float, float]:
        return self.scores.get(label, math.nan), *self.intervals.get(label, (math.nan, math.nan))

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
