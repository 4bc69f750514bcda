"""What the data sets share: parameters, finding files, and building splits."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from skood._utils.messages import warn_caller
from skood._utils.sklearn_private import Interval, Options, validate_params

StrPath = str | os.PathLike[str]
RandomState = int | np.random.RandomState | None

_COMMON_PARAMETERS = {
    "data_home": [str, os.PathLike, None],
    "download_if_missing": ["boolean"],
    "path": [str, os.PathLike],
    "n_classes": [Options(Integral, {2, 10})],
    "label_noise": [Interval(Real, 0, 1, closed="both")],
    "correlation": [Interval(Real, 0, 1, closed="both")],
    "random_state": ["random_state"],
}
_CORRELATIONS = {"train": 0.9, "val": 0.9, "test_flipped": 0.1}
_FEWEST_PER_CLASS = 10  # Any fewer, and a tenth of a class is no row at all.


def checks_parameters(**constraints: list) -> Any:
    """Return a decorator that checks these parameters, and those that data sets have in common."""
    return validate_params(_COMMON_PARAMETERS | constraints, prefer_skip_nested_validation=True)


def make_rng(random_state: RandomState) -> np.random.RandomState:
    """Like ``check_random_state``, except that None leaves numpy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        return random_state
    return np.random.RandomState(random_state)


def find_file(*paths: Path) -> Path | None:
    """Return the first of the files that exists, under its own name or with ``.gz`` added."""
    candidates = (path.with_name(path.name + suffix) for path in paths for suffix in ("", ".gz"))
    return next(filter(Path.is_file, candidates), None)


def require_file(*paths: Path, advice: str) -> Path:
    """Like `find_file`, but raise with this advice if there is none."""
    if found := find_file(*paths):
        return found
    raise FileNotFoundError(f"{' or '.join(map(str, paths))} is missing. {advice}")


def take(rows: Bunch, index: np.ndarray) -> Bunch:
    """Return these rows of every field."""
    part = Bunch()
    for name, values in rows.items():
        part[name] = take(values, index) if isinstance(values, Bunch) else values[index]
    return part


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
