"""The one renderer: a report lists its blocks, and they become text or HTML here.

Any string may hold a user's text, so each is escaped as it is rendered, and never before.
"""

import base64
import io
import math
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from PIL.Image import Image

_WIDTH = 96
# These would start a line, command a terminal or reverse the text. No file can hold a surrogate.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A number, an interval, a number with its spread, or the dash that stands for none.
_FIGURE = re.compile(r"[-+\[]*(\d[\d\s.,%±+\-\[\]e]*|nan|inf)?")


def printable(text: str) -> str:
    """Spell out the control characters, as `repr` would."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float, spec: str = ".3f") -> str:
    return "-" if math.isnan(value) else format(value, spec)


def interval(low: float, high: float, spec: str = ".3f") -> str:
    return "-" if math.isnan(low) else f"[{low:{spec}}, {high:{spec}}]"


def with_interval(value: float, low: float, high: float) -> str:
    return f"{number(value)} {interval(low, high)}".removesuffix(" -")


def listed(names: list[str]) -> str:
    """Join names as in "a, b and c"."""
    return " and ".join([", ".join(names[:-1]), names[-1]] if len(names) > 1 else names)


class Block(ABC):
    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def html(self) -> str: ...


@dataclass(frozen=True)
class Paragraph(Block):
    words: str
    is_strong: bool = False

    def text(self) -> str:
        words = printable(self.words)
        return textwrap.fill(words, _WIDTH, break_long_words=False, break_on_hyphens=False)

    def html(self) -> str:
        words = _escaped(self.words)
        return f"<p><strong>{words}</strong></p>" if self.is_strong else f"<p>{words}</p>"


@dataclass(frozen=True)
class Code(Block):
    lines: list[str]

    def text(self) -> str:
        return "\n".join(f"    {printable(line)}" for line in self.lines)

    def html(self) -> str:
        return "<pre>" + "\n".join(map(_escaped, self.lines)) + "</pre>"


@dataclass(frozen=True)
class Table(Block):
    """Columns of figures are aligned to the right, unless they are among the first `n_labels`.

    As text, columns from `wraps_from` on that do not fit go below, beside the labels again.
    """

    header: Sequence[str] | None
    rows: Sequence[Sequence[str]]
    n_labels: int = 1
    wraps_from: int | None = None

    def text(self) -> str:
        lines = [self.header, *self.rows] if self.header else self.rows
        columns = []
        for cells, side in zip(zip(*lines, strict=True), self._sides(), strict=True):
            cells = tuple(map(printable, cells))
            pad, width = str.ljust if side == "left" else str.rjust, max(map(len, cells))
            columns.append([pad(cell, width) for cell in cells])
        start = len(columns) if self.wraps_from is None else self.wraps_from + 1
        parts = [columns[:start]]
        for column in columns[start:]:
            if sum(len(each[0]) + 2 for each in parts[-1]) + len(column[0]) > _WIDTH:
                parts.append(columns[: self.n_labels])
            parts[-1].append(column)
        return "\n\n".join(
            "\n".join("  ".join(cells).rstrip() for cells in zip(*part, strict=True))
            for part in parts
        )

    def html(self) -> str:
        rows = [list(map(_escaped, row)) for row in self.rows]
        return _html_table(self.header, rows, self._sides())

    def _sides(self) -> list[str]:
        return [
            "right" if place >= self.n_labels and all(map(_FIGURE.fullmatch, cells)) else "left"
            for place, cells in enumerate(zip(*self.rows, strict=True))
        ]


@dataclass(frozen=True)
class Gallery(Block):
    """A table whose cells hold pictures by their captions. Text leaves it out."""

    title: str
    header: Sequence[str]
    rows: dict[str, list[dict[str, Image]]]

    def text(self) -> str:
        return ""

    def html(self) -> str:
        rows = [[_escaped(name), *map(_html_pictures, cells)] for name, cells in self.rows.items()]
        table = _html_table(self.header, rows, ["left"] * len(self.header))
        return Paragraph(self.title).html() + table


@dataclass(frozen=True)
class InNotebook(Block):
    """Text leaves it out, as a log is no place for a patient's words."""

    block: Block

    def text(self) -> str:
        return ""

    def html(self) -> str:
        return self.block.html()


@dataclass(frozen=True)
class Section(Block):
    title: str
    blocks: Sequence[Block | str]

    def text(self) -> str:
        body = "\n".join(block.text() for block in _as_blocks(self.blocks))
        return f"{printable(self.title)}\n{textwrap.indent(body, '  ')}"

    def html(self) -> str:
        body = "".join(block.html() for block in _as_blocks(self.blocks))
        return f"<h4>{_escaped(self.title)}</h4>{body}"


class Report(ABC):
    """A result that prints, and shows in a notebook."""

    @abstractmethod
    def _blocks(self) -> Iterable[Block | str]:
        """Return what to show, in order. A string is a paragraph."""

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, (block.text() for block in _as_blocks(self._blocks()))))

    def _repr_html_(self) -> str:
        body = "".join(block.html() for block in _as_blocks(self._blocks()))
        # A notebook would otherwise typeset whatever lies between two dollar signs in users' names.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _as_blocks(blocks: Iterable[Block | str]) -> list[Block]:
    return [Paragraph(each) if isinstance(each, str) else each for each in blocks]


def _escaped(text: str) -> str:
    return escape(printable(text))


def _html_table(header: Sequence[str] | None, rows: list[list[str]], sides: list[str]) -> str:
    """The cells of `rows` are HTML already."""

    def line(tag: str, cells: Iterable[str]) -> str:
        inner = "".join(
            f'<{tag} style="text-align: {side}; padding: 0.2em 0.6em">{cell}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{inner}</tr>"

    head = f"<thead>{line('th', map(_escaped, header))}</thead>" if header else ""
    return f"<table>{head}<tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"


def _html_pictures(pictures: dict[str, Image]) -> str:
    tags = []
    for caption, image in pictures.items():
        image.save(file := io.BytesIO(), "png")
        source, name = base64.b64encode(file.getvalue()).decode(), _escaped(caption)
        tags.append(
            f'<img src="data:image/png;base64,{source}" width="80" alt="{name}" title="{name}">'
        )
    return " ".join(tags) or "none"
