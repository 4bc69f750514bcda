"""A small, offline stand-in for Colored MNIST."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.utils import Bunch

from skood._utils.sklearn_private import Interval, validate_params
from skood.datasets._coloring import (
    COLORING_CONSTRAINTS,
    check_color_noise,
    color_splits,
    make_rng,
)

_N_TEST = 2000


@validate_params(
    {**COLORING_CONSTRAINTS, "n_samples": [Interval(Integral, 1, None, closed="left")]},
    prefer_skip_nested_validation=True,
)
def make_colored_digits(
    n_samples: int = 5000,
    *,
    n_classes: int = 2,
    label_noise: float = 0.25,
    color_noise: ArrayLike = (0.1, 0.2),
    random_state: int | np.random.RandomState | None = None,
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
    color_noise = check_color_noise(color_noise)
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
    test = rng.permutation(np.resize(test, _N_TEST))

    data = color_splits(
        (images[train], digits[train]),
        (images[test], digits[test]),
        n_classes=n_classes,
        label_noise=label_noise,
        color_noise=color_noise,
        patch=None,
        rng=rng,
    )
    data.train.source, data.test.source, data.test_flipped.source = train, test, test.copy()
    return data
