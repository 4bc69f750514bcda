"""Tables as text and as HTML, users' labels in plots, and progress bars."""

import re
import textwrap
from collections.abc import Iterable
from html import escape

from tqdm import tqdm

_SECONDS_OF_LONG_JOB = 10

# A number, an interval, a number with its spread, or the dash that stands for none.
_FIGURE = re.compile(r"[-+\[]*(\d[\d\s.,%±+\-\[\]e]*|nan|inf)?")


def text_table(header: list[str], rows: list[list[str]]) -> str:
    """Return padded columns. Those of figures are aligned to the right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.rjust if right else str.ljust for right in _are_figures(header, rows)]
    return "\n".join(
        "  ".join(pad(cell, n) for pad, cell, n in zip(pads, line, widths, strict=True)).rstrip()
        for line in lines
    )


def html_table(header: list[str], rows: list[list[str]]) -> str:
    """Return the same table as HTML, with every cell escaped."""
    sides = ["right" if right else "left" for right in _are_figures(header, rows)]

    def line(tag: str, cells: list[str]) -> str:
        inner = "".join(
            f'<{tag} style="text-align: {side}; padding: 0.2em 0.6em">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{inner}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def as_html(content: str) -> str:
    # A notebook would otherwise typeset whatever lies between two dollar signs in users' names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def wrapped(paragraph: str) -> str:
    """Break a paragraph into lines, but never within a user's word."""
    return textwrap.fill(paragraph, 96, break_long_words=False, break_on_hyphens=False)


def listed(names: list[str]) -> str:
    """Join names as in "a, b and c"."""
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


def plain(text: str) -> str:
    """Return a label that matplotlib shows as it is, and does not read as mathematics."""
    return text.replace("$", r"\$")


def progress_bar(
    title: str, total: int, unit: str, verbose: int | str, over: Iterable | None = None
) -> tqdm:
    """Return a bar. If `verbose` is "auto", it appears only once the job has proved long."""
    delay = _SECONDS_OF_LONG_JOB if verbose == "auto" else 0
    return tqdm(over, desc=title, total=total, unit=unit, disable=not verbose, delay=delay)


def _are_figures(header: list[str], rows: list[list[str]]) -> list[bool]:
    return [all(_FIGURE.fullmatch(row[i]) for row in rows) for i in range(len(header))]
