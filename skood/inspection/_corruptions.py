"""A grid of sample images under each corruption."""

import inspect
import textwrap
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from skood._evaluation.folds import draw_evenly
from skood._inputs.containers import as_container, is_array
from skood._inputs.groups import encode_groups
from skood._inputs.images.arrays import CHANNEL_AXIS_CONSTRAINT, check_images
from skood._inputs.images.sources import ImageSource, image_source
from skood._inputs.kinds import kind_of
from skood._utils.plots import pyplot
from skood._utils.reports import printable
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import Interval, validate_params
from skood.corruptions import (
    FrequencyFilter,
    GaussianNoise,
    IntensityFilter,
    PatchRandomization,
    RandomResizedCrop,
    ROIMask,
)
from skood.corruptions._corruption import steps_of
from skood.corruptions._images import ImageCorruption, image_source_for, read_arrays
from skood.inspection._plot import to_screen

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each goes from mild to severe.
_SWEEP = {
    PatchRandomization: (1 / 4, 1 / 8, 1 / 16),
    ROIMask: (0.5, 0.75, 0.875),
    FrequencyFilter: (0.25, 0.5, 0.75),
    IntensityFilter: (0.4, 0.2, 0.1),
    GaussianNoise: (0.01, 0.25, 1),
    RandomResizedCrop: (0.08,),
}
_CELL_INCHES, _TITLE_INCHES, _TITLE_CHARACTERS = 1.1, 2.0, 26
_LINE_INCHES, _LABEL_CHARACTERS = 0.15, 16


@validate_params(
    {
        "n_images": [Interval(Integral, 1, None, closed="left")],
        "channel_axis": CHANNEL_AXIS_CONSTRAINT,
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=False,
)
def plot_corruptions(
    X: Any,
    corruptions: Any = None,
    *,
    y: Any = None,
    n_images: int = 6,
    channel_axis: int | str = "auto",
    random_state: int | np.random.RandomState | None = None,
) -> "Figure":
    """Show sample images under each corruption, to see at which size the real signal has gone.

    The first row holds the originals, and each corruption has a row below. uint8 is shown as it
    is, and other pixels on the range of their original. The output of a `FrequencyFilter` is
    amplified, with zero as mid-grey. Two channels are shown as red and cyan, a fourth is left out,
    and more than four are averaged into three.

    This needs matplotlib, from the `plot` extra.

    Parameters
    ----------
    X : images
        In any form that a corruption takes. Only the sampled rows are read.
    corruptions : transformer, list, dict or None, default=None
        Corruptions, or Pipelines of them, which are cloned. A dict's keys are the titles, which
        otherwise come from the parameters. None shows each corruption of images, most at three
        sizes.
    y : array-like of shape (n_samples,), default=None
        The labels. With them, the images are drawn evenly from the classes, and each column is
        headed by its class. To see every class, raise `n_images` to their number.
    n_images : int, default=6
        The number of images, drawn without replacement. If `X` has fewer, all are shown.
    channel_axis : {"auto", 1, -3, 3, -1}, default="auto"
        The axis of 4-D input that holds the channels, also for corruptions that leave it "auto".
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of images, and each corruption that has no seed of its own.

    Returns
    -------
    figure : matplotlib.figure.Figure
        Its `axes` run along the rows.

    Examples
    --------
    >>> import numpy as np
    >>> from skood.corruptions import ROIMask
    >>> from skood.inspection import plot_corruptions
    >>> figure = plot_corruptions(np.ones((1, 8, 8)), [ROIMask(4), ROIMask(0.75)])
    >>> [axes.get_ylabel().split() for axes in figure.axes]
    [['Original'], ['ROIMask', 'mask_size=4'], ['ROIMask', 'mask_size=0.75']]
    """
    titled = _with_titles(corruptions)
    seed = Seed.of(random_state)
    sample, labels = _sample(as_container(X, "X"), y, n_images, channel_axis, seed.numpy())
    originals = _pixels_of(sample, channel_axis, "the sample of X")

    rows = [("Original", [to_screen(image, image) for image in originals])]
    for i, (title, corruption) in enumerate(titled):
        corruption = seed.child(str(i)).clone(corruption)
        steps = steps_of(corruption)
        for step in steps:
            if isinstance(step, ImageCorruption) and step.channel_axis == "auto":
                step.channel_axis = channel_axis
        output = corruption.fit_transform(sample)
        images = _pixels_of(output, channel_axis, f"the output of {title!r}")
        is_signed = any(isinstance(step, FrequencyFilter) for step in steps)
        pairs = zip(images, originals, strict=True)
        rows.append((title, [to_screen(*pair, is_signed=is_signed) for pair in pairs]))
    return _draw(rows, labels)


def _with_titles(corruptions: Any) -> list[tuple[str, Any]]:
    if corruptions is None:
        corruptions = [cls(size) for cls, sizes in _SWEEP.items() for size in sizes]
    values = corruptions if isinstance(corruptions, list | tuple) else [corruptions]
    if isinstance(corruptions, Mapping):
        values = list(corruptions.values())
    for value in values:
        if isinstance(value, type) or not hasattr(value, "fit_transform"):
            raise TypeError(
                f"corruptions holds {value!r}, which is not a transformer. Pass instances, such as "
                "ROIMask(0.5), or Pipelines of them, in a list or a dict."
            )
    titles = map(str, corruptions) if isinstance(corruptions, Mapping) else map(_title, values)
    return list(zip(titles, values, strict=True))


def _title(corruption: Any) -> str:
    """Name each step, with its first parameter and the others that were changed."""
    lines: list[str] = []
    for step in steps_of(corruption):
        lines.append(f"{'+ ' if lines else ''}{type(step).__name__}")
        if not isinstance(step, ImageCorruption):
            continue
        for i, (name, parameter) in enumerate(inspect.signature(type(step)).parameters.items()):
            value = getattr(step, name)
            is_changed = name not in ("channel_axis", "random_state") and value != parameter.default
            if i == 0 or is_changed:
                shown = float(f"{value:.4g}") if isinstance(value, float) else value
                lines.append(f"{name}={shown}")
    return "\n".join(lines)


def _sample(
    X: Any, y: Any, n_images: int, channel_axis: int | str, rng: np.random.Generator
) -> tuple[Any, list]:
    """Return some rows, as arrays in the layout that the corruptions get, and their labels."""
    source = image_source_for(X, channel_axis, "plot_corruptions")
    # Anything else is read whole, which also refuses whatever is not images.
    if source is None and not (isinstance(X, list | tuple) or (is_array(X) and X.ndim > 2)):
        X = check_images(X)
    n_rows = len(X if source is None else source)
    codes, classes = encode_groups(np.zeros(n_rows) if y is None else y, n_rows=n_rows, name="y")
    positions = sorted(draw_evenly(codes, n_images, rng).tolist(), key=codes.__getitem__)
    labels = [] if y is None else [classes[code] for code in codes[positions]]
    if source is not None:
        return read_arrays(X, source, positions, channel_axis), labels
    return check_images([X[i] for i in positions], name="the sample of X"), labels


def _pixels_of(images: Any, channel_axis: int | str, name: str) -> list[np.ndarray]:
    """Return each image as an (h, w, c) array."""
    if kind_of(images, name) == "images":
        source = image_source(images, channel_axis, name)
    else:
        source = ImageSource(check_images(images, name=name), channel_axis, name)
    return [source.read(i) for i in range(len(source))]


def _draw(rows: list[tuple[str, list[np.ndarray]]], labels: list) -> "Figure":
    n_columns = len(rows[0][1])
    width = _TITLE_INCHES + _CELL_INCHES * n_columns
    headings = [
        textwrap.fill(printable(str(label)), _LABEL_CHARACTERS, max_lines=5) for label in labels
    ]
    above = _LINE_INCHES * max((2 + each.count("\n") for each in headings), default=0)
    height = _CELL_INCHES * len(rows) + above
    # Fixed margins, since a layout engine takes seconds over this many axes.
    margins = {
        "left": _TITLE_INCHES / width,
        "right": 0.995,
        "bottom": 0.005,
        "top": 0.995 - above / height,
    }
    figure, grid = pyplot().subplots(
        len(rows),
        n_columns,
        figsize=(width, height),
        squeeze=False,
        layout="none",
        subplot_kw={"xticks": [], "yticks": []},
        gridspec_kw={**margins, "wspace": 0.04, "hspace": 0.04},
    )
    for cells, (title, images) in zip(grid, rows, strict=True):
        for axes, image in zip(cells, images, strict=True):
            axes.imshow(image)
        title = "\n".join(textwrap.fill(line, _TITLE_CHARACTERS) for line in title.splitlines())
        cells[0].set_ylabel(
            title, rotation=0, ha="right", va="center", size=9, parse_math=False, usetex=False
        )
    for axes, heading in zip(grid[0], headings, strict=False):
        axes.set_title(heading, size=9, parse_math=False, usetex=False)
    return figure
