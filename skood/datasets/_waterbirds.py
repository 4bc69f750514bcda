"""Waterbirds."""

import os

import numpy as np
from sklearn.utils import Bunch

from skood._utils.sklearn_private import StrOptions, validate_params
from skood.datasets._archives import GB, Archive, fetch_archive
from skood.datasets._cells import binary, one_of, word
from skood.datasets._coloring import make_rng
from skood.datasets._download import FETCH_CONSTRAINTS, find_data_home
from skood.datasets._splits import NUMBERED_SPLITS, balanced_splits, divide, image_paths
from skood.datasets._tables import read_table

_WATERBIRDS = Archive(
    url="https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz",
    folder="waterbird_complete95_forest2water2",
    suffix=".tar.gz",
    max_bytes=2 * GB,
)
_NURD_SIZES = {"train": 3020, "val": 756, "test_flipped": 800}


@validate_params(
    {
        **FETCH_CONSTRAINTS,
        "setup": [StrOptions({"standard", "nurd"})],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def fetch_waterbirds(
    *,
    setup: str = "standard",
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    random_state: int | np.random.RandomState | None = 0,
) -> Bunch:
    """Load Waterbirds, in which the background is a shortcut to the kind of bird.

    Parameters
    ----------
    setup : {"standard", "nurd"}, default="standard"
        "standard" gives the official `train` (4,795 rows, 95% on their usual background), and `val`
        (1,199) and `test` (5,794), where the background says nothing. "nurd" draws from all the
        images, with the classes equally frequent: `train` (3,020) and `val` (756) have 90% of each
        class on its usual background, and `test_flipped` (800) has 10%.
    data_home : str, path-like or None, default=None
        The folder that holds ``waterbird_complete95_forest2water2``. None means the environment
        variable ``SKOOD_DATA`` or, without it, the user's cache folder.
    download_if_missing : bool, default=True
        Whether to download absent or damaged data, or raise an error.
    random_state : int, RandomState instance or None, default=0
        Seeds the choice of rows with ``setup="nurd"``.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        Three splits, each with `X`, the images' paths; `y`, 1 for a waterbird and 0 for a landbird;
        and `environment`, 1 for water and 0 for land.

    See Also
    --------
    make_pasted_images : The same task from your own images.

    References
    ----------
    .. [1] S. Sagawa, P. W. Koh, T. Hashimoto and P. Liang, Waterbirds, 2020.

    Examples
    --------
    >>> from skood.datasets import fetch_waterbirds
    >>> fetch_waterbirds(setup="nurd").train.X.shape  # doctest: +SKIP
    (3020,)
    """
    home = find_data_home(data_home)
    (path,) = fetch_archive(_WATERBIRDS, home, ["metadata.csv"], download_if_missing)
    # The second names are those of SubpopBench's copy.
    columns = {"img_filename|filename": word, "y": binary, "place|a": binary}
    table = read_table(path, {**columns, "split": one_of(NUMBERED_SPLITS)})
    rows = Bunch(
        X=image_paths(path.parent, table["img_filename"]),
        y=np.array(table["y"]),
        environment=np.array(table["place"]),
    )
    if setup == "standard":
        return divide(rows, table["split"], NUMBERED_SPLITS.values())
    return balanced_splits(
        rows,
        agrees=rows.y == rows.environment,
        units=np.arange(len(rows.y)),
        sizes=_NURD_SIZES,
        rng=make_rng(random_state),
    )
