"""The result of `compare`: a table, a verdict and a plot."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from skood._evaluation.copies import NOTE_ON_COPIES
from skood._utils.plots import as_label, draw_estimates, height_of, with_rows
from skood._utils.reports import Block, Paragraph, Report, Section, Table, interval, listed
from skood.model_selection._group_table import GroupScore, GroupTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CONFIDENCE_LEVEL = 0.95
_STYLES = {"baseline": ("0.35", "s"), "better": ("tab:blue", "o"), "worse": ("tab:red", "o")}


@dataclass(frozen=True)
class Row:
    estimator: str
    worst: float
    worst_std: float
    average: float
    average_std: float
    difference: float
    low: float
    high: float
    outcome: str
    fit_time: float
    labels: str


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """The result of :func:`compare`, which describes the attributes."""

    metric: str
    baseline: str
    seeds: list[int]
    group_scores: dict[str, dict[Any, float]]
    warnings: dict[str, dict[str, int]]
    _rows: list[Row]
    _n_fits: int  # of each estimator
    _unit: str
    # Comparisons stored without these fields take the defaults.
    group_intervals: dict[str, dict[Any, tuple[float, float]]] | None = None
    predictions: dict[str, dict[int, dict[str, Any]]] | None = field(default=None, compare=False)
    _scores: list[GroupScore] | None = None
    _positive: Any = None  # the class that is counted, if there are two
    _has_copies: bool = False
    _others: tuple["Comparison", ...] = ()  # on the metrics after the first

    @property
    def by_metric(self) -> dict[str, "Comparison"]:
        """The comparison on each metric alone, by the metric's name."""
        return {each.metric: each for each in (replace(self, _others=()), *self._others)}

    @property
    def by_group(self) -> GroupTable:
        """Each group's size, score and interval, for every estimator and metric."""
        if self._scores is None:
            raise AttributeError(
                "This comparison was stored by skood 0.1, which kept no intervals by group. Its "
                "scores are in group_scores."
            )
        n_seeds = len(self.seeds)
        seeds = f"Mean over {n_seeds} seeds" if n_seeds > 1 else "One seed"
        note = (
            f"{seeds}, with {CONFIDENCE_LEVEL:.0%} intervals. Each interval is for one score, and "
            f"covers the draw of test {self._unit}{' and seeds' * (n_seeds > 1)}."
        )
        scores = self._all_scores()
        if self._positive != 1 and any(each.of.positives is not None for each in scores):
            note += f" Rows of class {self._positive!r} are counted as positives."
        return GroupTable(scores, note)

    @property
    def winners(self) -> list[str]:
        """The estimators whose whole interval is better than the baseline."""
        return self._with_outcome("better")

    @property
    def verdict(self) -> str:
        """The outcome in words."""
        winners = listed(self.winners) or "Nothing"
        verdict = f"{winners} beat {self.baseline} on worst-group {self.metric}."
        if losers := self._with_outcome("worse"):
            verdict += f" {listed(losers)} did worse."
        return " ".join([verdict, *(each.verdict for each in self._others)])

    def to_dict(self) -> dict[str, list]:
        """Return the table as columns, ready for ``pandas.DataFrame`` or ``polars.DataFrame``."""
        rows = [(name, row) for name, each in self.by_metric.items() for row in each._rows]
        metrics = {"metric": [name for name, _ in rows]} if self._others else {}
        return metrics | {f.name: [getattr(row, f.name) for _, row in rows] for f in fields(Row)}

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each difference from the baseline with its interval, and return the axes.

        This needs matplotlib, from the `plot` extra. With `ax=None` it makes a new figure.
        """
        rows = self._rows
        ticks = [as_label(row.estimator, f"labels: {row.labels}") for row in rows]
        title = as_label(self.by_metric[self.metric].verdict, width=50)
        ax = with_rows(ax, ticks, 1.2 + height_of([title]))
        ax.axvline(0, color="0.75", linewidth=1, zorder=0)
        for place, row in enumerate(rows):
            color, marker = _STYLES.get(row.outcome, ("0.35", "o"))
            estimate = row.difference, row.low, row.high
            draw_estimates(ax, [place], [estimate], color=color, marker=marker)
        scores = [f"worst {row.worst:.3f}\naverage {row.average:.3f}" for row in rows]
        ax.secondary_yaxis("right").set_ticks(range(len(rows)), scores, size="small")
        label = f"worst-group {self.metric} minus {self.baseline}'s"
        ax.set_xlabel(as_label(f"{label}, with {CONFIDENCE_LEVEL:.0%} interval", width=65))
        ax.set_title(title, size="medium")
        return ax

    def _blocks(self) -> Iterator[Block | str]:
        for name, each in self.by_metric.items():
            blocks = [each._table(), Paragraph(each.verdict, is_strong=True)]
            yield from [Section(name, blocks)] if self._others else blocks
        yield self._note_on_method()
        yield from self._cautions()

    def _all_scores(self) -> list[GroupScore]:
        return [score for each in self.by_metric.values() for score in each._scores or []]

    def _with_outcome(self, outcome: str) -> list[str]:
        return [row.estimator for row in self._rows if row.outcome == outcome]

    def _table(self) -> Table:
        header = ["estimator", "worst group", "average", "difference"]
        header += [f"{CONFIDENCE_LEVEL:.0%} interval", "fit (s)", "labels"]
        rows = [
            [
                row.estimator,
                _with_spread(row.worst, row.worst_std),
                _with_spread(row.average, row.average_std),
                "-" if row.outcome == "baseline" else f"{row.difference:+.3f}",
                interval(row.low, row.high, "+.3f"),
                f"{row.fit_time:.2f}",
                row.labels,
            ]
            for row in self._rows
        ]
        return Table(header, rows)

    def _note_on_method(self) -> str:
        n_seeds, n_others = len(self.seeds), len(self._rows) - 1
        if n_seeds > 1:
            scores = f"Mean ± standard deviation over {n_seeds} seeds."
            covered, left = f"{self._unit} and seeds", "new sites or other training data"
        else:
            scores = "One seed."
            covered, left = self._unit, "other seeds, new sites or other training data"
        if n_others > 1:
            which = " of each metric" * bool(self._others)
            intervals = f"The {n_others} intervals{which} hold together. They cover"
        else:
            intervals = "Each interval covers" if self._others else "The interval covers"
        return (
            f"{scores} Differences are in the worst group's score, from {self.baseline}'s. "
            f"{intervals} the draw of test {covered}, not {left}."
        )

    def _cautions(self) -> Iterator[str]:
        if self._has_copies:
            yield NOTE_ON_COPIES
        lacking = (each._with_outcome("no interval") for each in self.by_metric.values())
        if unknown := list(dict.fromkeys(name for names in lacking for name in names)):
            if any(each.of.label is None for each in self._all_scores()):
                lack = f"at most one of the {self._unit} in a true or predicted class"
                fix = "Merge small groups."
            else:
                lack = f"only one of the {self._unit}"
                fix = "Merge small groups, or pass by_class=False."
            cause = f"a group that may be the worst has {lack}"
            yield f"No interval for {listed(unknown)}: {cause}. {fix}"
        for name, counts in self.warnings.items():
            for text, count in counts.items():
                yield f"{name} warned in {count} of {self._n_fits} fits: {' '.join(text.split())}"


def _with_spread(mean: float, spread: float) -> str:
    return f"{mean:.3f}" if math.isnan(spread) else f"{mean:.3f} ± {spread:.3f}"
