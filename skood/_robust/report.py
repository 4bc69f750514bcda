"""What `RobustClassifier` knew, found, tried and chose, in plain words."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from skood._compat.results import set_state
from skood._utils.plots import as_label, draw_estimates, with_rows
from skood._utils.reports import Block, Code, Report, Section, Table, interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_GROUPS_SHOWN = 12
_METHODS = {
    "ERM": "ERM is plain training, here with the classes counted equally.",
    "NURD": "NURD weights the rows so that the suspected shortcut says nothing about the label.",
    "PoE": "PoE adds the shortcut's own logits in training, so the model learns only the rest.",
    "Covariates": "Covariates fit the shortcut's effect beside the model, and drop it to predict.",
    "Group": "Group weights give each class in each group the same total weight.",
    "BLOOD": "BLOOD cancels what differs between the groups, and trains for the worst group.",
    "XRM": "XRM gives more say to the rows that contradict the easiest pattern.",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class RobustReport(Report):
    """The `report_` of a :class:`~skood.RobustClassifier`. Print it, or call `plot`.

    Accuracies are on held-out rows. An estimate is a tuple of a value and the ends of its 95%
    interval. The baseline is ERM with the classes counted equally, on the chosen main model, with
    no threshold placed.

    Attributes
    ----------
    knowledge, findings : list of str
        What the fit was told, and what that showed.
    candidates : list of dict
        Each one's "method", "model", "score", "worst_group", "accuracy" and "auroc". It is empty if
        there were too few rows to compare any. The score is an estimate that small groups sway less
        than they do the counted "worst_group".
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
    unseen_group : dict or None
        With `groups`, estimates of the chosen candidate's "auroc" and "balanced_accuracy" within a
        group that it did not train on: the mean over "n_groups", each held out in turn.
    notes : list of str
        How to read the figures.
    advice : str
        What further knowledge would help most.
    code : list of str
        The lines of code that go with that advice, if any.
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
    unseen_group: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)

    __setstate__ = set_state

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
            Section("What would help most", [self.advice, *[Code(self.code)] * bool(self.code)]),
        ]
        return [section for section in sections if section.blocks]

    def _tried(self) -> list[Block | str]:
        if not self.candidates:
            return []
        titles = {"score": "score", "worst_group": "worst group", "accuracy": "accuracy"}
        rows = [
            [each["method"], each["model"], *(f"{each[key]:.1%}" for key in titles)]
            + ([f"{each['auroc']:.3f}".replace("nan", "")] if "auroc" in each else [])
            for each in self.candidates
        ]
        header = ["method", "model", *titles.values(), "AUROC"][: len(rows[0])]
        used = {word for each in self.candidates for word in each["method"].split()}
        return [
            Table(header, rows),
            f"The score estimates {self.criterion}.",
            *(meaning for name, meaning in _METHODS.items() if name in used),
        ]

    def _chosen(self) -> list[Block | str]:
        parts: list[Block | str] = [f"{self.method}, training the {self.model}."]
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
        if unseen := self.unseen_group:
            auroc, accuracy = unseen["auroc"], unseen["balanced_accuracy"]
            parts.append(
                f"In a group that it did not train on, its AUROC is {auroc[0]:.2f} "
                f"{interval(auroc[1], auroc[2], '.2f')}, and its balanced accuracy "
                f"{_in_percent(accuracy)}. These are means over {unseen['n_groups']:,} groups. "
                "One new group may be well outside their intervals."
            )
        return [*parts, *self.notes]

    def _series(self) -> dict[str, str]:
        if self.accuracy_change is None:
            return {"baseline": "ERM"}
        return {"baseline": "ERM", "chosen": "chosen" if self.method == "ERM" else self.method}


def _in_points(estimate: tuple[float, float, float]) -> str:
    value, low, high = (f"{100 * each:+.1f}" for each in estimate)
    ends = "no interval" if math.isnan(estimate[1]) else f"95% interval {low} to {high}"
    return f"{value} points ({ends})"


def _in_percent(estimate: tuple[float, float, float]) -> str:
    return f"{estimate[0]:.0%} {interval(*estimate[1:], '.0%')}"
