"""Find a data set's files on disk, and download those that are missing or damaged."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pooch

from skood._utils.kept_files import give_usual_permissions, locked
from skood.datasets._record import Record

FETCH_CONSTRAINTS = {"data_home": [str, os.PathLike, None], "download_if_missing": ["boolean"]}

_RETRIES = 3
_SECONDS_OF_SILENCE = 60


def find_data_home(data_home: str | os.PathLike[str] | None) -> Path:
    """Return `data_home`, else ``$SKOOD_DATA``, else the user's cache folder."""
    return Path(data_home or os.environ.get("SKOOD_DATA") or pooch.os_cache("skood")).expanduser()


def ensure_file(path: Path, *, url: str, md5: str, download_if_missing: bool) -> None:
    """Make sure that `path` holds the file with this checksum, even if it is the user's copy."""
    checksum = f"md5:{md5}"
    found = fetch_file(path, url=url, checksum=checksum, download_if_missing=download_if_missing)
    check_checksum(found, checksum)


def fetch_file(path: Path, *, url: str, checksum: str, download_if_missing: bool) -> Path:
    """Return `path` or its gzipped copy. Download it if neither is there, or if it is damaged.

    The user's own copy is not checked: a checkout or an editor may change a text file's line ends.
    """
    record = Record(path.parent, f".{path.name}.checksums", frozenset([path.name]))
    if not (found := find_file(path)):
        check_may_download(path, download_if_missing)
    elif damaged := record.damaged():
        record.report(damaged, can_fetch=download_if_missing)
    else:
        return found
    with locked(path.with_name(".lock")), staging_for(path) as staging:
        if not find_file(path) or record.damaged():  # Else another process has just done it.
            download(url, path, checksum=checksum, folder=staging)
            record.write(staging)
            record.mend(staging)
    return find_file(path) or path


def find_file(*paths: Path) -> Path | None:
    """Return the first of the files that exists, under its own name or with ``.gz`` added."""
    candidates = (path.with_name(path.name + suffix) for path in paths for suffix in ("", ".gz"))
    return next(filter(Path.is_file, candidates), None)


def require_file(*paths: Path, advice: str) -> Path:
    """Like `find_file`, but raise with this advice if there is none."""
    if found := find_file(*paths):
        return found
    raise FileNotFoundError(f"{' or '.join(map(str, paths))} is missing. {advice}")


def check_may_download(path: Path, download_if_missing: bool) -> None:
    if not download_if_missing:
        raise FileNotFoundError(
            f"{path} is missing and download_if_missing=False. Pass download_if_missing=True, or "
            "set data_home or SKOOD_DATA to a folder that has it under the same subfolders."
        )


def check_checksum(path: Path, checksum: str) -> None:
    """Compare a file that was already on disk with "algorithm:digest"."""
    # pooch would replace a file that does not match, and it may be the user's only copy.
    algorithm, expected = checksum.split(":")
    found = pooch.file_hash(str(path), alg=algorithm)
    if found != expected:
        raise OSError(
            f"{path} has the {algorithm.upper()} checksum {found}, but {expected} was expected: it "
            "is damaged, or another file of the same name. Move it away so that it can be "
            "downloaded again, or set data_home to another folder."
        )


@contextmanager
def staging_for(path: Path) -> Iterator[Path]:
    """Yield a folder beside `path`. The last step is then a rename, which is never half done."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as staging:
        yield Path(staging)


def download(url: str, path: Path, *, checksum: str | None, folder: Path) -> None:
    """Download the file that belongs at `path` into `folder`, whole or not at all."""
    source = pooch.create(
        folder, "", registry={path.name: checksum}, urls={path.name: url}, retry_if_failed=_RETRIES
    )
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=_SECONDS_OF_SILENCE)
    try:
        source.fetch(path.name, downloader=downloader)
    except (OSError, ValueError) as error:  # ValueError is pooch's word for a wrong checksum.
        raise OSError(
            f"Could not download {url} to {path}. Try again, put the file there yourself, or set "
            f"data_home or SKOOD_DATA to a folder that has it. The cause: {error}"
        ) from error
    give_usual_permissions(folder / path.name)
