"""CelebA."""

import os
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skood._utils.sklearn_private import StrOptions, validate_params
from skood.datasets._cells import one_of, word
from skood.datasets._download import require_file
from skood.datasets._splits import NUMBERED_SPLITS, divide, image_paths
from skood.datasets._tables import as_lookup, read_table

_ATTRIBUTES = """
    5_o_Clock_Shadow Arched_Eyebrows Attractive Bags_Under_Eyes Bald Bangs Big_Lips Big_Nose
    Black_Hair Blond_Hair Blurry Brown_Hair Bushy_Eyebrows Chubby Double_Chin Eyeglasses Goatee
    Gray_Hair Heavy_Makeup High_Cheekbones Male Mouth_Slightly_Open Mustache Narrow_Eyes No_Beard
    Oval_Face Pale_Skin Pointy_Nose Receding_Hairline Rosy_Cheeks Sideburns Smiling Straight_Hair
    Wavy_Hair Wearing_Earrings Wearing_Hat Wearing_Lipstick Wearing_Necklace Wearing_Necktie Young
""".split()  # noqa: SIM905
_IMAGES = "img_align_celeba"
_ADVICE = (
    f"Download CelebA from its authors, and pass the folder that holds {_IMAGES}/, "
    "list_attr_celeba.txt and list_eval_partition.txt."
)


@validate_params(
    {
        "path": [str, os.PathLike],
        "target": [StrOptions(set(_ATTRIBUTES))],
        "environment": [StrOptions(set(_ATTRIBUTES))],
    },
    prefer_skip_nested_validation=True,
)
def load_celeba(
    path: str | os.PathLike[str], *, target: str = "Blond_Hair", environment: str = "Male"
) -> Bunch:
    """Load your copy of CelebA's faces, among which few of the blond are male.

    Parameters
    ----------
    path : str or path-like
        The folder that holds ``img_align_celeba``, ``list_attr_celeba.txt`` and
        ``list_eval_partition.txt``. The two lists may be ``.csv`` copies.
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
        require_file(folder / f"{stem}.txt", folder / f"{stem}.csv", advice=_ADVICE)
        for stem in ("list_attr_celeba", "list_eval_partition")
    )
    # Some copies unpack into two folders of the same name.
    images = next(filter(Path.is_dir, [folder / _IMAGES / _IMAGES, folder / _IMAGES]), None)
    if images is None:
        raise FileNotFoundError(f"{folder / _IMAGES} is missing. {_ADVICE}")

    flag = one_of({"1": True, "-1": False, "0": False})
    table = read_table(
        attribute_path,
        {"image_id": word, **dict.fromkeys(_ATTRIBUTES, flag)},
        optional=set(_ATTRIBUTES) - {target, environment},
        index_name="image_id",
    )
    partition = read_table(
        partition_path,
        {"image_id": word, "partition": one_of(NUMBERED_SPLITS)},
        default_header=["image_id", "partition"],
    )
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
    return divide(rows, (split_of[name] for name in names), NUMBERED_SPLITS.values())
