"""Users' names in the tables and plots of scores by group."""

import textwrap
from typing import Any

from skood._utils.display import plain

_LINE_HEIGHT = 0.17  # in inches, at matplotlib's default size of text


def name_group(group: Any) -> Any:
    # A tuple of mixed types cannot be a cell of every kind of frame.
    return ", ".join(map(str, group)) if isinstance(group, tuple) else group


def describe_size(count: int, positives: int | None) -> str:
    return f"n={count}" + ("" if positives is None else f", {positives} positive")


def as_label(*lines: str, width: int = 40) -> str:
    """Return text for a plot. Long lines are wrapped, or they would squeeze the axes to nothing."""
    return plain("\n".join(textwrap.fill(line, width) for line in lines))


def height_of(labels: list[str]) -> float:
    """Return the inches that the tallest of these labels takes."""
    return _LINE_HEIGHT * max(label.count("\n") + 1 for label in labels)
