"""Counterfactually augmented data."""

import os
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skood._utils.sklearn_private import StrOptions, validate_params
from skood.datasets._cells import one_of
from skood.datasets._download import FETCH_CONSTRAINTS, fetch_file, find_data_home
from skood.datasets._nli import FILE_STEMS, pool, read_pairs
from skood.datasets._tables import read_table

_URL = "https://raw.githubusercontent.com/acmi-lab/counterfactually-augmented-data/master/"
_FOLDERS = {
    "nli": {name: f"NLI/{name}" for name in ("original", "revised_premise", "revised_hypothesis")},
    "sentiment": {"original": "sentiment/orig", "revised": "sentiment/new"},
}
# The authors publish no checksums. These are of the files in their repository.
_SHA256 = {
    "NLI/original": {
        "train": "016b1657b1c0eb89e163aa194e5e2da6ca890fd6e97ee42c33de914e7e0a7ce6",
        "val": "27ef042f87b7181c79609b56734caed8fb9c09ba2627d0fe876f7248141fdff7",
        "test": "07154b31ea7cf1bb0ac33e37bec143b928edbf2c964a73988973e5c0fe039b07",
    },
    "NLI/revised_premise": {
        "train": "8d5875ce955c7f0f6a6e631c19feb2ca2cfdeb73042c8f507debcf0eb4e5947d",
        "val": "71574ca354961e571c6d7008cbe1eabcc1c1e955a926db6d11a1cb9657cf5033",
        "test": "808f4689dcfe71da62bc9395260fe45dd6f3771f0d867783dff913cb8d2fe7aa",
    },
    "NLI/revised_hypothesis": {
        "train": "f2ce2d504263308d316b8c7cc17a101291f2aba11fcd55cf402299172508821b",
        "val": "9111cba776aa125900e8c2bae73db86540398d735cfcf7f9f15d49bb5ec20d31",
        "test": "eff28a3c8c4a99150a81b36ad1c4840a9ea91ad0f488e514b1c143d12a4032b5",
    },
    "sentiment/orig": {
        "train": "adccf2763b67ddbfbd4571b7ee96c9bb689e98c4295e779151148c014b2b1050",
        "val": "d7b815d31ddc6eed7bdeb9dc78e18db88ebb22dd347cf72cc797791edfd7bab0",
        "test": "35e8fab251220685ae47f95ef86bad1fd7fa0017a6ce4afe803ab18a71ff61ff",
    },
    "sentiment/new": {
        "train": "c9f65a2425e9aa358082040961d9d0e215fb8631b85242cbb410b82f9c62c0d4",
        "val": "69f559bfbf9eb2e0545d2d2f14482a699ec81f94e2bca110e4fa15670fdf78e6",
        "test": "28d32ca405131d87ef095109cc1764d6e917a3df63584b2f16e9465020b7f29d",
    },
}


@validate_params(
    {**FETCH_CONSTRAINTS, "task": [StrOptions(set(_FOLDERS))]}, prefer_skip_nested_validation=True
)
def fetch_cad(
    *,
    task: str = "nli",
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
) -> Bunch:
    """Load texts beside revisions that change the label and little else.

    Parameters
    ----------
    task : {"nli", "sentiment"}, default="nli"
        "nli" has pairs from SNLI, in the environments "original", "revised_premise" and
        "revised_hypothesis". "sentiment" has film reviews, "original" and "revised".
    data_home : str, path-like or None, default=None
        The folder whose subfolder ``cad`` has the layout of the authors' repository. None means
        the environment variable ``SKOOD_DATA`` or, without it, the user's cache folder.
    download_if_missing : bool, default=True
        Whether to download absent or damaged files (6 MB in all), or raise an error.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        `train`, `val` and `test`, each with `X`, `y` and `environment`. For "nli", `X` and `y` are
        as in :func:`load_nli`. For "sentiment", `X` is an object array of shape (n,), and `y` is
        "negative" or "positive".

    References
    ----------
    .. [1] D. Kaushik, E. Hovy and Z. Lipton, counterfactually augmented data, 2020.

    Examples
    --------
    >>> from skood.datasets import fetch_cad
    >>> test = fetch_cad().test  # doctest: +SKIP
    >>> test.X[test.environment == "revised_premise"].shape  # doctest: +SKIP
    (800, 2)
    """

    def read(folder: str, split: str) -> Bunch:
        name = f"{folder}/{FILE_STEMS[split]}.tsv"
        path = fetch_file(
            find_data_home(data_home) / "cad" / name,
            url=_URL + name,
            checksum=f"sha256:{_SHA256[folder][split]}",
            download_if_missing=download_if_missing,
        )
        return read_pairs(path, quoted=True) if task == "nli" else _read_reviews(path)

    return Bunch(
        **{
            split: pool({name: read(folder, split) for name, folder in _FOLDERS[task].items()})
            for split in FILE_STEMS
        }
    )


def _read_reviews(path: Path) -> Bunch:
    sentiment = one_of({"negative": "negative", "positive": "positive"})
    table = read_table(path, {"Text": str, "Sentiment": sentiment})
    return Bunch(X=np.array(table["Text"], dtype=object), y=np.array(table["Sentiment"]))
