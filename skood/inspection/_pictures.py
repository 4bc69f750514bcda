"""Images of any dtype and range as a screen can show them, and those that an audit shows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image

from skood._inputs.data import Data
from skood._inputs.images.rows import ImageRows
from skood._utils.device import CPU
from skood._utils.plots import as_label
from skood._utils.reports import Gallery

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_MAX_CLASSES, _PICTURES_A_SIDE, _PIXELS = 8, 4, 128
_HEADER = ("class", "typical", "contradicting")
# Below this share of the original's range, what a filter leaves is rounding error.
_FAINTEST = 1e-4


@dataclass(frozen=True)
class Pictures(Gallery):
    """Small copies of the most typical and the most contradicting images of each class."""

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
        by_class = {
            label: [{f"row {row}": _shrunk(by_row[row]) for row in each.tolist()} for each in pair]
            for label, pair in chosen.items()
        }
        return cls(title, _HEADER, by_class)

    @property
    def inches(self) -> float:
        return 0.7 + 1.25 * len(self.rows)

    def draw(self, figure: "SubFigure") -> None:
        figure.suptitle(as_label(self.title, width=100), size="medium")
        for side, half in enumerate(figure.subfigures(1, 2, squeeze=False, wspace=0.06)[0]):
            half.suptitle(self.header[1 + side], size="medium")
            grid = half.subplots(len(self.rows), _PICTURES_A_SIDE, squeeze=False)
            for cells, (label, sides) in zip(grid, self.rows.items(), strict=True):
                for ax in cells:
                    ax.set(xticks=[], yticks=[], frame_on=False)
                for ax, (caption, image) in zip(cells, sides[side].items(), strict=False):
                    ax.imshow(image)
                    ax.set_xlabel(caption, size="x-small", labelpad=1)
                if not sides[side]:
                    cells[0].text(0.5, 0.5, "none", ha="center", va="center", color="0.4")
                cells[0].set_ylabel(as_label(f"class {label}", width=18), size="small")


def to_screen(image: np.ndarray, original: np.ndarray, *, is_signed: bool = False) -> np.ndarray:
    """Return an (h, w, c) image as RGB within 0 to 1, on the scale that suits its original.

    A signed image is faint, so it gets a scale of its own, on which zero is mid-grey.
    """
    low, high = _window(original)
    values = _to_rgb(image)
    if is_signed:
        high = max(float(np.quantile(np.abs(values), 0.99)), _FAINTEST * (high - low))
        low = -high
    return ((values - low) / (high - low)).clip(0, 1)


def _window(original: np.ndarray) -> tuple[float, float]:
    """Return the values to show as black and white. A 16-bit X-ray may use little of its range."""
    if original.dtype == np.uint8:
        return 0, 1
    values = _to_rgb(original)
    low, high = float(values.min()), float(values.max())
    return (low, high) if low < high else (min(low, 0), max(high, 1))


def _to_rgb(image: np.ndarray) -> np.ndarray:
    values = image / 255 if image.dtype == np.uint8 else image.astype(np.float64)
    channels = values.shape[2]
    if channels > 4:
        return np.dstack([bands.mean(axis=2) for bands in np.array_split(values, 3, axis=2)])
    # Grey; red and cyan; RGB; RGB without its alpha.
    return values[..., [min(k, channels - 1) for k in range(3)]]


def _shrunk(pixels: np.ndarray) -> Image.Image:
    image = Image.fromarray((255 * pixels).round().astype(np.uint8))
    image.thumbnail((_PIXELS, _PIXELS))
    return image
