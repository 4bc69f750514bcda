"""Handwritten digits with a colour for a shortcut."""

import gzip
from contextlib import suppress
from itertools import product
from numbers import Integral
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.utils import Bunch

from skood._utils.sklearn_private import Interval, StrOptions
from skood.datasets._common import RandomState, StrPath, checks_parameters, make_rng
from skood.datasets._download import check_checksum, fetch_file, find_data_home

_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_MD5 = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}
_N_TRAIN_MNIST = 50_000
_N_TEST_DIGITS = 2000
_FLIPPED_COLOR_NOISE = 0.9
_PATCH_SIDE = 3

# Each colour has a channel at full strength, so that no digit is dimmer than another.
_TEN_COLORS = [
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
]
_PALETTES = {2: np.eye(2, dtype=np.float32), 10: np.array(_TEN_COLORS, dtype=np.float32)}


@checks_parameters(n_samples=[Interval(Integral, 1, None, closed="left")])
def make_colored_digits(
    n_samples: int = 5000,
    *,
    n_classes: int = 2,
    label_noise: float = 0.25,
    color_noise: ArrayLike = (0.1, 0.2),
    random_state: RandomState = None,
) -> Bunch:
    """Colour scikit-learn's 8 x 8 digits so that colour is a shortcut to the label.

    The task is that of :func:`fetch_colored_mnist`, with nothing to download. Of the 1,797
    source images, 1,198 serve for training and the other 599 for testing. Where a split has
    more rows than images, it uses each about equally often, and draws every row's label and
    colour afresh.

    Parameters
    ----------
    n_samples : int, default=5000
        The number of training rows. Each test split has 2,000.
    n_classes : {2, 10}, default=2
        With 2, the label is 1 for a digit below 5, and the colour is the channel, of two, that
        holds the digit. With 10, the label is the digit, there are ten RGB colours, and a flip
        picks any of the other nine values.
    label_noise : float, default=0.25
        The probability that a label is flipped, in every split.
    color_noise : array-like of shape (n_environments,), default=(0.1, 0.2)
        The probability that the colour differs from the label, for each training environment.
        At 0.5 (0.9 with ten classes) colour says nothing about the label.
    random_state : int, RandomState instance or None, default=None
        Seeds the division of the source images, their order, the labels and the colours.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        Three splits:

        train
            Shuffled rows, divided evenly among the environments.
        test
            Unseen images, coloured as in environment 0.
        test_flipped
            The same images and labels in an unseen environment, numbered ``n_environments``,
            where the colour differs from the label with probability 0.9.

        Each is a Bunch of `X`, uint8 of shape (n, 2 or 3, 8, 8), and the integer vectors `y`,
        `environment`, `color`, `digit` and `source`. The last is the image's index in
        :func:`~sklearn.datasets.load_digits`: as ``split_groups``, it keeps the copies of an
        image on one side of every split.

    See Also
    --------
    fetch_colored_mnist : The benchmark that this imitates.

    Examples
    --------
    >>> from skood.datasets import make_colored_digits
    >>> data = make_colored_digits(random_state=0)
    >>> data.train.X.shape
    (5000, 2, 8, 8)
    >>> for name, split in data.items():
    ...     print(f"{name}: colour gives the label in {(split.color == split.y).mean():.0%}")
    train: colour gives the label in 85%
    test: colour gives the label in 90%
    test_flipped: colour gives the label in 9%
    """
    color_noise = _check_color_noise(color_noise)
    if n_samples < len(color_noise):
        raise ValueError(
            f"n_samples={n_samples} cannot fill the {len(color_noise)} environments of "
            "color_noise. Ask for at least one row for each."
        )

    rng = make_rng(random_state)
    source = load_digits()
    images = np.rint(source.images * 255 / 16).astype(np.uint8)
    digits = source.target
    train, test = train_test_split(
        np.arange(len(digits)), test_size=1 / 3, stratify=digits, random_state=rng
    )
    train = rng.permutation(np.resize(train, n_samples))
    test = rng.permutation(np.resize(test, _N_TEST_DIGITS))

    pairs = (images[train], digits[train]), (images[test], digits[test])
    data = _color(*pairs, n_classes, label_noise, color_noise, rng)
    data.train.source, data.test.source, data.test_flipped.source = train, test, test.copy()
    return data


@checks_parameters(patch=[StrOptions({"noise", "solid"}), None])
def fetch_colored_mnist(
    *,
    patch: str | None = None,
    n_classes: int = 2,
    label_noise: float = 0.25,
    color_noise: ArrayLike = (0.1, 0.2),
    data_home: StrPath | None = None,
    download_if_missing: bool = True,
    random_state: RandomState = None,
) -> Bunch:
    """Load Colored MNIST, in which colour predicts the label better than shape does.

    MNIST's images are reduced to 14 x 14 by keeping every second pixel. The label is 1 for a
    digit below 5, and is flipped with probability `label_noise`. The colour is that noisy label,
    flipped with a probability that depends on the environment. With the defaults, shape is
    right for 75% of the rows everywhere; colour is right for 85% in `train`, and 10% in
    `test_flipped`.

    Parameters
    ----------
    patch : {"noise", "solid"} or None, default=None
        A second shortcut: a 3 x 3 square, the same in both channels, whose corner follows the
        label as the colour does, but independently of it. "noise" has uniform random pixels,
        drawn for each image, and "solid" has 255. It needs ``n_classes=2``.
    n_classes : {2, 10}, default=2
        With 2, the colour is the channel, of two, that holds the digit. With 10, the label is
        the digit, there are ten RGB colours, and a flip picks any of the other nine values.
    label_noise : float, default=0.25
        The probability that a label is flipped, in every split.
    color_noise : array-like of shape (n_environments,), default=(0.1, 0.2)
        The probability that the colour differs from the label, for each training environment.
        At 0.5 (0.9 with ten classes) colour says nothing about the label.
    data_home : str, path-like or None, default=None
        The folder whose subfolder ``mnist`` holds MNIST's four files. None means the
        environment variable ``SKOOD_DATA`` or, without it, the user's cache folder.
    download_if_missing : bool, default=True
        Whether to download absent or damaged files (12 MB in all), or raise an error.
    random_state : int, RandomState instance or None, default=None
        Seeds the order of the training rows, the labels, the colours and the patches. A seed
        gives the same labels and colours whatever `patch` is.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        Three splits:

        train
            MNIST's first 50,000 training images, shuffled, and divided evenly among the
            environments.
        test
            The 10,000 test images, coloured as in environment 0.
        test_flipped
            The same images and labels in an unseen environment, numbered ``n_environments``,
            where the colour differs from the label with probability 0.9.

        Each is a Bunch of `X`, uint8 of shape (n, 2 or 3, 14, 14), and the integer vectors `y`,
        `environment`, `color`, `digit` and, if there is one, `patch` (0 is top left, and 1 is
        bottom right).

    Raises
    ------
    OSError
        If a download fails, or a file on disk has the wrong checksum. That file is left as it is.

    See Also
    --------
    make_colored_digits : The same task on small images, with nothing to download.

    References
    ----------
    .. [1] Y. LeCun, C. Cortes and C. Burges, the MNIST database of handwritten digits.
    .. [2] M. Arjovsky, L. Bottou, I. Gulrajani and D. Lopez-Paz, "Invariant Risk
       Minimization", 2019.

    Examples
    --------
    >>> from skood.datasets import fetch_colored_mnist
    >>> data = fetch_colored_mnist(random_state=0)  # doctest: +SKIP
    >>> data.train.X.shape  # doctest: +SKIP
    (50000, 2, 14, 14)
    """
    color_noise = _check_color_noise(color_noise)
    if patch is not None and n_classes != 2:
        raise ValueError(
            f"patch={patch!r} has two corners, so it cannot follow n_classes={n_classes} labels. "
            "Set patch=None or n_classes=2."
        )

    images, digits, test_images, test_digits = _fetch_mnist(data_home, download_if_missing)
    rng = make_rng(random_state)
    rows = rng.permutation(min(len(digits), _N_TRAIN_MNIST))
    train, test = (images[rows], digits[rows]), (test_images, test_digits)
    data = _color(train, test, n_classes, label_noise, color_noise, rng)
    if patch is not None:
        _add_patches(data, patch, color_noise, rng)
    return data


@checks_parameters()
def fetch_colorful_mnist(
    *,
    correlation: float = 0.95,
    label_noise: float = 0.25,
    data_home: StrPath | None = None,
    download_if_missing: bool = True,
    random_state: RandomState = None,
) -> Bunch:
    """Load ColorFulMNIST, in which coloured patches around a digit give its label away.

    A grey 0 or 1 of 14 x 14 pixels sits among 32 patches of 7 x 7. The label is the digit, flipped
    with probability `label_noise`. Each label has a fixed pattern of patch colours, and the
    pattern is drawn once for each image. The two patterns hold the same colours in different
    places, so masking the centre keeps the shortcut, and shuffling patches destroys it.

    Parameters
    ----------
    correlation : float, default=0.95
        The probability that a training image has its label's pattern. The paper's generator uses
        that pattern with probability p = 0.9 and else draws at random, which makes (1 + p) / 2.
    label_noise : float, default=0.25
        The probability that a label is flipped, in every split.
    data_home : str, path-like or None, default=None
        The folder whose subfolder ``mnist`` holds MNIST's four files. None means the
        environment variable ``SKOOD_DATA`` or, without it, the user's cache folder.
    download_if_missing : bool, default=True
        Whether to download absent or damaged files (12 MB in all), or raise an error.
    random_state : int, RandomState instance or None, default=None
        Seeds the order of the training rows, the labels and the choice of patterns.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        Five splits:

        train
            The 10,610 zeros and ones among MNIST's first 50,000 training images, shuffled.
        test
            The 2,115 among its test images, with patterns drawn as in training.
        test_flipped
            The same images and labels, with a correlation of ``1 - correlation``.
        test_random
            The same again, with patterns that ignore the label: the paper's test set.
        val_random
            The 2,055 among the last 10,000 training images, with patterns that ignore the label:
            the paper's validation set. It is from the distribution of `test_random`, so say so
            if it chooses a setting.

        Each is a Bunch of `X`, uint8 of shape (n, 3, 42, 42), and the integer vectors `y`,
        `environment` (the pattern, which equals `y` where the shortcut holds) and `digit`.

    References
    ----------
    .. [1] A. Puli, N. Joshi, Y. Wald, H. He and R. Ranganath, "Nuisances via Negativa: Adjusting
       for Spurious Correlations via Data Augmentation", appendix C.3.2.

    Examples
    --------
    >>> from skood.datasets import fetch_colorful_mnist
    >>> fetch_colorful_mnist(random_state=0).train.X.shape  # doctest: +SKIP
    (10610, 3, 42, 42)
    """
    images, digits, test_images, test_digits = _fetch_mnist(data_home, download_if_missing)
    rng = make_rng(random_state)

    def label(images: np.ndarray, digits: np.ndarray, rows: np.ndarray) -> Bunch:
        y = _flip(digits[rows], label_noise, 2, rng)
        return Bunch(gray=images[rows], digit=digits[rows], y=y)

    def paint(rows: Bunch, correlation: float) -> Bunch:
        pattern = _flip(rows.y, 1 - correlation, 2, rng)
        side = rows.gray.shape[-1]
        X = _patterns(side // 2)[pattern]
        X[:, :, side : 2 * side, side : 2 * side] = rows.gray[:, None]
        return Bunch(X=X, y=rows.y.copy(), environment=pattern, digit=rows.digit.copy())

    binary = np.flatnonzero(digits < 2)
    train = label(images, digits, rng.permutation(binary[binary < _N_TRAIN_MNIST]))
    val = label(images, digits, binary[binary >= _N_TRAIN_MNIST])
    test = label(test_images, test_digits, np.flatnonzero(test_digits < 2))
    return Bunch(
        train=paint(train, correlation),
        test=paint(test, correlation),
        test_flipped=paint(test, 1 - correlation),
        test_random=paint(test, 0.5),
        val_random=paint(val, 0.5),
    )


def _patterns(patch_side: int) -> np.ndarray:
    """Return the two labels' backgrounds: channels first, 6 x 6 patches, black in the middle."""
    is_background = np.ones((6, 6), dtype=bool)
    is_background[2:4, 2:4] = False
    colors = np.rint(255 * np.resize(_PALETTES[10], (32, 3)))
    # Reversed, an even number of patches that cycle through ten colours differs at every place.
    grids = np.zeros((2, 6, 6, 3), dtype=np.uint8)
    grids[:, is_background] = colors, colors[::-1]
    return np.moveaxis(grids, 3, 1).repeat(patch_side, axis=2).repeat(patch_side, axis=3)


def _fetch_mnist(data_home: StrPath | None, download_if_missing: bool) -> list[np.ndarray]:
    """Return the training images and digits, and then the test ones. Images are at half size."""
    arrays = []
    for prefix, content in product(["train", "t10k"], ["images-idx3", "labels-idx1"]):
        name = f"{prefix}-{content}-ubyte.gz"
        path, checksum = find_data_home(data_home) / "mnist" / name, f"md5:{_MD5[name]}"
        # Nobody edits these files, so even the user's own copy is checked.
        check_checksum(fetch_file(path, _URL + name, checksum, download_if_missing), checksum)
        values = _read_idx(path)
        arrays.append(values[:, ::2, ::2] if values.ndim == 3 else values.astype(np.int64))
    return arrays


def _read_idx(path: Path) -> np.ndarray:
    """Read a gzipped idx file: four bytes ending in ndim, a big-endian shape, then the bytes."""
    content = gzip.decompress(path.read_bytes())
    ndim = content[3]
    shape = np.frombuffer(content, dtype=">u4", count=ndim, offset=4)
    return np.frombuffer(content, dtype=np.uint8, offset=4 + 4 * ndim).reshape(shape)


def _check_color_noise(color_noise: ArrayLike) -> np.ndarray:
    """Return one probability for each training environment."""
    with suppress(TypeError, ValueError):
        noise = np.asarray(color_noise, dtype=float)
        if noise.ndim == 1 and noise.size and np.all((noise >= 0) & (noise <= 1)):
            return noise
    raise ValueError(
        "color_noise must hold a probability between 0 and 1 for each training environment, "
        f"such as (0.1, 0.2). Got {color_noise!r}."
    )


def _color(
    train: tuple[np.ndarray, np.ndarray],
    test: tuple[np.ndarray, np.ndarray],
    n_classes: int,
    label_noise: float,
    color_noise: np.ndarray,
    rng: np.random.RandomState,
) -> Bunch:
    """Build the three splits from two pairs of (n, h, w) uint8 images and their digits."""
    noise_by_environment = np.append(color_noise, _FLIPPED_COLOR_NOISE)

    def label(digit: np.ndarray) -> np.ndarray:
        clean = (digit < 5).astype(np.int64) if n_classes == 2 else digit
        return _flip(clean, label_noise, n_classes, rng)

    def split(gray: np.ndarray, digit: np.ndarray, y: np.ndarray, environment: np.ndarray) -> Bunch:
        color = _flip(y, noise_by_environment[environment], n_classes, rng)
        X = np.rint(gray[:, None] * _PALETTES[n_classes][color, :, None, None]).astype(np.uint8)
        return Bunch(X=X, y=y.copy(), environment=environment, color=color, digit=digit.copy())

    y_train, y_test = label(train[1]), label(test[1])
    n_environments = len(color_noise)
    return Bunch(
        train=split(*train, y_train, rng.permutation(len(y_train)) % n_environments),
        test=split(*test, y_test, np.full_like(y_test, 0)),
        test_flipped=split(*test, y_test, np.full_like(y_test, n_environments)),
    )


def _add_patches(
    data: Bunch, kind: str, color_noise: np.ndarray, rng: np.random.RandomState
) -> None:
    """Overwrite the top left (corner 0) or bottom right (corner 1) of each image, in place."""
    noise_by_environment = np.append(color_noise, _FLIPPED_COLOR_NOISE)
    # All corners are drawn before any pixels, so that `kind` changes none of them.
    for rows in data.values():
        rows.patch = _flip(rows.y, noise_by_environment[rows.environment], 2, rng)
    for rows in data.values():
        shape = (len(rows.X), 1, _PATCH_SIDE, _PATCH_SIDE)
        pixels = rng.randint(256, size=shape) if kind == "noise" else np.full(shape, 255)
        rows.X[rows.patch == 0, :, :_PATCH_SIDE, :_PATCH_SIDE] = pixels[rows.patch == 0]
        rows.X[rows.patch == 1, :, -_PATCH_SIDE:, -_PATCH_SIDE:] = pixels[rows.patch == 1]


def _flip(
    values: np.ndarray, probability: float | np.ndarray, n_values: int, rng: np.random.RandomState
) -> np.ndarray:
    """Replace each value, with this probability, by one of the others, chosen uniformly."""
    flipped = rng.random_sample(len(values)) < probability
    return (values + flipped * rng.randint(1, n_values, size=len(values))) % n_values
