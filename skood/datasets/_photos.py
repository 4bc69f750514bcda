"""Images whose groups are known: Waterbirds, CelebA, and WILDS' Camelyon17 and FMoW."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skood._utils.sklearn_private import StrOptions
from skood.datasets._common import (
    RandomState,
    StrPath,
    balanced_splits,
    checks_parameters,
    divide,
    image_paths,
    make_rng,
    require_file,
)
from skood.datasets._download import GB, Archive, fetch_archive
from skood.datasets._tables import (
    Columns,
    Rows,
    as_lookup,
    binary,
    integer,
    keyword,
    one_of,
    read_table,
    split_table,
    word,
)

_NUMBERED_SPLITS = {"0": "train", "1": "val", "2": "test"}

_WATERBIRDS = Archive(
    url="https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz",
    folder="waterbird_complete95_forest2water2",
    max_bytes=2 * GB,
)
_NURD_SIZES = {"train": 3020, "val": 756, "test_flipped": 800}

_ATTRIBUTES = """
    5_o_Clock_Shadow Arched_Eyebrows Attractive Bags_Under_Eyes Bald Bangs Big_Lips Big_Nose
    Black_Hair Blond_Hair Blurry Brown_Hair Bushy_Eyebrows Chubby Double_Chin Eyeglasses Goatee
    Gray_Hair Heavy_Makeup High_Cheekbones Male Mouth_Slightly_Open Mustache Narrow_Eyes No_Beard
    Oval_Face Pale_Skin Pointy_Nose Receding_Hairline Rosy_Cheeks Sideburns Smiling Straight_Hair
    Wavy_Hair Wearing_Earrings Wearing_Hat Wearing_Lipstick Wearing_Necklace Wearing_Necktie Young
""".split()  # noqa: SIM905
_FACES = "img_align_celeba"
_CELEBA_ADVICE = (
    f"Download CelebA from its authors, and pass the folder that holds {_FACES}/, "
    "list_attr_celeba.txt and list_eval_partition.txt."
)

_BUNDLE = "https://worksheets.codalab.org/rest/bundles/{}/contents/blob/"
_CAMELYON17 = Archive(
    url=_BUNDLE.format("0xe45e15f39fb54e9d9e919556af67aabe"),
    folder="camelyon17_v1.0",
    max_bytes=30 * GB,
)
_FMOW = Archive(
    url=_BUNDLE.format("0xaec91eb7c9d548ebb15e1b5e60f966ab"),
    folder="fmow_v1.1",
    max_bytes=120 * GB,
)
_HELD_OUT_CENTERS = {1: "val", 2: "test"}


@checks_parameters(setup=[StrOptions({"standard", "nurd"})])
def fetch_waterbirds(
    *,
    setup: str = "standard",
    data_home: StrPath | None = None,
    download_if_missing: bool = True,
    random_state: RandomState = 0,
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
    (path,) = fetch_archive(_WATERBIRDS, ["metadata.csv"], data_home, download_if_missing)
    # The second names are those of SubpopBench's copy.
    columns = {"img_filename|filename": word, "y": binary, "place|a": binary}
    table = read_table(path, {**columns, "split": one_of(_NUMBERED_SPLITS)})
    rows = Bunch(
        X=image_paths(path.parent, table["img_filename"]),
        y=np.array(table["y"]),
        environment=np.array(table["place"]),
    )
    if setup == "standard":
        return divide(rows, table["split"], _NUMBERED_SPLITS.values())
    return balanced_splits(
        rows,
        agrees=rows.y == rows.environment,
        units=np.arange(len(rows.y)),
        sizes=_NURD_SIZES,
        rng=make_rng(random_state),
    )


@checks_parameters(
    target=[StrOptions(set(_ATTRIBUTES))], environment=[StrOptions(set(_ATTRIBUTES))]
)
def load_celeba(path: StrPath, *, target: str = "Blond_Hair", environment: str = "Male") -> Bunch:
    """Load your copy of CelebA's faces, among which few of the blond are male.

    Parameters
    ----------
    path : str or path-like
        The folder that holds ``img_align_celeba``, ``list_attr_celeba.txt`` and
        ``list_eval_partition.txt``. The two lists may be ``.csv`` copies with a header.
    target : str, default="Blond_Hair"
        The attribute to predict.
    environment : str, default="Male"
        The attribute that divides the rows into environments.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        The official `train` (162,770 rows), `val` (19,867) and `test` (19,962). Each has `X`, the
        images' paths; `y` and `environment`, 1 where the attribute holds and else 0; and
        `attributes`, a Bunch of all 40 as boolean vectors, for scoring by other groups.

    References
    ----------
    .. [1] Z. Liu, P. Luo, X. Wang and X. Tang, CelebA, 2015.

    Examples
    --------
    >>> from skood.datasets import load_celeba
    >>> load_celeba("~/data/celeba").test.attributes.Brown_Hair.shape  # doctest: +SKIP
    (19962,)
    """
    folder = Path(path).expanduser()
    attribute_path, partition_path = (
        require_file(folder / f"{stem}.txt", folder / f"{stem}.csv", advice=_CELEBA_ADVICE)
        for stem in ("list_attr_celeba", "list_eval_partition")
    )
    # Some copies unpack into two folders of the same name.
    images = next(filter(Path.is_dir, [folder / _FACES / _FACES, folder / _FACES]), None)
    if images is None:
        raise FileNotFoundError(f"{folder / _FACES} is missing. {_CELEBA_ADVICE}")

    flag = one_of({"1": True, "-1": False, "0": False})
    # pandas leaves the name of the first column blank, unless it is told one.
    columns: Columns = {"image_id|": word, **dict.fromkeys(_ATTRIBUTES, flag)}
    table = _read_list(attribute_path, columns, optional=set(_ATTRIBUTES) - {target, environment})
    columns = {"image_id": word, "partition": one_of(_NUMBERED_SPLITS)}
    partition = _read_list(partition_path, columns, header=list(columns))
    split_of = as_lookup(partition_path, partition["image_id"], partition["partition"])
    names = table.pop("image_id")
    if unlisted := [name for name in names if name not in split_of]:
        raise ValueError(
            f"{partition_path} lacks {len(unlisted)} of the images in {attribute_path.name}, first "
            f"{unlisted[0]}. Use both lists from the same copy."
        )

    rows = Bunch(
        X=image_paths(images, names),
        y=np.array(table[target], dtype=np.int64),
        environment=np.array(table[environment], dtype=np.int64),
        attributes=Bunch(**{name: np.array(values) for name, values in table.items()}),
    )
    return divide(rows, (split_of[name] for name in names), _NUMBERED_SPLITS.values())


def _read_list(
    path: Path, columns: Columns, *, optional: Collection[str] = (), header: list[str] | None = None
) -> dict[str, list]:
    """Read one of CelebA's lists, or a copy of it as a table.

    The official ones have spaces between their cells. That of the attributes starts with a count,
    and its header lacks the images' column. The other has no `header`.
    """

    def split(lines: Iterator[str]) -> Rows:
        rows = (line.split() for line in lines if not re.fullmatch(r"\s*\d*\s*", line))
        names = header or ["image_id", *next(rows, [])]
        return ((names, cells) for cells in rows)

    is_copy = ".csv" in path.suffixes
    return read_table(path, columns, optional=optional, split=split_table if is_copy else split)


@checks_parameters()
def fetch_camelyon17(
    *, data_home: StrPath | None = None, download_if_missing: bool = True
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
    (path,) = fetch_archive(_CAMELYON17, ["metadata.csv"], data_home, download_if_missing)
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


@checks_parameters()
def fetch_fmow(*, data_home: StrPath | None = None, download_if_missing: bool = True) -> Bunch:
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
    path, mapping = fetch_archive(_FMOW, names, data_home, download_if_missing)
    countries = read_table(
        mapping, {"alpha-3": keyword, "region": lambda cell: keyword(cell).title()}
    )
    regions = as_lookup(mapping, countries["alpha-3"], countries["region"])
    parts = one_of({name: name for name in ("train", "val", "test", "seq")})
    table = read_table(
        path, {"split": parts, "category": word, "timestamp": _year, "country_code": keyword}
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
        y=np.strings.lower(table["category"]),
        environment=np.array([regions.get(code) or "Other" for code in table["country_code"]]),
        year=np.array(table["timestamp"]),
    )
    splits = map(_fmow_split, table["split"], table["timestamp"])
    return divide(rows, splits, ["train", "val", "test", "id_val", "id_test"])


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
