"""Camelyon17 and FMoW, as the WILDS benchmark splits them."""

import os
import re

import numpy as np
from sklearn.utils import Bunch

from skood._utils.sklearn_private import validate_params
from skood.datasets._archives import GB, Archive, fetch_archive
from skood.datasets._cells import binary, fold, integer, one_of, word
from skood.datasets._download import FETCH_CONSTRAINTS, find_data_home
from skood.datasets._splits import divide, image_paths
from skood.datasets._tables import as_lookup, read_table

_BUNDLE = "https://worksheets.codalab.org/rest/bundles/{}/contents/blob/"
_CAMELYON17 = Archive(
    url=_BUNDLE.format("0xe45e15f39fb54e9d9e919556af67aabe"),
    folder="camelyon17_v1.0",
    suffix=".tar.gz",
    max_bytes=30 * GB,
)
_FMOW = Archive(
    url=_BUNDLE.format("0xaec91eb7c9d548ebb15e1b5e60f966ab"),
    folder="fmow_v1.1",
    suffix=".tar.gz",
    max_bytes=120 * GB,
)
_HELD_OUT_CENTERS = {1: "val", 2: "test"}


@validate_params(FETCH_CONSTRAINTS, prefer_skip_nested_validation=True)
def fetch_camelyon17(
    *, data_home: str | os.PathLike[str] | None = None, download_if_missing: bool = True
) -> Bunch:
    """Load Camelyon17: patches of tissue, with hospitals at test time that training never saw.

    Parameters
    ----------
    data_home : str, path-like or None, default=None
        The folder that holds ``camelyon17_v1.0``. None means the environment variable
        ``SKOOD_DATA`` or, without it, the user's cache folder.
    download_if_missing : bool, default=True
        Whether to download absent or damaged data (10.7 GB), or raise an error.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        `train` and `id_val` from hospitals 0, 3 and 4, `val` from hospital 1, and `test` from
        hospital 2. Each has `X`, the paths of 96 x 96 images; `y`, 1 for tumour; `environment`, the
        hospital; `patient`, for ``split_groups``; and `slide`. `id_val` shares patients with
        `train`.

    References
    ----------
    .. [1] P. Bandi et al., the CAMELYON17 challenge, 2018.
    .. [2] P. W. Koh et al., WILDS, 2021.

    Examples
    --------
    >>> from skood.datasets import fetch_camelyon17
    >>> fetch_camelyon17().train.X.shape  # doctest: +SKIP
    (302436,)
    """
    home = find_data_home(data_home)
    (path,) = fetch_archive(_CAMELYON17, home, ["metadata.csv"], download_if_missing)
    numbers = dict.fromkeys(["patient", "node", "x_coord", "y_coord", "slide", "center"], integer)
    table = read_table(
        path, {**numbers, "tumor": binary, "split": one_of({"0": "train", "1": "id_val"})}
    )

    # Padded anew, since a spreadsheet saves patient 004 as 4.
    patients = [f"{patient:03d}" for patient in table["patient"]]
    places = zip(patients, table["node"], table["x_coord"], table["y_coord"], strict=True)
    names = (
        f"patient_{patient}_node_{node}/patch_patient_{patient}_node_{node}_x_{x}_y_{y}.png"
        for patient, node, x, y in places
    )
    rows = Bunch(
        X=image_paths(path.parent / "patches", names),
        y=np.array(table["tumor"]),
        environment=np.array(table["center"]),
        patient=np.array(patients),
        slide=np.array(table["slide"]),
    )
    parts = zip(table["center"], table["split"], strict=True)
    splits = (_HELD_OUT_CENTERS.get(center, part) for center, part in parts)
    return divide(rows, splits, ["train", "val", "test", "id_val"])


@validate_params(FETCH_CONSTRAINTS, prefer_skip_nested_validation=True)
def fetch_fmow(
    *, data_home: str | os.PathLike[str] | None = None, download_if_missing: bool = True
) -> Bunch:
    """Load FMoW: satellite images of 62 uses of land, with later years at test time.

    Parameters
    ----------
    data_home : str, path-like or None, default=None
        The folder that holds ``fmow_v1.1``. None means the environment variable ``SKOOD_DATA`` or,
        without it, the user's cache folder.
    download_if_missing : bool, default=True
        Whether to download absent or damaged data (53.9 GB), or raise an error.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        `train`, `id_val` and `id_test` from before 2013, `val` from 2013 to 2015, and `test` from
        2016 on. Each has `X`, the paths of 224 x 224 images; `y`, the category's name;
        `environment`, the region; and `year`. A country without a region is in "Other", which is
        not among the five regions of the published worst-region accuracy.

    References
    ----------
    .. [1] G. Christie et al., Functional Map of the World, 2018.
    .. [2] P. W. Koh et al., WILDS, 2021.

    Examples
    --------
    >>> from skood.datasets import fetch_fmow
    >>> fetch_fmow().train.X.shape  # doctest: +SKIP
    (76863,)
    """
    names = ["rgb_metadata.csv", "country_code_mapping.csv"]
    path, mapping = fetch_archive(_FMOW, find_data_home(data_home), names, download_if_missing)
    countries = read_table(mapping, {"alpha-3": fold, "region": lambda cell: fold(cell).title()})
    regions = as_lookup(mapping, countries["alpha-3"], countries["region"])
    parts = one_of({name: name for name in ("train", "val", "test", "seq")})
    table = read_table(
        path, {"split": parts, "category": _land_use, "timestamp": _year, "country_code": fold}
    )
    images, n_rows = path.parent / "images", len(table["split"])
    if (images / f"rgb_img_{n_rows}.png").exists():
        raise ValueError(
            f"{path} has {n_rows} rows, but there are more images. An image is found by its row's "
            "position, so after a deleted row every label belongs to another image. Use the whole "
            "file, in its own order."
        )

    rows = Bunch(
        X=image_paths(images, (f"rgb_img_{i}.png" for i in range(n_rows))),
        y=np.array(table["category"]),
        environment=np.array([regions.get(code) or "Other" for code in table["country_code"]]),
        year=np.array(table["timestamp"]),
    )
    splits = map(_fmow_split, table["split"], table["timestamp"])
    return divide(rows, splits, ["train", "val", "test", "id_val", "id_test"])


def _land_use(cell: str) -> str:
    return fold(word(cell))


def _year(timestamp: str) -> int:
    # After a point, four digits are a year in 03.06.2012, and elsewhere a fraction.
    match = re.search(r"(?:^\s*\d\d?\.\d\d?\.|(?<![\d.]))((?:19|20)\d\d)(?!\d)", timestamp)
    if not match:
        raise ValueError("expected a date with its year in full")
    return int(match[1])


def _fmow_split(part: str, year: int) -> str:
    """Return the split that a row belongs to, or "" if it is not used."""
    if year < 2013:
        return {"train": "train", "val": "id_val", "test": "id_test"}.get(part, "")
    return part if part == ("val" if year < 2016 else "test") else ""
