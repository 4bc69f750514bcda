"""Plant a colour shortcut, and optionally a patch, in grey images of digits."""

from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from skood._utils.sklearn_private import Interval, Options

COLORING_CONSTRAINTS = {
    "n_classes": [Options(Integral, {2, 10})],
    "label_noise": [Interval(Real, 0, 1, closed="both")],
    "color_noise": ["array-like"],
    "random_state": ["random_state"],
}

_FLIPPED_COLOR_NOISE = 0.9
_PATCH_SIDE = 3

# One row a colour. Each has a channel at full strength, so that no digit is dimmer than another.
PALETTES = {
    2: np.array([[1, 0], [0, 1]], dtype=np.float32),
    10: np.array(
        [
            [1, 0, 0],  # red
            [0, 1, 0],  # green
            [0, 0, 1],  # blue
            [1, 1, 0],  # yellow
            [1, 0, 1],  # magenta
            [0, 1, 1],  # cyan
            [1, 1, 1],  # white
            [1, 0.5, 0],  # orange
            [0, 1, 0.5],  # spring green
            [0.5, 0, 1],  # violet
        ],
        dtype=np.float32,
    ),
}


def check_color_noise(color_noise: ArrayLike) -> np.ndarray:
    """Return one probability for each training environment."""
    message = (
        "color_noise must hold a probability between 0 and 1 for each training environment, "
        f"such as (0.1, 0.2). Got {color_noise!r}."
    )
    try:
        noise = np.asarray(color_noise, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(message) from error
    if noise.ndim != 1 or noise.size == 0 or not np.all((noise >= 0) & (noise <= 1)):
        raise ValueError(message)
    return noise


def make_rng(random_state: int | np.random.RandomState | None) -> np.random.RandomState:
    """Like ``check_random_state``, except that None leaves numpy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        return random_state
    return np.random.RandomState(random_state)


def color_splits(
    train: tuple[np.ndarray, np.ndarray],
    test: tuple[np.ndarray, np.ndarray],
    *,
    n_classes: int,
    label_noise: float,
    color_noise: np.ndarray,
    patch: str | None,
    rng: np.random.RandomState,
) -> Bunch:
    """Build the three splits from two pairs of (n, h, w) uint8 images and their digits.

    Rows keep their order.
    """
    noise_by_environment = np.append(color_noise, _FLIPPED_COLOR_NOISE)

    def label(digit: np.ndarray) -> np.ndarray:
        clean = (digit < 5).astype(np.int64) if n_classes == 2 else digit
        return flip(clean, label_noise, n_classes, rng)

    def split(gray: np.ndarray, digit: np.ndarray, y: np.ndarray, environment: np.ndarray) -> Bunch:
        color = flip(y, noise_by_environment[environment], n_classes, rng)
        X = np.rint(gray[:, None] * PALETTES[n_classes][color, :, None, None]).astype(np.uint8)
        return Bunch(X=X, y=y.copy(), environment=environment, color=color, digit=digit.copy())

    y_train, y_test = label(train[1]), label(test[1])
    n_environments = len(color_noise)
    splits = Bunch(
        train=split(*train, y_train, rng.permutation(len(y_train)) % n_environments),
        test=split(*test, y_test, np.full_like(y_test, 0)),
        test_flipped=split(*test, y_test, np.full_like(y_test, n_environments)),
    )

    # Drawn last, corners before pixels, so that `patch` changes no label, colour or corner.
    if patch is not None:
        for rows in splits.values():
            rows.patch = flip(rows.y, noise_by_environment[rows.environment], 2, rng)
        for rows in splits.values():
            _paint_patch(rows.X, rows.patch, patch, rng)
    return splits


def flip(
    values: np.ndarray, probability: float | np.ndarray, n_values: int, rng: np.random.RandomState
) -> np.ndarray:
    """Replace each value, with this probability, by one of the others, chosen uniformly."""
    flipped = rng.random_sample(len(values)) < probability
    return (values + flipped * rng.randint(1, n_values, size=len(values))) % n_values


def _paint_patch(X: np.ndarray, corner: np.ndarray, kind: str, rng: np.random.RandomState) -> None:
    """Overwrite the top left (corner 0) or bottom right (corner 1) of each image, in place."""
    shape = (len(X), 1, _PATCH_SIDE, _PATCH_SIDE)
    pixels = rng.randint(256, size=shape) if kind == "noise" else np.full(shape, 255)
    X[corner == 0, :, :_PATCH_SIDE, :_PATCH_SIDE] = pixels[corner == 0]
    X[corner == 1, :, -_PATCH_SIDE:, -_PATCH_SIDE:] = pixels[corner == 1]
