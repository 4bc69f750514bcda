"""What `RobustClassifier` knew, found, tried and chose, in plain words."""

import textwrap
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

from skood._utils.display import as_html, html_table, plain, text_table
from skood._utils.extras import require

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH = 88
_MAX_GROUPS_SHOWN = 12
_METHODS = {
    "ERM": "ERM is plain training, here with the classes counted equally.",
    "NURD": "NURD weights the rows so that the suspected shortcut says nothing about the label.",
    "BLOOD": "BLOOD cancels what differs between the groups, and trains for the worst group.",
    "XRM": "XRM gives more say to the rows that contradict the easiest pattern.",
}

_Table = tuple[list[str], list[list[str]]]


@dataclass(frozen=True, kw_only=True, repr=False)
class RobustReport:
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
        pyplot = require("matplotlib.pyplot", extra="plot")
        figure, ax = pyplot.subplots(figsize=(8, 1.8 + 0.45 * len(groups)), layout="constrained")
        series = self._series()
        for number, (key, label) in enumerate(series.items()):
            value, low, high = ([100 * group[key][k] for group in groups] for k in range(3))
            shift = 0.24 * (number - (len(series) - 1) / 2)
            places = [place + shift for place in range(len(groups))]
            color = "tab:blue" if number == len(series) - 1 else "0.55"
            ax.hlines(places, low, high, color=color)
            ax.plot(value, places, "o", color=color, label=label)
        names = [f"{textwrap.fill(g['name'], 40, max_lines=2)} ({g['rows']:,})" for g in groups]
        ax.set_yticks(range(len(groups)), list(map(plain, names)))
        ax.set(ylim=(len(groups) - 0.5, -0.5), ylabel="Group (held-out rows)")
        ax.set_xlabel("Held-out accuracy in percent, with its 95% interval")
        ax.grid(axis="x", alpha=0.3)
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
        return figure

    def __repr__(self) -> str:
        def as_text(part: str | _Table) -> str:
            if isinstance(part, str):
                return textwrap.indent(textwrap.fill(part, _WIDTH), "  ")
            return textwrap.indent(text_table(*part), "    ")

        sections = self._sections().items()
        return "\n\n".join("\n".join([title, *map(as_text, parts)]) for title, parts in sections)

    def _repr_html_(self) -> str:
        def tagged(part: str | _Table) -> str:
            return f"<p>{escape(part)}</p>" if isinstance(part, str) else html_table(*part)

        sections = self._sections().items()
        body = "".join(f"<h4>{title}</h4>{''.join(map(tagged, p))}" for title, p in sections)
        return as_html(body)

    def _sections(self) -> dict[str, list[str | _Table]]:
        sections: dict[str, list[str | _Table]] = {
            "What was known": [*self.knowledge],
            "What was found": [*self.findings],
            "What was tried": self._tried(),
            "What was chosen": self._chosen(),
            "What would help most": [self.advice],
        }
        return {title: parts for title, parts in sections.items() if parts}

    def _tried(self) -> list[str | _Table]:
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
            (["method", "model", *(key.replace("_", " ") for key in keys)], rows),
            f"The score is {self.criterion}.",
            *(_METHODS[name] for name in names),
        ]

    def _chosen(self) -> list[str | _Table]:
        parts: list[str | _Table] = [f"{self.method}, training the {self.model}."]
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
            parts.append((["group", "rows", *series.values()], rows))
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
    return f"{value} points (95% interval {low} to {high})"


def _in_percent(estimate: tuple[float, float, float]) -> str:
    return "{:.0%} [{:.0%}, {:.0%}]".format(*estimate)
