"""The result of an audit, as text, as HTML and as a plot."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from skood._utils.display import html_table, plain, text_table
from skood._utils.extras import require
from skood.inspection._statistics import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A column that explains less than this share of a view is not named as tracking it.
_TRACKS = 0.1
_ROWS_SHOWN = 5


@dataclass(eq=False)
class Finding:
    """What one view shows. :func:`audit_shortcuts` describes the attributes."""

    accuracy: Estimate
    is_available: bool
    is_relied_on: bool | None = None
    gap: Estimate | None = None
    accuracy_by_class: dict[Any, tuple[float, ...]] = field(default_factory=dict)
    contradicting_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    tracked_by: dict[str, float] = field(default_factory=dict)
    _fades: bool = field(default=False, repr=False)


@dataclass(eq=False, repr=False)
class Audit:
    """The result of :func:`audit_shortcuts`, which describes the attributes."""

    views: dict[str, Finding]
    chance: float
    confounded: list[str]
    confidence_level: float

    @property
    def is_available(self) -> bool:
        """Whether any view predicts the label."""
        return any(view.is_available for view in self.views.values())

    @property
    def is_relied_on(self) -> bool | None:
        """Whether the estimator was found to lean on any view. None if there was no estimator."""
        verdicts = [view.is_relied_on for view in self.views.values()]
        return None if None in verdicts else any(verdicts)

    def plot(self) -> "Figure":
        """Draw each view's accuracy and, if there was an estimator, its accuracy on either side."""
        pyplot = require("matplotlib.pyplot", extra="plot")
        n_panels, n_views = 1 + (self.is_relied_on is not None), len(self.views)
        figure, (axes,) = pyplot.subplots(
            1,
            n_panels,
            figsize=(3 + 3.6 * n_panels, 1.7 + 0.55 * n_views),
            sharey=True,
            squeeze=False,
            layout="constrained",
        )
        value, low, high = np.array([view.accuracy for view in self.views.values()]).T
        axes[0].errorbar(
            value, range(n_views), xerr=np.array([value - low, high - value]), fmt="ko", capsize=3
        )
        axes[0].axvline(self.chance, color="grey", linestyle="--", label="chance")
        axes[0].set(title="Does the view predict the label?", xlabel="its balanced accuracy")
        axes[0].set_yticks(range(n_views), [plain(textwrap.fill(name, 32)) for name in self.views])
        for ax in axes[1:]:
            for row, view in enumerate(self.views.values()):
                means = np.reshape(list(view.accuracy_by_class.values()), (-1, 2))
                heights = row + np.linspace(-0.3, 0.3, len(means) + 2)[1:-1]
                ax.hlines(heights, *means.T, color="lightgrey")
                for height, label in zip(heights, view.accuracy_by_class, strict=True):
                    ax.text(1.05, height, plain(str(label)), va="center", fontsize="small")
                for side, style, word in zip(
                    means.T, ("C0o", "C1X"), ("right", "wrong"), strict=True
                ):
                    ax.plot(side, heights, style, label=None if row else f"view is {word}")
            ax.set(title="Does the model lean on it?", xlabel="its accuracy, a line for each class")
        for ax in axes:
            ax.set(xlim=(-0.03, 1.03), ylim=(n_views - 0.5, -0.5))
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
        return figure

    def __repr__(self) -> str:
        notes = (textwrap.fill(note, 96) for note in self._notes())
        return "\n\n".join([*(text_table(*table) for table in self._tables()), *notes])

    def _repr_html_(self) -> str:
        notes = (f"<p>{escape(note)}</p>" for note in self._notes())
        return "".join([*(html_table(*table) for table in self._tables()), *notes])

    def _tables(self) -> Iterator[tuple[list[str], list[list[str]]]]:
        interval = f"{100 * self.confidence_level:g}% interval"
        header = ["view", "accuracy", interval, "chance"]
        rows = [[n, *_cells(view.accuracy), f"{self.chance:.3f}"] for n, view in self.views.items()]
        if self.is_relied_on is not None:
            header += ["model's fall", interval]
            rows = [
                row + _cells(view.gap) for row, view in zip(rows, self.views.values(), strict=True)
            ]
        yield header, rows
        rows = [
            [name, str(label), *("-" if np.isnan(mean) else f"{mean:.3f}" for mean in means)]
            for name, view in self.views.items()
            if view.is_available
            for label, means in view.accuracy_by_class.items()
        ]
        if rows:
            yield ["view", "class", "model where view is right", "where wrong"], rows

    def _notes(self) -> Iterator[str]:
        for name in self.confounded:
            yield (
                f"The label and {name!r} coincide, for at least one class. This data cannot "
                "separate them, so no audit or method can tell which a model has learned. Collect "
                "rows on which they disagree."
            )
        if not self.is_available:
            yield (
                "No view predicts the label in these rows. There may be a shortcut that none of "
                "them keeps. If the rows are balanced, or from a new site, they cannot show one "
                "that a model learned elsewhere: audit rows like its training rows."
            )
            return
        for name, view in self.views.items():
            if view.is_available:
                yield " ".join(_describe(name, view))
        yield (
            "A view may keep real signal, which looks the same here as a shortcut. Look at the "
            "corrupted rows, and at those that contradict the view, before you adjust for it."
        )


def _describe(name: str, view: Finding) -> Iterator[str]:
    yield f"{name} predicts the label."
    if view.is_relied_on:
        is_reversed = view.gap is not None and view.gap.value < 0
        yield "The model leans on it" + (", and these rows reverse it." if is_reversed else ".")
    elif view._fades:
        yield (
            "The model is weaker where it is wrong, but it fades under a larger mask, so it may be "
            "the edge of the subject. If the subject lies within the mask, pass the mask yourself."
        )
    elif view.is_relied_on is not None:
        yield (
            "The model was not found to lean on it."
            if view.gap
            else "Too few rows contradict it to tell whether the model leans on it."
        )
    tracking = [f"{column!r} ({s:.0%})" for column, s in view.tracked_by.items() if s >= _TRACKS]
    if tracking:
        yield f"Within a class, it is explained by {', '.join(tracking[:3])}."
    elif view.tracked_by:
        yield "No column of the metadata tracks it within a class."
    if rows := view.contradicting_rows[:_ROWS_SHOWN].tolist():
        yield f"The most contradicting rows are {', '.join(map(str, rows))}."


def _cells(estimate: Estimate | None) -> list[str]:
    if estimate is None:
        return ["-", "-"]
    return [f"{estimate.value:.3f}", f"[{estimate.low:.3f}, {estimate.high:.3f}]"]
