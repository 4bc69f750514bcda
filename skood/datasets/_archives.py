"""Download a data set's archive, and extract it safely: all of it, or nothing."""

import gzip
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import pooch

from skood._utils.kept_files import locked
from skood._utils.warnings import warn_caller
from skood.datasets._download import (
    check_checksum,
    check_may_download,
    download,
    find_file,
    require_file,
    staging_for,
)
from skood.datasets._record import Record
from skood.datasets._tables import open_binary

GB = 10**9
_MAX_MEMBERS = 2_000_000
_MAX_PADDING = 2**24
_OF_DAMAGE = (EOFError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Archive:
    url: str
    folder: str
    """The subfolder of the data home that it becomes."""
    suffix: str
    max_bytes: int
    """The limit on its extracted size."""
    checksum: str | None = None


def fetch_archive(
    archive: Archive, home: Path, names: Sequence[str], download_if_missing: bool
) -> list[Path]:
    """Return the paths of these files in the archive's folder, made or mended if need be."""
    folder = home / archive.folder
    fetching = _Fetching(archive, Record(folder, ".checksums", frozenset(names)))
    can_fetch = download_if_missing or fetching.saved.is_file() or fetching.downloaded.is_file()
    if is_absent := _is_empty(folder):
        check_may_download(folder, can_fetch)
    elif damaged := fetching.record.damaged():
        fetching.record.report(damaged, can_fetch=can_fetch)
    if is_absent or damaged:
        with locked(home / f".{folder.name}.lock"):
            # Another process may have done it while this one waited.
            if _is_empty(folder) or fetching.record.damaged():
                fetching.run(download_if_missing)
    advice = f"Move {folder} away so that it can be fetched again, or set another data_home."
    return [require_file(folder / name, advice=advice) for name in names]


@dataclass(frozen=True)
class _Fetching:
    archive: Archive
    record: Record

    @property
    def saved(self) -> Path:
        """Where the user may have put the archive. It is never deleted."""
        return self.record.folder.with_name(self.archive.folder + self.archive.suffix)

    @property
    def downloaded(self) -> Path:
        """Where a download stays until it has been extracted."""
        return self.saved.with_name(f"{self.archive.folder}.download{self.archive.suffix}")

    def run(self, may_download: bool) -> None:
        if self.saved.is_file():
            if self.archive.checksum:
                check_checksum(self.saved, self.archive.checksum)
            self._install(self.saved)
            return
        if self.downloaded.is_file() and not _is_whole(self.downloaded, self.archive.checksum):
            self.downloaded.unlink()
            warn_caller(f"'{self.downloaded}' is damaged. It has to be downloaded again.")
        if not self.downloaded.is_file():
            check_may_download(self.saved, may_download)
            with staging_for(self.record.folder) as staging:
                url, checksum = self.archive.url, self.archive.checksum
                download(url, self.saved, checksum=checksum, folder=staging)
                (staging / self.saved.name).replace(self.downloaded)
        self._install(self.downloaded)
        self.downloaded.unlink()

    def _install(self, path: Path) -> None:
        folder = self.record.folder
        with staging_for(folder) as staging:
            root = staging / "content"
            try:
                _extract(path, root, self.archive.max_bytes)
                if (root / folder.name).is_dir():  # Some archives wrap their files in the folder.
                    root /= folder.name
                for name in sorted(self.record.needed):
                    if not find_file(root / name):
                        raise ValueError(f"it has no {name}")
                self.record.write(root)
            except (OSError, ValueError, *_OF_DAMAGE) as error:
                raise OSError(
                    f"Could not extract {path} to {folder}: {error}. The archive is kept for the "
                    f"next call. Delete it to download {self.archive.url} anew."
                ) from error

            if self.record.path.exists():
                self.record.mend(root)
            elif _is_empty(folder):  # Else the user's copy has arrived meanwhile.
                if folder.exists():
                    folder.rmdir()
                root.rename(folder)


def _is_empty(folder: Path) -> bool:
    return not folder.exists() or not any(folder.iterdir())


def _is_whole(path: Path, checksum: str | None) -> bool:
    """Check a download that an earlier call left. Those without a published checksum are tars."""
    if checksum:
        algorithm, expected = checksum.split(":")
        return pooch.file_hash(str(path), algorithm) == expected
    try:
        with open_binary(path) as stream:
            while stream.read(_MAX_PADDING):  # gzip verifies its own checksum at the very end.
                pass
    except _OF_DAMAGE:
        return False
    return tarfile.is_tarfile(path)


def _extract(path: Path, root: Path, max_bytes: int) -> None:
    """Write plain files and folders, with none of the archive's modes or owners."""
    (_extract_zip if path.suffix == ".zip" else _extract_tar)(path, root, max_bytes)


def _extract_tar(path: Path, root: Path, max_bytes: int) -> None:
    n_bytes = 0
    with open_binary(path) as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
        for count, info in enumerate(tar, 1):
            n_bytes += info.size
            _check_size(n_bytes, count, max_bytes)
            if name := _name_to_write(info.name, is_file=info.isfile(), is_folder=info.isdir()):
                info.name = name
                tar.extract(info, root, set_attrs=False, filter="data")
        # gzip verifies its own checksum at the very end, which tar stops short of.
        if len(stream.read(_MAX_PADDING + 1)) > _MAX_PADDING:
            raise ValueError("it goes on after its last member, so it is not the official archive")


def _extract_zip(path: Path, root: Path, max_bytes: int) -> None:
    with zipfile.ZipFile(path) as archive:
        infos = archive.infolist()
        # Unlike a tar, a zip lists its contents, so it is refused before anything is written.
        _check_size(sum(info.file_size for info in infos), len(infos), max_bytes)
        for info in infos:
            is_file = stat.S_IFMT(info.external_attr >> 16) in (0, stat.S_IFREG)
            if name := _name_to_write(info.filename, is_file=is_file, is_folder=info.is_dir()):
                info.filename = name
                archive.extract(info, root)  # It writes no more than the declared size.


def _name_to_write(member: str, *, is_file: bool, is_folder: bool) -> str | None:
    """Return None for what is skipped, and refuse what the libraries would let through.

    Both make an absolute name relative in silence, zipfile also drops "..", and tarfile's filter
    allows links within the folder.
    """
    name = PureWindowsPath(member)  # Some Windows programs write backslashes.
    if name.anchor or ".." in name.parts:
        raise ValueError(f"its member {member!r} would land outside the folder")
    if not (is_file or is_folder):
        raise ValueError(f"its member {member!r} is a link or a device")
    # macOS leaves these in MultiNLI's zip, and "Icon\r" is not a legal name on Windows.
    is_junk = "__MACOSX" in name.parts or name.name == "Icon\r"
    return None if is_folder or is_junk else name.as_posix()


def _check_size(n_bytes: int, n_members: int, max_bytes: int) -> None:
    if n_bytes > max_bytes or n_members > _MAX_MEMBERS:
        raise ValueError(
            f"its contents are over the limit of {max_bytes:,} bytes and "
            f"{_MAX_MEMBERS:,} files, so it is not the official archive"
        )
