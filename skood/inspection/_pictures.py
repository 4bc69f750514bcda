"""Small copies of the most typical and the most contradicting images of each class."""

import base64
import io
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from PIL import Image

from skood._inputs.data import Data
from skood._inputs.images.rows import ImageRows
from skood._utils.device import CPU
from skood._utils.display import plain
from skood.inspection._display import to_screen

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_MAX_CLASSES, _PICTURES_A_SIDE, _PIXELS = 8, 4, 128
_STYLE = 'style="text-align: left; padding: 0.2em 1em"'
_HEADINGS = ("typical", "contradicting")


class Picture(NamedTuple):
    row: int
    image: Image.Image


@dataclass(frozen=True)
class Pictures:
    title: str
    by_class: dict[str, list[list[Picture]]]  # the typical ones, and the contradicting ones

    @classmethod
    def of(cls, title: str, sides: list[np.ndarray], images: ImageRows, data: Data) -> Self:
        """`sides` are the typical and the contradicting rows, the clearest of each first."""
        contradicted = np.bincount(data.y[sides[1]], minlength=data.n_classes)
        labels = np.sort(np.argsort(-contradicted, kind="stable")[:_MAX_CLASSES])
        chosen = {
            str(data.classes[label]): [r[data.y[r] == label][:_PICTURES_A_SIDE] for r in sides]
            for label in labels
        }
        rows = np.concatenate([each for pair in chosen.values() for each in pair])
        # Every so many pixels of a large scan are enough.
        step = max(1, max(images.shape[1:]) // (4 * _PIXELS))
        read = (images.read(np.array([row]), CPU)[0, :, ::step, ::step] for row in rows)
        pixels = [each.permute(1, 2, 0).numpy().copy() for each in read]
        # All share one scale of brightness, which may be the shortcut.
        shown = to_screen(joined := np.concatenate(pixels), joined)
        by_row = dict(zip(rows.tolist(), np.split(shown, len(rows)), strict=True))
        return cls(
            title,
            {
                label: [[_shrink(row, by_row[row]) for row in each.tolist()] for each in pair]
                for label, pair in chosen.items()
            },
        )

    @property
    def inches(self) -> float:
        return 0.7 + 1.25 * len(self.by_class)

    def draw(self, figure: "SubFigure") -> None:
        figure.suptitle(plain(self.title), size="medium")
        for side, half in enumerate(figure.subfigures(1, 2, squeeze=False, wspace=0.06)[0]):
            half.suptitle(_HEADINGS[side], size="medium")
            grid = half.subplots(len(self.by_class), _PICTURES_A_SIDE, squeeze=False)
            for cells, (label, sides) in zip(grid, self.by_class.items(), strict=True):
                for ax in cells:
                    ax.set(xticks=[], yticks=[], frame_on=False)
                for ax, (row, image) in zip(cells, sides[side], strict=False):
                    ax.imshow(image)
                    ax.set_xlabel(f"row {row}", size="x-small", labelpad=1)
                if not sides[side]:
                    cells[0].text(0.5, 0.5, "none", ha="center", va="center", color="0.4")
                cells[0].set_ylabel(plain(f"class {label}"), size="small", wrap=True)

    def html(self) -> str:
        def row(label: str, sides: list[list[Picture]]) -> str:
            cells = (" ".join(map(_img, pictures)) or "none" for pictures in sides)
            inner = "".join(f"<td {_STYLE}>{cell}</td>" for cell in cells)
            return f"<tr><th>{escape(label)}</th>{inner}</tr>"

        header = "".join(f"<th {_STYLE}>{h}</th>" for h in ("class", *_HEADINGS))
        body = "".join(row(*item) for item in self.by_class.items())
        return f"<p>{escape(self.title)}</p><table><tr>{header}</tr>{body}</table>"


def _shrink(row: int, pixels: np.ndarray) -> Picture:
    image = Image.fromarray((255 * pixels).round().astype(np.uint8))
    image.thumbnail((_PIXELS, _PIXELS))
    return Picture(row, image)


def _img(picture: Picture) -> str:
    picture.image.save(file := io.BytesIO(), "png")
    source = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<img src="{source}" width="80" alt="row {picture.row}" title="row {picture.row}">'
