"""Find a data set's files on disk, and download those that are missing or damaged."""

import gzip
import json
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pooch

from skood._utils.kept_files import (
    digest_file,
    give_usual_permissions,
    locked,
    verified,
    write_file,
)
from skood._utils.messages import progress_bar, warn_caller
from skood.datasets._common import StrPath, find_file, require_file

GB = 10**9

_RETRIES = 3
_SECONDS_OF_SILENCE = 60
_MAX_MEMBERS = 2_000_000
_MAX_PADDING = 2**24
_IMAGES = (".jpg", ".png")


@dataclass(frozen=True)
class Archive:
    """A zip file with a known `checksum`, or a tar file of at most `max_bytes` when extracted.

    It becomes the subfolder `folder` of the data home.
    """

    url: str
    folder: str
    checksum: str | None = None
    max_bytes: int = 0


class _DamagedError(OSError):
    """A file does not match its checksum."""


def find_data_home(data_home: StrPath | None) -> Path:
    """Return `data_home`, else ``$SKOOD_DATA``, else the user's cache folder."""
    return Path(data_home or os.environ.get("SKOOD_DATA") or pooch.os_cache("skood")).expanduser()


def fetch_file(path: Path, url: str, checksum: str, download_if_missing: bool) -> Path:
    """Return `path` or its gzipped copy. Download it if neither is there, or if it is damaged.

    The user's own copy is not checked: a checkout or an editor may change a text file's line ends.
    """
    copy = _LocalCopy(path, path.with_name(f".{path.name}.checksums"), [path.name])
    if copy.needs_fetching(download_if_missing):
        copy.fetch(lambda staging: _download(url, checksum, path, staging).parent)
    return find_file(path) or path


def fetch_archive(
    archive: Archive, names: Sequence[str], data_home: StrPath | None, download_if_missing: bool
) -> list[Path]:
    """Return the paths of these files in the archive's folder, made or mended if need be."""
    folder = find_data_home(data_home) / archive.folder
    suffix = ".zip" if archive.checksum else ".tar.gz"
    # The user's archive is never deleted. A download stays until its files are in place.
    saved, downloaded = Path(f"{folder}{suffix}"), Path(f"{folder}.download{suffix}")

    def unpack(staging: Path) -> Path:
        root = staging / "content"
        if saved.is_file():
            return _extract(archive, saved, names, root)
        if downloaded.is_file():
            try:
                return _extract(archive, downloaded, names, root)
            except _DamagedError:
                if not download_if_missing:
                    raise
                downloaded.unlink()
                shutil.rmtree(root, ignore_errors=True)
                warn_caller(f"'{downloaded}' is damaged. It is downloaded again.")
        _download(archive.url, archive.checksum, saved, staging).replace(downloaded)
        return _extract(archive, downloaded, names, root)

    copy = _LocalCopy(folder, folder / ".checksums", names)
    if copy.needs_fetching(download_if_missing or saved.is_file() or downloaded.is_file()):
        copy.fetch(unpack)
        downloaded.unlink(missing_ok=True)
    advice = f"Move {folder} away so that it can be fetched again, or set another data_home."
    return [require_file(folder / name, advice=advice) for name in names]


def check_checksum(path: Path, checksum: str) -> None:
    """Compare a file that was already on disk with "algorithm:digest"."""
    # pooch would replace a file that does not match, and it may be the user's only copy.
    algorithm, expected = checksum.split(":")
    if (found := pooch.file_hash(str(path), algorithm)) != expected:
        raise _DamagedError(
            f"{path} has the {algorithm.upper()} checksum {found}, but {expected} was expected: it "
            "is damaged, or another file of the same name. Move it away so that it can be "
            "downloaded again, or set data_home to another folder."
        )


class _LocalCopy:
    """The file or folder at `path`, and the `record` of what skood fetched to there.

    Only images and the files that are `needed` are checked, as no loader reads any other. A copy
    that the user made has no record, and is taken as it is.
    """

    def __init__(self, path: Path, record: Path, needed: Sequence[str]) -> None:
        self.path = path
        self.record = record
        self.folder = record.parent
        self.needed = needed

    def needs_fetching(self, can_fetch: bool) -> bool:
        """Tell whether it is absent or damaged. Warn of damage, and raise if nothing can help."""
        if not self._exists():
            if not can_fetch:
                raise FileNotFoundError(
                    f"{self.path} is missing and download_if_missing=False. Pass True, or set "
                    "data_home or SKOOD_DATA to a folder that has it under the same subfolders."
                )
            return True
        if not (damaged := self._damaged()):
            return False
        others = f" (one of {len(damaged):,} such files)" if len(damaged) > 1 else ""
        trouble = f"'{damaged[0]}' is damaged, or was changed or deleted, since it was fetched"
        advice = f"To use the files as they are, delete '{self.record}'."
        if not can_fetch:
            raise OSError(f"{trouble}{others}. Pass download_if_missing=True to mend it. {advice}")
        warn_caller(
            f"{trouble}{others}. It is fetched again, and the changed file is kept with '.damaged' "
            f"added to its name. {advice}"
        )
        return True

    def fetch(self, get: Callable[[Path], Path]) -> None:
        """Put in place the files of the folder that `get` makes within a temporary one.

        That is on the same disk, so the last step is a rename, which is never half done.
        """
        home = self.path.parent
        home.mkdir(parents=True, exist_ok=True)
        with (
            locked(home / f".{self.folder.name}.lock"),
            tempfile.TemporaryDirectory(prefix=f".{self.path.name}-", dir=home) as staging,
        ):
            if self._exists() and not self._damaged():
                return  # Another process has done it while this one waited.
            root = get(Path(staging))
            self._write_record(root)
            if self.path == self.folder and not self._exists():
                with suppress(FileNotFoundError):
                    self.folder.rmdir()
                root.rename(self.folder)
            elif self.record.exists() or not self._exists():  # Else the user's copy has arrived.
                self._mend(root)

    def _exists(self) -> bool:
        return bool(find_file(self.path)) or (self.path.is_dir() and any(self.path.iterdir()))

    def _write_record(self, root: Path) -> None:
        paths = filter(Path.is_file, root.rglob("*"))
        checksums = {path.relative_to(root).as_posix(): digest_file(path).hex() for path in paths}
        content, name = json.dumps(checksums).encode(), self.record.name
        write_file(root / name, lambda file: file.write(content), name.encode())

    def _damaged(self) -> list[Path]:
        """Return the files that are missing or have changed, or the record if it is damaged."""
        if not self.record.exists():
            return []
        if (content := verified(self.record.read_bytes(), self.record.name.encode())) is None:
            return [self.record]
        checksums = json.loads(content)
        names = [name for name in checksums if name in self.needed or name.endswith(_IMAGES)]
        bar = progress_bar(f"Checking {self.folder.name}", len(names), "file", "auto", names)
        return [path for name in bar if not _is_whole(path := self.folder / name, checksums[name])]

    def _mend(self, root: Path) -> None:
        """Move the record from `root` to the folder, and then each file that the folder lacks."""
        shutil.move(root / self.record.name, self.record)
        for path in self._damaged():
            if path.exists():  # It may hold the user's own edits.
                names = (f"{path}.damaged{f'.{n}' if n > 1 else ''}" for n in count(1))
                path.replace(next(name for name in names if not os.path.lexists(name)))
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(root / path.relative_to(self.folder), path)


def _is_whole(path: Path, checksum: str) -> bool:
    if path.exists():
        return digest_file(path).hex() == checksum
    # The user may have compressed a table, and gzip has a checksum of its own.
    return path.suffix not in _IMAGES and find_file(path) is not None


def _download(url: str, checksum: str | None, path: Path, staging: Path) -> Path:
    """Download the file that belongs at `path` into `staging`, whole or not at all."""
    source = pooch.create(
        staging, "", registry={path.name: checksum}, urls={path.name: url}, retry_if_failed=_RETRIES
    )
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=_SECONDS_OF_SILENCE)
    try:
        downloaded = Path(source.fetch(path.name, downloader=downloader))
    except (OSError, ValueError) as error:  # ValueError is pooch's word for a wrong checksum.
        raise OSError(
            f"Could not download {url} to {path}. Try again, put the file there yourself, or set "
            f"data_home or SKOOD_DATA to a folder that has it. The cause: {error}"
        ) from error
    give_usual_permissions(downloaded)
    return downloaded


def _extract(archive: Archive, path: Path, names: Sequence[str], root: Path) -> Path:
    """Extract the file at `path` into `root`, and return the folder that has `names`."""
    if archive.checksum:
        check_checksum(path, archive.checksum)
    try:
        if archive.checksum:  # It is the official file, so it needs no limits.
            with zipfile.ZipFile(path) as source:
                # macOS left an "Icon\r" in MultiNLI's, which is not a legal name on Windows.
                source.extractall(root, [name for name in source.namelist() if "\r" not in name])
        else:
            _extract_tar(path, root, archive.max_bytes)
        if (root / archive.folder).is_dir():  # Some archives wrap their files in the folder.
            root /= archive.folder
        if missing := [name for name in names if not find_file(root / name)]:
            raise ValueError(f"it has no {missing[0]}")
    except (OSError, ValueError, EOFError, tarfile.TarError, zlib.error) as error:
        is_damaged = isinstance(error, EOFError | gzip.BadGzipFile | tarfile.ReadError | zlib.error)
        raise (_DamagedError if is_damaged else OSError)(
            f"Could not extract {path}: {error}. The archive is kept for the next call. Delete it "
            f"to download {archive.url} anew."
        ) from error
    return root


def _extract_tar(path: Path, root: Path, max_bytes: int) -> None:
    """Write plain files and folders within `root`, with none of the archive's modes or owners."""
    n_bytes = 0
    with tarfile.open(path) as tar:
        for n_members, member in enumerate(tar, 1):
            n_bytes += member.size
            if n_bytes > max_bytes or n_members > _MAX_MEMBERS:
                raise ValueError(
                    f"its contents are over the limit of {max_bytes:,} bytes and "
                    f"{_MAX_MEMBERS:,} files, so it is not the official archive"
                )
            # The filter allows links, and in older releases of Python they can get around it.
            if not (member.isfile() or member.isdir()):
                raise ValueError(f"its member {member.name!r} is a link or a device")
            if member.isfile():
                tar.extract(member, root, set_attrs=False, filter="data")
        # gzip verifies its own checksum at the very end, which tar stops short of.
        if len(tar.fileobj.read(_MAX_PADDING + 1)) > _MAX_PADDING or not tar.getmembers():
            raise tarfile.ReadError("it is empty, or goes on after its last member")
