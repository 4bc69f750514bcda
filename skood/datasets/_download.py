"""Find a data set's files on disk, and download those that are missing."""

import os
from pathlib import Path

import pooch


def find_data_home(data_home: str | os.PathLike[str] | None) -> Path:
    """Return `data_home`, else ``$SKOOD_DATA``, else the user's cache folder."""
    return Path(data_home or os.environ.get("SKOOD_DATA") or pooch.os_cache("skood")).expanduser()


def ensure_file(path: Path, *, url: str, md5: str, download_if_missing: bool) -> None:
    """Make sure that `path` holds the file with this checksum, writing only if it is absent."""
    if path.exists():
        # pooch would replace a file that does not match, and it may be the user's only copy.
        found = pooch.file_hash(str(path), alg="md5")
        if found != md5:
            raise OSError(
                f"{path} has the MD5 checksum {found}, but {md5} was expected: it is damaged, or "
                "another file of the same name. Move it away so that it can be downloaded again, "
                "or set data_home to another folder."
            )
        return

    if not download_if_missing:
        raise FileNotFoundError(
            f"{path} is missing and download_if_missing=False. Pass download_if_missing=True, or "
            f"set data_home or SKOOD_DATA to the folder that holds {path.parent.name}/{path.name}."
        )

    try:
        pooch.retrieve(url, known_hash=f"md5:{md5}", fname=path.name, path=path.parent)
    except (OSError, ValueError) as error:  # ValueError is pooch's word for a wrong checksum.
        raise OSError(
            f"Could not download {url} to {path}. Try again, put the file there yourself, or set "
            f"data_home or SKOOD_DATA to a folder that has it. The cause: {error}"
        ) from error
