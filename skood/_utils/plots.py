"""What every report's plot is made of: rows of intervals, labelled with users' names."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from skood._utils.messages import require
from skood._utils.reports import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINE_HEIGHT = 0.17  # in inches, at matplotlib's default size of text


def pyplot() -> Any:
    return require("matplotlib.pyplot", extra="plot")


def as_label(*lines: str, width: int = 40) -> str:
    """Return text that matplotlib shows as it is, and does not read as mathematics.

    Long lines are wrapped, or they would squeeze the axes to nothing.
    """
    return "\n".join(textwrap.fill(printable(line), width) for line in lines).replace("$", r"\$")


def height_of(labels: list[str]) -> float:
    """Return the inches that the tallest of these labels takes."""
    return _LINE_HEIGHT * max(label.count("\n") + 1 for label in labels)


def with_rows(ax: "Axes | None", labels: list[str], margin: float = 1.3) -> "Axes":
    """Give the axes a row for each label, from the top. New ones get `margin` more inches."""
    if ax is None:
        size = (8, margin + (0.2 + height_of(labels)) * len(labels))
        ax = pyplot().subplots(figsize=size, layout="constrained")[1]
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    return ax


def draw_estimates(
    ax: "Axes", rows: Sequence[float], estimates: Sequence[Sequence[float]], **style: Any
) -> None:
    """Draw each (value, low, high) in its row, with the `color`, `marker` and `label` given."""
    values, lows, highs = zip(*estimates, strict=True)
    ax.hlines(rows, lows, highs, color=style["color"], linewidth=2)
    style.setdefault("marker", "o")
    ax.plot(values, rows, linestyle="none", **style)
