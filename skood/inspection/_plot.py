"""An audit as a figure and as pictures, and images of any range as a screen can show them."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from skood._evaluation.intervals import Estimate
from skood._inputs.data import Data
from skood._inputs.images.rows import ImageRows
from skood._utils.device import CPU
from skood._utils.plots import as_label, draw_estimates, pyplot, with_rows
from skood._utils.reports import Gallery
from skood.inspection._findings import MARGIN_OVER_CHANCE, Finding, Findings, Suspect
from skood.inspection._wording import columns_to_show

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

_STYLES = {
    True: {"color": "tab:red", "marker": "D", "label": "yes"},
    False: {"color": "0.35", "marker": "o", "label": "no evidence"},
}
_THRESHOLD: dict[str, Any] = {
    "color": "black",
    "linestyle": ":",
    "label": "threshold for the whole interval",
}
_MAX_CLASSES, _MAX_SUSPECTS, _PICTURES_A_SIDE, _PIXELS = 8, 6, 4, 128
_HEADER = ("class", "typical", "contradicting")
# Below this share of the original's range, what a filter leaves is rounding error.
_FAINTEST = 1e-4


def plot_audit(audit: Findings) -> "Figure":
    """Draw each interval beside the threshold that it must clear."""
    # Each finding, with the accuracy that it must exceed. A suspect's is for one class of two.
    rows: list[tuple[str, Finding, float]] = [
        *(
            (f"column {n!r}", c, audit.chance + MARGIN_OVER_CHANCE)
            for n, c in columns_to_show(audit).items()
        ),
        *((name, view, audit.chance) for name, view in audit.views.items()),
        *((each.name, each, 0.5) for each in audit.suspects if each._is_in_verdict),
    ]
    if not rows:
        raise ValueError(
            "There is nothing to plot, as no column could be examined and no suspect was found."
        )
    names, has_model = [name for name, *_ in rows], audit.is_relied_on is not None
    pictures = audit._pictures or (
        audit._examples if isinstance(audit._examples, Gallery) else None
    )
    inches = [1.6 + 0.45 * len(names), *([0.7 + 1.25 * len(pictures.rows)] if pictures else [])]
    width = 10 if has_model or pictures else 6.5
    figure = pyplot().figure(figsize=(width, sum(inches)), layout="constrained")
    top, *bottom = figure.subfigures(len(inches), height_ratios=inches, squeeze=False)[:, 0]
    (axes,) = top.subplots(1, 1 + has_model, sharey=True, squeeze=False)

    for row, (_, finding, least) in enumerate(rows):
        _draw(axes[0], row, finding.accuracy, least, finding.is_available)
        if has_model and finding.gap:
            min_gap = finding._min_gap
            threshold = None if min_gap is None else math.copysign(min_gap, finding.gap.value)
            _draw(axes[1], row, finding.gap, threshold, finding.is_relied_on)
        elif has_model:
            axes[1].text(0.02, row, "not measured", va="center", size="small", color="0.4")

    level = f"with {100 * audit.confidence_level:g}% interval"
    axes[0].set(title="Does it predict the label?", xlabel=f"balanced accuracy alone, {level}")
    axes[0].set_xlim(min(axes[0].get_xlim()[0], audit.chance - 0.05), 1.02)
    with_rows(axes[0], [as_label(name, width=32) for name in names])
    for ax in axes[1:]:
        ax.axvline(0, color="0.85", linewidth=1, zorder=0)
        ax.set(title="Does it move the model?", xlabel=f"change in the predictions, {level}")
        ax.set_xlim(min(ax.get_xlim()[0], -0.05), 1.02)
    handles = [pyplot().Line2D([], [], **style) for style in (*_STYLES.values(), _THRESHOLD)]
    top.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    if pictures:
        _draw_pictures(bottom[0], pictures)
    return figure


def _draw(
    ax: "Axes", row: int, estimate: Estimate, threshold: float | None, is_found: bool | None
) -> None:
    draw_estimates(ax, [row], [estimate], **_STYLES[bool(is_found)])
    if threshold is not None:
        ax.vlines(threshold, row - 0.5, row + 0.5, linewidth=1.2, **_THRESHOLD)


def _draw_pictures(figure: "SubFigure", pictures: Gallery) -> None:
    figure.suptitle(as_label(pictures.title, width=100), size="medium")
    for side, half in enumerate(figure.subfigures(1, 2, squeeze=False, wspace=0.06)[0]):
        half.suptitle(pictures.header[1 + side], size="medium")
        grid = half.subplots(len(pictures.rows), _PICTURES_A_SIDE, squeeze=False)
        for cells, (label, sides) in zip(grid, pictures.rows.items(), strict=True):
            for ax in cells:
                ax.set(xticks=[], yticks=[], frame_on=False)
            for ax, (caption, image) in zip(cells, sides[side].items(), strict=False):
                ax.imshow(image)
                ax.set_xlabel(caption, size="x-small", labelpad=1)
            if not sides[side]:
                cells[0].text(0.5, 0.5, "none", ha="center", va="center", color="0.4")
            cells[0].set_ylabel(as_label(label, width=18), size="small")


def choose_pictures(name: str, finding: Finding, images: ImageRows, data: Data) -> Gallery:
    """Return small copies of the most typical and the most contradicting images of each class."""
    sides = finding.typical_rows, finding.contradicting_rows
    contradicted = np.bincount(data.y[sides[1]], minlength=data.n_classes)
    labels = np.sort(np.argsort(-contradicted, kind="stable")[:_MAX_CLASSES])
    chosen = {
        f"class {data.classes[label]}": [r[data.y[r] == label][:_PICTURES_A_SIDE] for r in sides]
        for label in labels
    }
    return Gallery(f"Rows that follow and contradict {name}", _HEADER, _read(chosen, images))


def pictures_of_suspects(suspects: list[Suspect], images: ImageRows, data: Data) -> Gallery:
    """Return the clearest images that have each suspect, and that lack it."""
    chosen = {}
    for number, suspect in enumerate(suspects[:_MAX_SUSPECTS], start=1):
        is_own = data.y == data.classes.tolist().index(suspect.points_to)
        typical, others = suspect.typical_rows, suspect.contradicting_rows
        # Where both sides can be of one class, they differ in the suspect alone.
        having = np.concatenate([typical[is_own[typical]], others[~is_own[others]]])
        lacking = np.concatenate([others[is_own[others]], typical[~is_own[typical]]])
        chosen[f"{number}. {suspect._subject}"] = [r[:_PICTURES_A_SIDE] for r in (having, lacking)]
    return Gallery("The suspects in pictures", ("suspect", "yes", "no"), _read(chosen, images))


def _read(
    chosen: dict[str, list[np.ndarray]], images: ImageRows
) -> dict[str, list[dict[str, Image.Image]]]:
    rows = np.unique(np.concatenate([each for pair in chosen.values() for each in pair]))
    # Every so many pixels of a large scan are enough.
    step = max(1, max(images.shape[1:]) // (4 * _PIXELS))
    read = (images.read(np.array([row]), CPU)[0, :, ::step, ::step] for row in rows)
    pixels = [each.permute(1, 2, 0).numpy().copy() for each in read]
    # All share one scale of brightness, which may be the shortcut.
    shown = to_screen(joined := np.concatenate(pixels), joined)
    by_row = dict(zip(rows.tolist(), np.split(shown, len(rows)), strict=True))
    return {
        label: [{f"row {row}": _shrunk(by_row[row]) for row in each.tolist()} for each in pair]
        for label, pair in chosen.items()
    }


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
