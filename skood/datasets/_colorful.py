"""ColorFulMNIST."""

import os

import numpy as np
from sklearn.utils import Bunch

from skood._utils.sklearn_private import validate_params
from skood.datasets._coloring import PALETTES, flip, make_rng
from skood.datasets._download import FETCH_CONSTRAINTS
from skood.datasets._mnist import N_TRAIN, fetch_mnist
from skood.datasets._splits import PROBABILITY


@validate_params(
    {
        **FETCH_CONSTRAINTS,
        "correlation": PROBABILITY,
        "label_noise": PROBABILITY,
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def fetch_colorful_mnist(
    *,
    correlation: float = 0.95,
    label_noise: float = 0.25,
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    random_state: int | np.random.RandomState | None = None,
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
    (images, digits), (test_images, test_digits) = fetch_mnist(data_home, download_if_missing)
    rng = make_rng(random_state)

    def label(images: np.ndarray, digits: np.ndarray, rows: np.ndarray) -> Bunch:
        return Bunch(
            gray=images[rows], digit=digits[rows], y=flip(digits[rows], label_noise, 2, rng)
        )

    def paint(rows: Bunch, correlation: float) -> Bunch:
        pattern = flip(rows.y, 1 - correlation, 2, rng)
        side = rows.gray.shape[-1]
        X = _patterns(side // 2)[pattern]
        X[:, :, side : 2 * side, side : 2 * side] = rows.gray[:, None]
        return Bunch(X=X, y=rows.y.copy(), environment=pattern, digit=rows.digit.copy())

    binary = np.flatnonzero(digits < 2)
    train = label(images, digits, rng.permutation(binary[binary < N_TRAIN]))
    val = label(images, digits, binary[binary >= N_TRAIN])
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
    colors = np.rint(255 * np.resize(PALETTES[10], (32, 3)))
    # Reversed, an even number of patches that cycle through ten colours differs at every place.
    grids = np.zeros((2, 6, 6, 3), dtype=np.uint8)
    grids[:, is_background] = colors, colors[::-1]
    return np.moveaxis(grids, 3, 1).repeat(patch_side, axis=2).repeat(patch_side, axis=3)
