"""What `RobustClassifier` knew, found, tried and chose, in plain words."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from skood._utils.plots import as_label, draw_estimates, with_rows
from skood._utils.reports import Block, Report, Section, Table, interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_GROUPS_SHOWN = 12
_METHODS = {
    "ERM": "ERM is plain training, here with the classes counted equally.",
    "NURD": "NURD weights the rows so that the suspected shortcut says nothing about the label.",
    "BLOOD": "BLOOD cancels what differs between the groups, and trains for the worst group.",
    "XRM": "XRM gives more say to the rows that contradict the easiest pattern.",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class RobustReport(Report):
    """The `report_` of a :class:`~skood.RobustClassifier`. Print it, or call `plot`.

    Accuracies are on held-out rows. An estimate is a tuple of a value and the ends of its 95%
    interval. The baseline is ERM with the classes counted equally, on the chosen main model.

    Attributes
    ----------
    knowledge, findings : list of str
        What the fit was told, and what that showed.
    candidates : list of dict
        Each one's "method", "model", "score", "worst_group" and "accuracy". It is empty if there
        were too few rows to compare any.
    method, model : str
        The candidate that was chosen.
    criterion : str
        What the score is.
    groups : list of dict
        Each one's "name", its number of held-out "rows", and the estimates of the "baseline" and
        of the "chosen" candidate. The baseline's worst group comes first.
    worst_group_gain, accuracy_change : tuple of float, or None
        The chosen candidate's estimates less the baseline's. None if it is the baseline. A fit that
        was told nothing claims no gain, as it could only guess the groups.
    notes : list of str
        How to read the figures.
    advice : str
        What further knowledge would help most.
    """

    knowledge: list[str]
    findings: list[str]
    method: str
    model: str
    advice: str
    candidates: list[dict[str, Any]] = field(default_factory=list)
    criterion: str = ""
    groups: list[dict[str, Any]] = field(default_factory=list)
    worst_group_gain: tuple[float, float, float] | None = None
    accuracy_change: tuple[float, float, float] | None = None
    notes: list[str] = field(default_factory=list)

    def plot(self) -> "Figure":
        """Draw each group's held-out accuracy with its interval, before and after.

        Returns
        -------
        figure : matplotlib.figure.Figure
            The new figure.
        """
        if not (groups := self.groups[:_MAX_GROUPS_SHOWN]):
            raise ValueError("There is nothing to plot, as too few rows could be held out.")
        names = [f"{textwrap.shorten(g['name'], 80)} ({g['rows']:,})" for g in groups]
        ax, series = with_rows(None, list(map(as_label, names)), margin=1.8), self._series()
        for number, (key, label) in enumerate(series.items()):
            shift = 0.24 * (number - (len(series) - 1) / 2)
            rows = [row + shift for row in range(len(groups))]
            percents = [[100 * each for each in group[key]] for group in groups]
            color = "tab:blue" if number == len(series) - 1 else "0.55"
            draw_estimates(ax, rows, percents, color=color, label=label)
        ax.set_ylabel("Group (held-out rows)")
        ax.set_xlabel("Held-out accuracy in percent, with its 95% interval")
        ax.grid(axis="x", alpha=0.3)
        figure = cast("Figure", ax.figure)
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
        return figure

    def _blocks(self) -> list[Section]:
        sections = [
            Section("What was known", self.knowledge),
            Section("What was found", self.findings),
            Section("What was tried", self._tried()),
            Section("What was chosen", self._chosen()),
            Section("What would help most", [self.advice]),
        ]
        return [section for section in sections if section.blocks]

    def _tried(self) -> list[Block | str]:
        if not self.candidates:
            return []
        keys = ["score", "worst_group", "accuracy"]
        if all(each["score"] == each["worst_group"] for each in self.candidates):
            keys.remove("worst_group")
        rows = [
            [each["method"], each["model"], *(f"{each[key]:.1%}" for key in keys)]
            for each in self.candidates
        ]
        names = dict.fromkeys(each["method"].split()[0] for each in self.candidates)
        return [
            Table(["method", "model", *(key.replace("_", " ") for key in keys)], rows),
            f"The score is {self.criterion}.",
            *(_METHODS[name] for name in names),
        ]

    def _chosen(self) -> list[Block | str]:
        parts: list[Block | str] = [f"{self.method}, training the {self.model}."]
        if self.candidates and not self._is_guess:
            parts[0] = f"{parts[0]} It is the simplest candidate that no other clearly beat."
        if self.worst_group_gain and self.accuracy_change:
            parts.append(
                f"Against ERM, the worst group's accuracy changes by "
                f"{_in_points(self.worst_group_gain)}, and the average accuracy by "
                f"{_in_points(self.accuracy_change)}."
            )
        elif self.accuracy_change:
            parts.append(
                f"Against ERM, the average accuracy changes by {_in_points(self.accuracy_change)}."
            )
        if self.groups:
            series = self._series()
            rows = [
                [group["name"], f"{group['rows']:,}", *(_in_percent(group[key]) for key in series)]
                for group in self.groups[:_MAX_GROUPS_SHOWN]
            ]
            parts.append(Table(["group", "rows", *series.values()], rows))
        if (n_more := len(self.groups) - _MAX_GROUPS_SHOWN) > 0:
            parts.append(f"{n_more:,} more groups, on which ERM does better, are in groups.")
        return [*parts, *self.notes]

    @property
    def _is_guess(self) -> bool:
        return self.method != "ERM" and self.worst_group_gain is None

    def _series(self) -> dict[str, str]:
        return {"baseline": "ERM"} | ({} if self.method == "ERM" else {"chosen": self.method})


def _in_points(estimate: tuple[float, float, float]) -> str:
    value, low, high = (f"{100 * each:+.1f}" for each in estimate)
    ends = "no interval" if math.isnan(estimate[1]) else f"95% interval {low} to {high}"
    return f"{value} points ({ends})"


def _in_percent(estimate: tuple[float, float, float]) -> str:
    return f"{estimate[0]:.0%} {interval(*estimate[1:], '.0%')}"
