"""Download a data set's archive, and extract it safely: all of it, or nothing."""

import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from skood.datasets._download import (
    check_checksum,
    check_may_download,
    download,
    find_file,
    require_file,
)
from skood.datasets._tables import open_binary

GB = 10**9
_MAX_MEMBERS = 2_000_000
_MAX_PADDING = 2**24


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
    """Return the paths of these files in the archive's folder, making the folder if need be."""
    folder = home / archive.folder
    if not folder.exists() or not any(folder.iterdir()):
        _install(archive, folder, names, download_if_missing)
    advice = f"Move {folder} away so that it can be fetched again, or set another data_home."
    return [require_file(folder / name, advice=advice) for name in names]


def _install(
    archive: Archive, folder: Path, names: Sequence[str], download_if_missing: bool
) -> None:
    path = folder.with_name(folder.name + archive.suffix)
    is_saved = path.is_file()
    if not is_saved:
        check_may_download(folder, download_if_missing)
    elif archive.checksum:
        check_checksum(path, archive.checksum)

    # Beside its target, so that the last step is a rename, which cannot be left half done.
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as temporary:
        staging = Path(temporary)
        if not is_saved:
            download(archive.url, path, checksum=archive.checksum, folder=staging)
        root = staging / "content"
        try:
            _extract(path if is_saved else staging / path.name, root, archive.max_bytes)
            if (root / folder.name).is_dir():  # Some archives wrap their files in the folder.
                root /= folder.name
            for name in names:
                if not find_file(root / name):
                    raise ValueError(f"it has no {name}")
        except (
            OSError,
            EOFError,
            ValueError,
            tarfile.TarError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            source = path if is_saved else archive.url
            raise OSError(f"Could not extract {source} to {folder}: {error}.") from error

        try:
            if folder.exists():
                folder.rmdir()
            root.rename(folder)
        except OSError:
            if not find_file(folder / names[0]):  # Else another process finished first.
                raise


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
