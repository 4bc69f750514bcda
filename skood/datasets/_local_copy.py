"""Record the checksums of the files that were fetched, and replace those that no longer match."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from skood._utils.display import progress_bar
from skood._utils.kept_files import digest_file, locked, verified, write_file
from skood._utils.messages import warn_caller
from skood.datasets._common import find_file

_IMAGES = (".jpg", ".png")


class LocalCopy:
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
