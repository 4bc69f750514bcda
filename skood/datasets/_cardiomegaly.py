"""Chest X-rays from two hospitals, mixed so that the hospital is a shortcut."""

import os
import re
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch

from skood._utils.messages import warn_caller
from skood.datasets._common import (
    RandomState,
    StrPath,
    balanced_splits,
    checks_parameters,
    concatenate,
    image_paths,
    make_rng,
    require_file,
)
from skood.datasets._tables import Columns, as_lookup, integer, keyword, one_of, read_table, word

_SIZES = {"train": 18_000, "val": 2_000, "test_flipped": 1_000}
# -1 is uncertain, and a blank, which R saves as NA, was not mentioned in the report.
_FINDINGS = dict.fromkeys(
    ["Cardiomegaly", "No Finding"],
    one_of({"1": True, **dict.fromkeys(["0", "-1", "", "na", "nan"], False)}),
)
_BATCH = "CheXpert*batch*"
_CHEXPERT_PATH = re.compile(r"(?:train|valid)/patient\d+/[^/]+/[^/]+$")


@checks_parameters(chexpert=[str, os.PathLike], mimic=[str, os.PathLike])
def load_cardiomegaly(chexpert: StrPath, mimic: StrPath, *, random_state: RandomState = 0) -> Bunch:
    """Mix your copies of CheXpert and MIMIC-CXR-JPG, so that the source gives the diagnosis away.

    Frontal images with cardiomegaly are set against those labelled "No Finding". Images with other
    findings only, or with uncertain cardiomegaly, are left out.

    Parameters
    ----------
    chexpert : str or path-like
        The folder that holds CheXpert's ``train.csv`` and ``train``. For the release in four
        "batch" folders, it is the first of them or the folder that holds them all.
    mimic : str or path-like
        The folder that holds ``mimic-cxr-2.0.0-chexpert.csv.gz``,
        ``mimic-cxr-2.0.0-metadata.csv.gz`` and ``files``. The tables may be unzipped.
    random_state : int, RandomState instance or None, default=0
        Seeds the choice of patients and images.

    Returns
    -------
    data : :class:`~sklearn.utils.Bunch`
        `train` (18,000 rows), `val` (2,000) and `test_flipped` (1,000), with the classes equally
        frequent and no patient in two splits. In the first two, 90% of the images with
        cardiomegaly are from MIMIC and 90% of the healthy ones from CheXpert; in the last, 10%.
        Each has `X`, the images' paths; `y`, 1 for cardiomegaly; `environment`, "chexpert" or
        "mimic"; and `patient`, for ``split_groups``.

    References
    ----------
    .. [1] J. Irvin et al., CheXpert, 2019.
    .. [2] A. Johnson et al., MIMIC-CXR-JPG, 2019.
    .. [3] A. Puli, N. Joshi, Y. Wald, H. He and R. Ranganath, "Nuisances via Negativa: Adjusting
       for Spurious Correlations via Data Augmentation", section 4.1.

    Examples
    --------
    >>> from skood.datasets import load_cardiomegaly
    >>> data = load_cardiomegaly("~/CheXpert-v1.0-small", "~/mimic-cxr-jpg")  # doctest: +SKIP
    >>> data.train.X.shape  # doctest: +SKIP
    (18000,)
    """
    parts = [_read_chexpert(Path(chexpert).expanduser()), _read_mimic(Path(mimic).expanduser())]
    rows = concatenate(parts)
    splits = balanced_splits(
        rows,
        agrees=(rows.environment == "mimic") == (rows.y == 1),
        units=rows.patient,
        sizes=_SIZES,
        rng=make_rng(random_state),
    )
    if missing := [path for rows in splits.values() for path in rows.X if not os.path.exists(path)]:
        warn_caller(
            f"{len(missing):,} of the images are missing, such as {missing[0]}. Check that all of "
            "CheXpert and MIMIC-CXR-JPG is extracted."
        )
    return splits


def _read_chexpert(folder: Path) -> Bunch:
    advice = (
        "Pass as chexpert the folder that holds CheXpert's train.csv and train/, or the one that "
        "holds its four batch folders."
    )
    batches = _find_batches(folder)
    path = require_file(*(each / "train.csv" for each in [folder, *batches]), advice=advice)
    is_frontal = one_of({"frontal": True, "lateral": False})
    table = read_table(path, {"Path": _chexpert_name, "Frontal/Lateral": is_frontal, **_FINDINGS})
    found = zip(table["Path"], table["Frontal/Lateral"], _labels(table), strict=True)
    images = [
        (name, name.split("/")[1], label)
        for name, frontal, label in found
        if frontal and label is not None
    ]
    rows = _as_rows("chexpert", folder, images)
    batch_of = {patient.name: batch for batch in batches for patient in batch.glob("patient*")}
    for row, (name, patient, _) in enumerate(images):
        if patient in batch_of:
            rows.X[row] = (batch_of[patient] / name.partition("/")[2]).as_posix()
    return rows


def _find_batches(folder: Path) -> list[Path]:
    """Return the official release's batch folders, given one of them or the folder above them."""
    if any(folder.glob("train/patient*")):
        return []
    root = Path(os.path.abspath(folder))
    while root.match(_BATCH):
        root = root.parent
    # Some programs extract a zip into a new folder of its name, around the one that it holds.
    return sorted([*root.glob(_BATCH), *root.glob(f"{_BATCH}/{_BATCH}")])


def _chexpert_name(cell: str) -> str:
    """Drop the release's own folder from a path: the user's may have another name."""
    match = _CHEXPERT_PATH.search(cell.strip().replace("\\", "/"))
    if not match:
        raise ValueError("expected a path such as train/patient00001/study1/view1_frontal.jpg")
    return match[0]


def _read_mimic(folder: Path) -> Bunch:
    advice = "Pass as mimic the folder that holds MIMIC-CXR-JPG's tables and files/."
    path = require_file(folder / "mimic-cxr-2.0.0-chexpert.csv", advice=advice)
    studies = read_table(path, {"study_id": integer, **_FINDINGS})
    label_of = as_lookup(path, studies["study_id"], _labels(studies))
    columns: Columns = {
        "dicom_id": word,
        "subject_id": integer,
        "study_id": integer,
        "ViewPosition": keyword,
    }
    path = require_file(folder / "mimic-cxr-2.0.0-metadata.csv", advice=advice)
    table = read_table(path, columns)
    images = [
        (f"files/p{str(subject)[:2]}/p{subject}/s{study}/{image}.jpg", f"p{subject}", label)
        for image, subject, study, view in zip(*table.values(), strict=True)
        if view in ("ap", "pa") and (label := label_of.get(study)) is not None
    ]
    return _as_rows("mimic", folder, images)


def _labels(table: dict[str, list]) -> list[int | None]:
    findings = zip(table["Cardiomegaly"], table["No Finding"], strict=True)
    return [1 if enlarged else 0 if healthy else None for enlarged, healthy in findings]


def _as_rows(source: str, folder: Path, images: list[tuple[str, str, int]]) -> Bunch:
    if not images:
        raise ValueError(f"{folder} lists no frontal image with cardiomegaly or with no finding.")
    names, patients, labels = zip(*images, strict=True)
    return Bunch(
        X=image_paths(folder, names),
        y=np.array(labels),
        environment=np.full(len(names), source),
        patient=np.array([f"{source}/{patient}" for patient in patients]),
    )
