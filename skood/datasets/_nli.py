"""Natural language inference: MultiNLI, HANS, ANLI, CAD and files like theirs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skood._utils.sklearn_private import StrOptions, validate_params
from skood.datasets._archives import GB, Archive, fetch_archive
from skood.datasets._cells import category, one_of
from skood.datasets._coloring import make_rng
from skood.datasets._download import FETCH_CONSTRAINTS, fetch_file, find_data_home, find_file
from skood.datasets._nuisances import has_negation
from skood.datasets._splits import concatenate, take
from skood.datasets._tables import Columns, read_table

_MULTINLI = Archive(
    url="https://cims.nyu.edu/~sbowman/multinli/multinli_1.0.zip",
    folder="multinli_1.0",
    suffix=".zip",
    max_bytes=3 * GB,
    checksum="sha256:049f507b9e36b1fcb756cfd5aeb3b7a0cfcb84bf023793652987f7e7e0957822",
)
_MULTINLI_FILES = {"train": "train", "val": "dev_matched", "val_mismatched": "dev_mismatched"}
_JTT_SIZES = {"train": 206_175, "val": 82_462, "test": 123_712}

_ANLI = Archive(
    url="https://dl.fbaipublicfiles.com/anli/anli_v1.0.zip",
    folder="anli_v1.0",
    suffix=".zip",
    max_bytes=1 * GB,
    checksum="sha256:e5c058f2bb4e6190b0651badca2c590e45db95248f8b28cde674615ee40820bf",
)
_ANLI_ROUNDS = ("R1", "R2", "R3")

_HANS_URL = "https://raw.githubusercontent.com/tommccoy1/hans/master/"
_HANS_FILES = {"train": "heuristics_train_set.txt", "test": "heuristics_evaluation_set.txt"}
_HANS_SHA256 = {
    "train": "49245bd5fdb0b185dcbfbf48f0f16513c62ad5bc9fad0b8800dc48d6818ee5cf",
    "test": "c55b62feef9913070e88f38938dc2492018c945ac81f70139346472494124e79",
}

FILE_STEMS = {"train": "train", "val": "dev", "test": "test"}

_LABELS = {
    **{name: name for name in ("entailment", "neutral", "contradiction", "non-entailment")},
    "e": "entailment",
    "n": "neutral",
    "c": "contradiction",
    "non_entailment": "non-entailment",
    "not_entailment": "non-entailment",
    # No consensus among the annotators, or a test set whose labels are withheld.
    **dict.fromkeys(["-", "", "hidden"], ""),
}
_EXTRAS = ("genre", "heuristic", "subcase")
_COLUMNS: Columns = {
    "sentence1|premise|context": str,
    "sentence2|hypothesis": str,
    "gold_label|label": one_of(_LABELS),
}


@validate_params({"path": [str, os.PathLike]}, prefer_skip_nested_validation=True)
def load_nli(path: str | os.PathLike[str]) -> Bunch:
    """Load one file of sentence pairs in the style of SNLI, MultiNLI, HANS, ANLI or CAD.

    Parameters
    ----------
    path : str or path-like
        JSON Lines or a table with a header, gzipped or not. The premise is in ``sentence1``,
        ``premise`` or ``context``; the hypothesis in ``sentence2`` or ``hypothesis``; and the label
        in ``gold_label`` or ``label``, as a word or as "e", "n" or "c". Numbered labels are
        refused, since releases number them differently. Rows without a gold label are dropped.

    Returns
    -------
    split : :class:`~sklearn.utils.Bunch`
        X
            An object array of shape (n, 2), premise first.
        y
            "entailment", "neutral", "contradiction" or "non-entailment".
        environment
            The heuristic if the file has one, as HANS does, and else :func:`has_negation`.
        premise_id
            One integer for each distinct premise. As ``split_groups``, it keeps the rows that
            share a premise on one side of every split.
        genre, heuristic, subcase
            Where the file has them.

    Examples
    --------
    >>> from skood.datasets import load_nli
    >>> load_nli("snli_1.0/snli_1.0_dev.jsonl").X.shape  # doctest: +SKIP
    (9842, 2)
    """
    rows = read_pairs(Path(path).expanduser(), extras=_EXTRAS, optional=_EXTRAS)
    rows.environment = rows.heuristic.copy() if "heuristic" in rows else has_negation(rows.X)
    return with_premise_id(rows)


@validate_params(
    {
        **FETCH_CONSTRAINTS,
        "setup": [StrOptions({"standard", "jtt"})],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=True,
)
def fetch_multinli(
    *,
    setup: str = "standard",
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
    random_state: int | np.random.RandomState | None = 0,
) -> Bunch:
    """Load MultiNLI, in which a negation in the hypothesis is a shortcut to "contradiction".

    Parameters
    ----------
    setup : {"standard", "jtt"}, default="standard"
        "standard" gives the official `train` (392,702 rows), `val` (matched, 9,815) and
        `val_mismatched` (9,832). "jtt" pools them, and deals the rows at random into `train`
        (206,175), `val` (82,462) and `test` (123,712). Those are JTT's sizes, but not its rows.
        As there, a premise may be in several splits.
    data_home : str, path-like or None, default=None
        The folder that holds ``multinli_1.0``. None means the environment variable ``SKOOD_DATA``
        or, without it, the user's cache folder.
    download_if_missing : bool, default=True
        Whether to download absent or damaged data (227 MB), or raise an error.
    random_state : int, RandomState instance or None, default=0
        Seeds the division of the rows with ``setup="jtt"``.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        Three splits, each with `X`, `y` and `premise_id` as in :func:`load_nli`; `environment`,
        which is :func:`has_negation`; and `genre`. Rows without a gold label are dropped.

    References
    ----------
    .. [1] A. Williams, N. Nangia and S. Bowman, MultiNLI, 2018.

    Examples
    --------
    >>> from skood.datasets import fetch_multinli
    >>> fetch_multinli(setup="jtt").train.X.shape  # doctest: +SKIP
    (206175, 2)
    """
    names = [f"multinli_1.0_{stem}.jsonl" for stem in _MULTINLI_FILES.values()]
    paths = fetch_archive(_MULTINLI, find_data_home(data_home), names, download_if_missing)
    parts = [read_pairs(path, extras=["genre"]) for path in paths]
    splits = dict(zip(_MULTINLI_FILES, parts, strict=True))

    if setup == "jtt":
        rows = concatenate(parts)
        ends = np.cumsum(list(_JTT_SIZES.values()))
        pieces = np.split(
            make_rng(random_state).permutation(len(rows.y)), ends[:-1] * len(rows.y) // ends[-1]
        )
        splits = {name: take(rows, piece) for name, piece in zip(_JTT_SIZES, pieces, strict=True)}

    for rows in splits.values():
        rows.environment = has_negation(rows.X)
    return Bunch(**{name: with_premise_id(rows) for name, rows in splits.items()})


@validate_params(FETCH_CONSTRAINTS, prefer_skip_nested_validation=True)
def fetch_hans(
    *, data_home: str | os.PathLike[str] | None = None, download_if_missing: bool = True
) -> Bunch:
    """Load HANS, whose pairs catch out a model that takes shared words for entailment.

    Parameters
    ----------
    data_home : str, path-like or None, default=None
        The folder whose subfolder ``hans`` holds the two official files. None means the
        environment variable ``SKOOD_DATA`` or, without it, the user's cache folder.
    download_if_missing : bool, default=True
        Whether to download absent or damaged files (31 MB in all), or raise an error.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        `train` and `test` (the evaluation set), of 30,000 rows each. Each has `X` and `premise_id`
        as in :func:`load_nli`; `y`, "entailment" or "non-entailment"; `environment`, the heuristic
        ("lexical_overlap", "subsequence" or "constituent"); and `subcase`.

    References
    ----------
    .. [1] R. T. McCoy, E. Pavlick and T. Linzen, HANS, 2019.

    Examples
    --------
    >>> from skood.datasets import fetch_hans
    >>> fetch_hans().test.X.shape  # doctest: +SKIP
    (30000, 2)
    """
    data = Bunch()
    for split, name in _HANS_FILES.items():
        path = fetch_file(
            find_data_home(data_home) / "hans" / name,
            url=_HANS_URL + name,
            checksum=f"sha256:{_HANS_SHA256[split]}",
            download_if_missing=download_if_missing,
        )
        rows = read_pairs(path, extras=["heuristic", "subcase"])
        rows.environment = rows.pop("heuristic")
        data[split] = with_premise_id(rows)
    return data


@validate_params({**FETCH_CONSTRAINTS, "splits": [list, tuple]}, prefer_skip_nested_validation=True)
def fetch_anli(
    *,
    splits: Sequence[str] = ("train", "val", "test"),
    data_home: str | os.PathLike[str] | None = None,
    download_if_missing: bool = True,
) -> Bunch:
    """Load Adversarial NLI, whose three rounds of pairs were written to fool models.

    Parameters
    ----------
    splits : list or tuple of {"train", "val", "test"}, default=("train", "val", "test")
        The splits to read. Only their files need be on disk.
    data_home : str, path-like or None, default=None
        The folder that holds ``anli_v1.0`` or ``anli``. None means the environment variable
        ``SKOOD_DATA`` or, without it, the user's cache folder.
    download_if_missing : bool, default=True
        Whether to download absent or damaged data, or raise an error.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        The splits, each with `X`, `y` and `premise_id` as in :func:`load_nli`, and `environment`,
        the round: "R1", "R2" or "R3".

    References
    ----------
    .. [1] Y. Nie et al., Adversarial NLI, 2020.

    Examples
    --------
    >>> from skood.datasets import fetch_anli
    >>> fetch_anli(splits=["val"]).val.X.shape  # doctest: +SKIP
    (3200, 2)
    """
    if not splits or any(split not in list(FILE_STEMS) for split in splits):
        raise ValueError(f"splits must hold one or more of {list(FILE_STEMS)}. Got {splits!r}.")

    home = find_data_home(data_home)
    names = {
        (split, round_): f"{round_}/{FILE_STEMS[split]}.jsonl"
        for split in splits
        for round_ in _ANLI_ROUNDS
    }
    paths = [path for name in names.values() if (path := find_file(home / "anli" / name))]
    if len(paths) < len(names) or (home / _ANLI.folder).exists():
        paths = fetch_archive(_ANLI, home, list(names.values()), download_if_missing)

    parts = dict(zip(names, map(read_pairs, paths), strict=True))
    return Bunch(
        **{
            split: with_premise_id(pool({name: parts[split, name] for name in _ANLI_ROUNDS}))
            for split in splits
        }
    )


def read_pairs(
    path: Path,
    *,
    extras: Sequence[str] = (),
    optional: Sequence[str] = (),
    quoted: bool | None = None,
) -> Bunch:
    """Return `X`, `y` and the extra columns, for the rows that have a gold label."""
    columns = {**_COLUMNS, **dict.fromkeys(extras, category)}
    table = read_table(path, columns, optional=optional, quoted=quoted)
    X = np.array([table.pop("sentence1"), table.pop("sentence2")], dtype=object).T
    y = np.array(table.pop("gold_label"))
    if np.all(y == ""):
        raise ValueError(f"None of the {len(y)} rows of {path} has a gold label.")
    rows = Bunch(X=X, y=y, **{name: np.array(values) for name, values in table.items()})
    return take(rows, y != "")


def pool(environments: Mapping[str, Bunch]) -> Bunch:
    """Join sets of rows, with each one's name as its `environment`."""
    parts = list(environments.values())
    environment = np.repeat(list(environments), [len(rows.y) for rows in parts])
    return Bunch(**concatenate(parts), environment=environment)


def with_premise_id(rows: Bunch) -> Bunch:
    ids: dict[str, int] = {}
    premise_id = [ids.setdefault(premise, len(ids)) for premise in rows.X[:, 0]]
    return Bunch(**rows, premise_id=np.array(premise_id, dtype=np.int64))
