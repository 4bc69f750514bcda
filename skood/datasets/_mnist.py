"""Colored MNIST."""

import gzip
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch

from skood._utils.sklearn_private import StrOptions, validate_params
from skood.datasets._coloring import (
    COLORING_CONSTRAINTS,
    check_color_noise,
    color_splits,
    make_rng,
)
from skood.datasets._download import FETCH_CONSTRAINTS, ensure_file, find_data_home

_URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_MD5 = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}
N_TRAIN = 50_000


@validate_params(
    {
        **COLORING_CONSTRAINTS,
        **FETCH_CONSTRAINTS,
        "patch": [StrOptions({"noise", "solid"}), None],
    },
    prefer_skip_nested_validation=True,
)
def fetch_colored_mnist(
    *,
    patch: str | None = None,
    n_classes: int = 2,
    label_noise: float = 0.25,
    color_noise: ArrayLike = (0.1, 0.2),
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    random_state: int | np.random.RandomState | None = None,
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
    color_noise = check_color_noise(color_noise)
    if patch is not None and n_classes != 2:
        raise ValueError(
            f"patch={patch!r} has two corners, so it cannot follow n_classes={n_classes} labels. "
            "Set patch=None or n_classes=2."
        )

    (images, digits), test = fetch_mnist(data_home, download_if_missing)
    rng = make_rng(random_state)
    rows = rng.permutation(min(len(digits), N_TRAIN))
    return color_splits(
        (images[rows], digits[rows]),
        test,
        n_classes=n_classes,
        label_noise=label_noise,
        color_noise=color_noise,
        patch=patch,
        rng=rng,
    )


def fetch_mnist(
    data_home: str | os.PathLike[str] | None, download_if_missing: bool
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training and test images, at half size, each with their digits."""
    folder = find_data_home(data_home) / "mnist"
    for name, md5 in _MD5.items():
        ensure_file(
            folder / name, url=_URL + name, md5=md5, download_if_missing=download_if_missing
        )
    return [_read_split(folder, "train"), _read_split(folder, "t10k")]


def _read_split(folder: Path, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    images = _read_idx(folder / f"{prefix}-images-idx3-ubyte.gz")
    digits = _read_idx(folder / f"{prefix}-labels-idx1-ubyte.gz")
    return images[:, ::2, ::2], digits.astype(np.int64)


def _read_idx(path: Path) -> np.ndarray:
    """Read a gzipped idx file: four bytes ending in ndim, a big-endian shape, then the bytes."""
    content = gzip.decompress(path.read_bytes())
    ndim = content[3]
    shape = np.frombuffer(content, dtype=">u4", count=ndim, offset=4)
    return np.frombuffer(content, dtype=np.uint8, offset=4 + 4 * ndim).reshape(shape)
