"""Paste foregrounds on backgrounds that follow the label."""

import math
import os
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps
from sklearn.utils import Bunch

from skood._inputs.groups import as_columns, encode_groups
from skood._inputs.images.decoding import MAX_PIXELS, decode_with_alpha
from skood._utils.sklearn_private import Interval
from skood.datasets._common import RandomState, checks_parameters, make_rng

_EDGE = 0.25  # The share of the radius over which a foreground fades out.


@checks_parameters(
    n_samples=[Interval(Integral, 1, None, closed="left"), None],
    image_size=[Interval(Integral, 1, math.isqrt(MAX_PIXELS), closed="both")],
    foreground_size=[
        Interval(Integral, 1, None, closed="left"),
        Interval(Real, 0, 1, closed="right"),
    ],
    jitter=[Interval(Integral, 0, None, closed="left"), Interval(Real, 0, 1, closed="both")],
)
def make_pasted_images(
    foregrounds: Any,
    y: ArrayLike,
    backgrounds: Any,
    background_labels: ArrayLike,
    *,
    n_samples: int | None = None,
    correlation: float = 0.9,
    image_size: int = 96,
    foreground_size: int | float = 0.5,
    jitter: int | float = 0.04,
    random_state: RandomState = None,
) -> Bunch:
    """Paste foregrounds on backgrounds, so that the background is a shortcut to the label.

    This is how Waterbirds was made. Sorted, the k-th class is paired with the k-th background
    label. One call builds one split: give each split its own source images.

    Parameters
    ----------
    foregrounds : array, or sequence of arrays, PIL images or paths
        The objects to classify, of any sizes. One with transparent pixels keeps its proportions
        and is cut out by its alpha channel. Any other is stretched to a square, and cut to a disc
        with a soft edge. Float pixels are from 0 to 1.
    y : array-like of shape (n_foregrounds,)
        Each foreground's class.
    backgrounds : array, or sequence of arrays, PIL images or paths
        The scenes. Each is cut to its central square.
    background_labels : array-like of shape (n_backgrounds,)
        Each background's kind. There must be as many kinds as classes.
    n_samples : int or None, default=None
        The number of images, with the classes in the proportions of `y`. None means one for each
        foreground. No source is used again until all with its label have been used.
    correlation : float, default=0.9
        The share of each class, to the nearest row, that is on its own kind of background. The
        rest are divided evenly among the other kinds, so ``1 / n_classes`` leaves no shortcut.
    image_size : int, default=96
        The side of the images, in pixels.
    foreground_size : int or float, default=0.5
        The foreground's longer side: pixels if an int, else a fraction of `image_size`.
    jitter : int or float, default=0.04
        The furthest that a foreground moves from the centre along each axis, in the same units.
        It never leaves the image.
    random_state : int, RandomState instance or None, default=None
        Seeds the choice of sources, their order and the jitter.

    Returns
    -------
    split : :class:`~sklearn.utils.Bunch`
        Shuffled rows: `X`, uint8 of shape (n, image_size, image_size, 3); `y`; `environment`, the
        background's label; and `foreground` and `background`, the positions of the sources.
        As ``split_groups``, `foreground` keeps the copies of an object on one side of a split.

    Examples
    --------
    >>> import numpy as np
    >>> from skood.datasets import make_pasted_images
    >>> animals, scenes = np.zeros((20, 8, 8, 3)), np.ones((2, 16, 16, 3))
    >>> split = make_pasted_images(animals, ["dog", "duck"] * 10, scenes, ["land", "water"])
    >>> split.X.shape
    (20, 96, 96, 3)
    >>> int(np.sum((split.y == "duck") & (split.environment == "water")))
    9
    """
    foregrounds = _as_list(foregrounds, "foregrounds")
    backgrounds = _as_list(backgrounds, "backgrounds")
    y, classes = _read_labels(y, len(foregrounds), "y")
    background_labels, kinds = _read_labels(
        background_labels, len(backgrounds), "background_labels"
    )
    n_classes, n_kinds = classes.max() + 1, kinds.max() + 1
    if n_classes != n_kinds or n_classes < 2:
        raise ValueError(
            f"y has {n_classes} distinct values and background_labels has {n_kinds}. Pass at "
            "least two classes, and one kind of background for each."
        )
    side = max(1, _in_pixels(foreground_size, image_size))
    if side > image_size:
        raise ValueError(
            f"foreground_size={foreground_size} does not fit in image_size={image_size}. Pass "
            "fewer pixels, or a fraction such as 0.5."
        )

    rng = make_rng(random_state)
    front, back = _pair(classes, kinds, n_samples or len(classes), correlation, rng)
    reach = min(_in_pixels(jitter, image_size), (image_size - side) // 2)
    shifts = rng.randint(-reach, reach + 1, size=(len(front), 2))

    X = np.empty((len(front), image_size, image_size, 3), dtype=np.uint8)
    for row, (i, j, shift) in enumerate(zip(front, back, shifts, strict=True)):
        scene = _as_image(backgrounds[j], f"backgrounds[{j}]").convert("RGB")
        scene = ImageOps.fit(scene, (image_size, image_size))
        cutout = _cutout(_as_image(foregrounds[i], f"foregrounds[{i}]"), side)
        left, top = (image_size - np.array(cutout.size)) // 2 + shift
        scene.paste(cutout, (int(left), int(top)), mask=cutout)
        X[row] = np.asarray(scene)
    return Bunch(
        X=X, y=y[front], environment=background_labels[back], foreground=front, background=back
    )


def _pair(
    classes: np.ndarray,
    kinds: np.ndarray,
    n_samples: int,
    correlation: float,
    rng: np.random.RandomState,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of each row's foreground and background."""
    counts, remainders = np.divmod(np.bincount(classes) * n_samples, len(classes))
    counts[np.argsort(-remainders, kind="stable")[: n_samples - counts.sum()]] += 1
    labels = np.arange(len(counts))

    row_kinds = []
    for label, count in enumerate(counts):
        n_own = round(correlation * count)
        row_kinds += [np.full(n_own, label), _deal(np.delete(labels, label), count - n_own, rng)]
    order = rng.permutation(n_samples)

    def choose(wanted: np.ndarray, available: np.ndarray) -> np.ndarray:
        chosen = np.empty(n_samples, dtype=np.int64)
        for label in labels:
            rows = wanted == label
            chosen[rows] = _deal(np.flatnonzero(available == label), rows.sum(), rng)
        return chosen

    front = choose(np.repeat(labels, counts)[order], classes)
    return front, choose(np.concatenate(row_kinds)[order], kinds)


def _deal(pool: np.ndarray, n: int, rng: np.random.RandomState) -> np.ndarray:
    """Draw `n` values, none of them again until the whole pool has been drawn."""
    return np.resize(rng.permutation(pool), n)


def _in_pixels(size: int | float, image_size: int) -> int:
    return int(size) if isinstance(size, Integral) else round(size * image_size)


def _read_labels(labels: ArrayLike, n_rows: int, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels, and their ranks."""
    column, *others = as_columns(labels, n_rows=n_rows, name=name)
    if others:
        raise ValueError(f"{name} has {len(others) + 1} columns. Pass one label for each image.")
    return column, encode_groups(column, n_rows=n_rows, name=name)[0]


def _as_list(images: Any, name: str) -> list:
    is_single = isinstance(images, str | os.PathLike) or not hasattr(images, "__len__")
    if is_single or len(images) == 0:
        raise ValueError(
            f"{name} must hold one or more images: pass an array, or a list of arrays, PIL images "
            f"or paths. Got {images!r}."
        )
    return list(images)


def _as_image(source: Any, name: str) -> Image.Image:
    """Return an 8-bit image: RGBA if the source has an alpha channel, else RGB."""
    if isinstance(source, str | os.PathLike | Image.Image):
        pixels, alpha = decode_with_alpha(source)
        if (n_bands := pixels.shape[2]) not in (1, 3):
            raise ValueError(f"{name} has {n_bands} bands. Pass grey or RGB images.")
        pixels = _as_bytes(pixels, name)
        if alpha is not None:
            alpha = _as_bytes(alpha, name)
            # Decoding blends with black, which would leave a dark fringe around the cut-out.
            unblended = np.rint(pixels * (255 / np.maximum(alpha, 1)))
            pixels = np.dstack([unblended.clip(max=255).astype(np.uint8), alpha])
    else:
        pixels = np.atleast_3d(_as_bytes(np.asarray(source), name))
        if pixels.shape[-1] > 4:
            pixels = np.moveaxis(pixels, 0, -1)

    n_channels = pixels.shape[-1]
    if n_channels > 4:
        raise ValueError(f"{name} has shape {np.shape(source)}. Pass at most four channels.")
    image = Image.fromarray(pixels[..., 0] if n_channels == 1 else pixels)
    return image.convert("RGBA" if n_channels in (2, 4) else "RGB")


def _as_bytes(pixels: np.ndarray, name: str) -> np.ndarray:
    if pixels.ndim not in (2, 3) or pixels.size == 0 or pixels.dtype.kind not in "buif":
        raise ValueError(
            f"{name} is not an image: it has shape {pixels.shape} and dtype {pixels.dtype}. Pass "
            "numbers of shape (h, w), (h, w, c) or (c, h, w), a PIL image or a path."
        )
    if pixels.dtype == np.uint8:
        return pixels
    white = 1 if pixels.dtype.kind in "bf" else 65535 if pixels.dtype == np.uint16 else 255
    if not np.all((pixels >= 0) & (pixels <= white)):
        raise ValueError(
            f"{name} has values from {pixels.min()} to {pixels.max()}, but {pixels.dtype} pixels "
            f"must be from 0 to {white}. Rescale it, or convert it to uint8."
        )
    return np.rint(pixels * (255 / white)).astype(np.uint8)


def _cutout(image: Image.Image, side: int) -> Image.Image:
    """Return the foreground at its final size, as RGBA."""
    # Many programs save an opaque alpha channel, which would show as a square among the discs.
    if image.mode == "RGBA" and np.asarray(image)[..., 3].min() < 255:
        width, height = (max(1, round(side * n / max(image.size))) for n in image.size)
        return image.resize((width, height))

    offsets = (2 * np.arange(side) + 1) / side - 1
    opacity = np.clip((1 - np.hypot(offsets[:, None], offsets)) / _EDGE, 0, 1)
    image = image.convert("RGB").resize((side, side))
    image.putalpha(Image.fromarray(np.rint(255 * opacity).astype(np.uint8)))
    return image
