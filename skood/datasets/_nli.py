"""Natural language inference: MultiNLI, HANS, ANLI, CAD and files like theirs."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skood._inputs.cells import respelled
from skood._utils.sklearn_private import StrOptions
from skood.datasets._common import (
    RandomState,
    StrPath,
    checks_parameters,
    concatenate,
    find_file,
    make_rng,
    take,
)
from skood.datasets._download import Archive, fetch_archive, fetch_file, find_data_home
from skood.datasets._nuisances import has_negation
from skood.datasets._tables import Columns, one_of, read_lines, read_table, split_table

_MULTINLI = Archive(
    url="https://cims.nyu.edu/~sbowman/multinli/multinli_1.0.zip",
    folder="multinli_1.0",
    checksum="sha256:049f507b9e36b1fcb756cfd5aeb3b7a0cfcb84bf023793652987f7e7e0957822",
)
_MULTINLI_FILES = {"train": "train", "val": "dev_matched", "val_mismatched": "dev_mismatched"}
_JTT_SIZES = {"train": 206_175, "val": 82_462, "test": 123_712}

_ANLI = Archive(
    url="https://dl.fbaipublicfiles.com/anli/anli_v1.0.zip",
    folder="anli_v1.0",
    checksum="sha256:e5c058f2bb4e6190b0651badca2c590e45db95248f8b28cde674615ee40820bf",
)
_ANLI_ROUNDS = ("R1", "R2", "R3")

_HANS_URL = "https://raw.githubusercontent.com/tommccoy1/hans/master/"
_HANS_FILES = {"train": "heuristics_train_set.txt", "test": "heuristics_evaluation_set.txt"}
_HANS_SHA256 = {
    "train": "49245bd5fdb0b185dcbfbf48f0f16513c62ad5bc9fad0b8800dc48d6818ee5cf",
    "test": "c55b62feef9913070e88f38938dc2492018c945ac81f70139346472494124e79",
}

_CAD_URL = "https://raw.githubusercontent.com/acmi-lab/counterfactually-augmented-data/master/"
_CAD_FOLDERS = {
    "nli": {name: f"NLI/{name}" for name in ("original", "revised_premise", "revised_hypothesis")},
    "sentiment": {"original": "sentiment/orig", "revised": "sentiment/new"},
}
# The authors publish no checksums. These are of the files in their repository.
_CAD_SHA256 = {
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

_FILE_STEMS = {"train": "train", "val": "dev", "test": "test"}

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
_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')


@checks_parameters()
def load_nli(path: StrPath) -> Bunch:
    """Load one file of sentence pairs in the style of SNLI, MultiNLI, HANS, ANLI or CAD.

    Parameters
    ----------
    path : str or path-like
        JSON Lines or a table with a header, gzipped or not. The premise is in ``sentence1``,
        ``premise`` or ``context``; the hypothesis in ``sentence2`` or ``hypothesis``; and the label
        in ``gold_label`` or ``label``, as a word or as "e", "n" or "c". Numbered labels are
        refused, since releases number them differently. Rows without a gold label are dropped.
        Between tabs, quote marks are part of the sentences unless all look like a CSV writer's.
        If a sentence holds a tab or a line break, save the file with commas or as JSON Lines.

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
    path = Path(path).expanduser()
    rows = _read_pairs(path, extras=_EXTRAS, optional=_EXTRAS, quoted=_has_csv_quotes(path))
    rows.environment = rows.heuristic.copy() if "heuristic" in rows else has_negation(rows.X)
    return _with_premise_id(rows)


@checks_parameters(setup=[StrOptions({"standard", "jtt"})])
def fetch_multinli(
    *,
    setup: str = "standard",
    data_home: StrPath | None = None,
    download_if_missing: bool = True,
    random_state: RandomState = 0,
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
    paths = fetch_archive(_MULTINLI, names, data_home, download_if_missing)
    parts = [_read_pairs(path, extras=["genre"]) for path in paths]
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
    return Bunch(**{name: _with_premise_id(rows) for name, rows in splits.items()})


@checks_parameters()
def fetch_hans(*, data_home: StrPath | None = None, download_if_missing: bool = True) -> Bunch:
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
    data, home = Bunch(), find_data_home(data_home) / "hans"
    for split, name in _HANS_FILES.items():
        checksum = f"sha256:{_HANS_SHA256[split]}"
        path = fetch_file(home / name, _HANS_URL + name, checksum, download_if_missing)
        rows = _read_pairs(path, extras=["heuristic", "subcase"])
        rows.environment = rows.pop("heuristic")
        data[split] = _with_premise_id(rows)
    return data


@checks_parameters(splits=[list, tuple])
def fetch_anli(
    *,
    splits: Sequence[str] = ("train", "val", "test"),
    data_home: StrPath | None = None,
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
    if not splits or any(split not in list(_FILE_STEMS) for split in splits):
        raise ValueError(f"splits must hold one or more of {list(_FILE_STEMS)}. Got {splits!r}.")

    home = find_data_home(data_home)
    names = [f"{round_}/{_FILE_STEMS[split]}.jsonl" for split in splits for round_ in _ANLI_ROUNDS]
    paths = [path for name in names if (path := find_file(home / "anli" / name))]
    if len(paths) < len(names) or (home / _ANLI.folder).exists():
        paths = fetch_archive(_ANLI, names, home, download_if_missing)

    data, parts = Bunch(), map(_read_pairs, paths)
    for split in splits:
        data[split] = _with_premise_id(_pool({name: next(parts) for name in _ANLI_ROUNDS}))
    return data


@checks_parameters(task=[StrOptions(set(_CAD_FOLDERS))])
def fetch_cad(
    *, task: str = "nli", data_home: StrPath | None = None, download_if_missing: bool = True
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
    home, folders = find_data_home(data_home) / "cad", _CAD_FOLDERS[task]

    def read(folder: str, split: str) -> Bunch:
        name = f"{folder}/{_FILE_STEMS[split]}.tsv"
        checksum = f"sha256:{_CAD_SHA256[folder][split]}"
        path = fetch_file(home / name, _CAD_URL + name, checksum, download_if_missing)
        return _read_pairs(path) if task == "nli" else _read_reviews(path)

    data = Bunch()
    for split in _FILE_STEMS:
        data[split] = _pool({name: read(folder, split) for name, folder in folders.items()})
    return data


def _read_reviews(path: Path) -> Bunch:
    sentiment = one_of({"negative": "negative", "positive": "positive"})
    table = read_table(path, {"Text": str, "Sentiment": sentiment})
    return Bunch(X=np.array(table["Text"], dtype=object), y=np.array(table["Sentiment"]))


def _read_pairs(
    path: Path, *, extras: Sequence[str] = (), optional: Sequence[str] = (), quoted: bool = True
) -> Bunch:
    """Return `X`, `y` and the extra columns, for the rows that have a gold label."""
    columns = {**_COLUMNS, **dict.fromkeys(extras, str.strip)}
    table = read_table(path, columns, optional=optional, split=partial(split_table, quoted=quoted))
    X = np.array([table.pop("sentence1"), table.pop("sentence2")], dtype=object).T
    y = np.array(table.pop("gold_label"))
    if np.all(y == ""):
        raise ValueError(f"None of the {len(y)} rows of {path} has a gold label.")
    rows = Bunch(X=X, y=y, **{name: respelled(np.array(each)) for name, each in table.items()})
    return take(rows, y != "")


def _has_csv_quotes(path: Path) -> bool:
    """Tell a CSV writer's quote marks from those of sentences that stand raw between tabs.

    A writer leaves no mark outside a quoted cell. It doubles those inside, or quotes the header
    too, or, like Excel, quotes exactly the cells that hold a comma.
    """
    doubled, follows_commas = False, True
    with read_lines(path) as lines:
        if '"' in next(filter(str.strip, lines), ""):
            return True
        for line in lines:
            # Most lines have no quote mark, and can be judged whole.
            for cell in line.rstrip("\n").split("\t") if '"' in line else [line]:
                if '"' in cell and not _QUOTED_CELL.fullmatch(cell):
                    return False
                doubled |= '""' in cell
                follows_commas &= ('"' in cell) == ("," in cell)
    return doubled or follows_commas


def _pool(environments: Mapping[str, Bunch]) -> Bunch:
    """Join sets of rows, with each one's name as its `environment`."""
    parts = list(environments.values())
    environment = np.repeat(list(environments), [len(rows.y) for rows in parts])
    return Bunch(**concatenate(parts), environment=environment)


def _with_premise_id(rows: Bunch) -> Bunch:
    ids: dict[str, int] = {}
    premise_id = [ids.setdefault(premise, len(ids)) for premise in rows.X[:, 0]]
    return Bunch(**rows, premise_id=np.array(premise_id, dtype=np.int64))
