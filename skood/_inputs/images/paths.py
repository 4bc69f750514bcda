"""Tell the paths of images from text, and check them before anything is trained."""

import os
import re
from collections.abc import Mapping
from typing import Any

_EXTENSION = re.compile(
    r"\.(jpe?g|jpe|jfif|a?png|tiff?|bmp|gif|webp|avif|hei[cf]|jp2|j2k|p[bgpn]m|tga|dcm|dicom)\s*\Z",
    re.IGNORECASE,
)
_URL = re.compile(r"[a-z][a-z0-9+.-]+://\S+", re.IGNORECASE)
_LONGEST_PATH = 4096


def looks_like_a_path(text: str) -> bool:
    """Accept URLs, so that they are refused by name, but not folders, which words may name."""
    if len(text) > _LONGEST_PATH:
        return False
    return bool(_EXTENSION.search(text) or _URL.fullmatch(text)) or os.path.isfile(text)


def is_embedded_file(value: Any) -> bool:
    """Tell a cell of a Hugging Face image column: a file's bytes, its path, or both."""
    return (
        isinstance(value, Mapping)
        and value.keys() == {"bytes", "path"}
        and (isinstance(value["bytes"], bytes) or isinstance(value["path"], str))
    )


def check_paths(items: list, name: str) -> list[str]:
    """Return the paths as strings, once each is known to name a file."""
    paths = [os.fsdecode(item) for item in items]
    absent = [i for i, path in enumerate(paths) if not os.path.isfile(path)]
    if not absent:
        return paths
    row, path = absent[0], paths[absent[0]]
    if _URL.match(path):
        raise ValueError(
            f"Row {row} of {name} is a URL ('{path}'), and nothing is downloaded. Download the "
            "images and pass their paths or, to classify URLs as text, remove their scheme."
        )
    if os.path.isdir(path):
        raise ValueError(
            f"Row {row} of {name} ('{path}') is a directory. Pass the paths of image files."
        )
    n_more = len(absent) - 1
    more = f", and {n_more} more {'is' if n_more == 1 else 'are'} missing" if n_more else ""
    start = "" if os.path.isabs(path) else f" Relative paths start from '{os.getcwd()}'."
    raise FileNotFoundError(
        f"The file in row {row} of {name} ('{path[:_LONGEST_PATH]}') does not exist{more}.{start} "
        "Correct the paths, or drop those rows."
    )


def refuse_paths_in_pairs(sample: list[list], name: str) -> None:
    """A frame of paths and labels would otherwise be trained on as pairs of texts."""
    for j, column in enumerate(zip(*sample, strict=True)):
        n_paths = sum(
            isinstance(value, os.PathLike)
            or is_embedded_file(value)
            or (isinstance(value, str) and bool(_EXTENSION.search(value[-_LONGEST_PATH:])))
            for value in column
        )
        if 2 * n_paths > len(column):
            raise ValueError(
                f"{name} has two columns, and column {j} holds paths of images, or their files. "
                "Pass that column alone."
            )
