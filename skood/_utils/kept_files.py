"""Keep files between runs. Each ends with a checksum, so that a damaged one is never used."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from skood._utils.messages import warn_caller

_Write = Callable[[BinaryIO], object]

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_SECONDS_BETWEEN_TRIES = 0.01


def digest_file(path: str | Path) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def with_checksum(content: bytes, name: bytes) -> bytes:
    """Append a checksum. It covers `name` too, so that no entry can pass for another."""
    return content + _checksum(hashlib.sha256(content).digest(), name)


def verified(stored: object, name: bytes) -> bytes | None:
    """Return the content before its checksum, or None if the two do not match."""
    if not isinstance(stored, bytes):
        return None
    content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    return content if checksum == _checksum(hashlib.sha256(content).digest(), name) else None


def write_file(path: Path, write: _Write, name: bytes) -> None:
    """Write content and checksum. They take the place of `path` only once all is on the disk."""
    unfinished = path.with_name(f"{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as file:
            write(file)
            file.flush()
            file.write(_checksum(digest_file(unfinished), name))
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        with suppress(OSError):
            unfinished.unlink()


def give_usual_permissions(path: Path) -> None:
    """Undo the 0600 of a file that a library wrote through a temporary one.

    A new file shows what the umask and the folder allow. Reading the umask would mean setting it.
    """
    new = path.with_name(f".{uuid.uuid4().hex}")
    with suppress(OSError):  # Some network drives have no permissions to set.
        new.touch()
        try:
            shutil.copymode(new, path)
        finally:
            new.unlink()


def keep(path: Path, write: _Write) -> None:
    """Store what a fit can do without, so that a failure is only a warning."""
    try:
        write_file(path, write, _name_of(path))
    # torch reports a failed write as a RuntimeError.
    except (OSError, RuntimeError) as error:
        warn_caller(
            f"'{path}' cannot be written to ({error.__context__ or error}). The fit goes on, and "
            "what was saved before is kept."
        )


def recall(path: Path) -> bytes | None:
    """Return what `keep` stored. None means that the caller has to compute it."""
    try:
        content = verified(path.read_bytes(), _name_of(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        warn_caller(f"'{path}' cannot be read ({error}). What it holds is computed again.")
        return None
    if content is None:
        discard_damaged(path)
    return content


def discard_damaged(path: Path) -> None:
    # In this order, the next run gets further even where warnings are errors.
    with suppress(OSError):
        path.unlink()
    warn_caller(f"'{path}' is damaged. What it held is computed again.")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Take turns with other processes and threads, by the lock file at `path`.

    Whoever may not write there, as in another user's folder, can still read, and so goes ahead.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(FileLock(path).acquire(poll_interval=_SECONDS_BETWEEN_TRIES))
        yield


def _checksum(digest: bytes, name: bytes) -> bytes:
    return hashlib.sha256(name + digest).digest()


def _name_of(path: Path) -> bytes:
    """The folder's name is the key of a fit or a result. The folders above it may be moved."""
    return f"{path.parent.name}/{path.name}".encode()
