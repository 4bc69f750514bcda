"""What the loaders share in building splits."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skood._utils.sklearn_private import Interval
from skood._utils.warnings import warn_caller

PROBABILITY = [Interval(Real, 0, 1, closed="both")]
NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}

_CORRELATIONS = {"train": 0.9, "val": 0.9, "test_flipped": 0.1}
_FEWEST_PER_CLASS = 10  # Any fewer, and a tenth of a class is no row at all.


def take(rows: Bunch, index: np.ndarray) -> Bunch:
    """Return these rows of every field."""
    return Bunch(
        **{
            name: take(values, index) if isinstance(values, Bunch) else values[index]
            for name, values in rows.items()
        }
    )


def concatenate(parts: Sequence[Bunch]) -> Bunch:
    """Join sets of rows that have the same fields."""
    return Bunch(**{name: np.concatenate([rows[name] for rows in parts]) for name in parts[0]})


def divide(rows: Bunch, split_of_row: Iterable[str], names: Iterable[str]) -> Bunch:
    """Return the splits with these names. Rows keep their order."""
    split = np.array(list(split_of_row))
    return Bunch(**{name: take(rows, split == name) for name in names})


def image_paths(folder: Path, names: Iterable[str]) -> np.ndarray:
    """Return absolute paths, which still hold in another working directory."""
    prefix = folder.absolute().as_posix() + "/"
    return np.array([prefix + name.replace("\\", "/") for name in names], dtype=object)


def balanced_splits(
    rows: Bunch,
    *,
    agrees: np.ndarray,
    units: np.ndarray,
    sizes: Mapping[str, int],
    rng: np.random.RandomState,
) -> Bunch:
    """Draw NURD's splits, each half of either class of ``rows.y``.

    The environment `agrees` with the label in 90% of each class, and in 10% for `test_flipped`. No
    unit is in two splits. Where the rows run short, every split shrinks, with a warning.
    """
    cells = 2 * rows.y + agrees
    order = rng.permutation(len(cells))
    distinct, codes = np.unique(units, return_inverse=True)
    turns = rng.permutation(len(distinct))[codes]
    order = order[np.argsort(turns[order], kind="stable")]

    scale = 1.0
    while True:
        per_class = {
            name: max(_FEWEST_PER_CLASS, round(scale * n / 2)) for name, n in sizes.items()
        }
        if chosen := _fill(per_class, cells[order], turns[order]):
            break
        if max(per_class.values()) == _FEWEST_PER_CLASS:
            counts = np.bincount(cells, minlength=4)
            raise ValueError(
                f"There are too few images for splits of {2 * _FEWEST_PER_CLASS} rows. Class 0 has "
                f"{counts[1]} in its usual environment and {counts[0]} in the other, and class 1 "
                f"has {counts[3]} and {counts[2]}. Check that the metadata is whole."
            )
        scale *= 0.95

    if scale < 1:
        found = {name: 2 * n for name, n in per_class.items()}
        warn_caller(
            f"This copy has too few images for the paper's splits, {dict(sizes)}, so they have "
            f"shrunk to {found}. Results are not comparable with the paper's."
        )
    return Bunch(**{name: take(rows, rng.permutation(order[chosen[name]])) for name in sizes})


def _fill(
    per_class: Mapping[str, int], cells: np.ndarray, units: np.ndarray
) -> dict[str, np.ndarray] | None:
    """Give each split the first free rows of each cell, or return None if there are too few."""
    chosen = {}
    is_free = np.ones(len(cells), dtype=bool)
    # A split's units take their other rows out of use, so the small splits go first.
    for name in sorted(per_class, key=per_class.__getitem__):
        n_agreeing = round(_CORRELATIONS[name] * per_class[name])
        counts = [per_class[name] - n_agreeing, n_agreeing] * 2
        chosen[name] = np.concatenate(
            [np.flatnonzero(is_free & (cells == cell))[:n] for cell, n in enumerate(counts)]
        )
        if len(chosen[name]) < sum(counts):
            return None
        is_free &= ~np.isin(units, units[chosen[name]])
    return chosen
