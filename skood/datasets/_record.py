"""Record the checksums of the files that were fetched, and replace those that no longer match."""

import json
import os
import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from skood._utils.display import progress_bar
from skood._utils.kept_files import digest_file, verified, write_file
from skood._utils.warnings import warn_caller

_IMAGES = (".jpg", ".png")


@dataclass(frozen=True)
class Record:
    """The file `name` in `folder`, with the checksums of what skood fetched to there.

    Only images and the files that are `needed` are checked, as no loader reads any other. A copy
    that the user made has no record, and is taken as it is.
    """

    folder: Path
    name: str
    needed: frozenset[str]

    @property
    def path(self) -> Path:
        return self.folder / self.name

    def write(self, root: Path) -> None:
        """Record the files in `root`, which are about to be moved to the folder."""
        paths = filter(Path.is_file, root.rglob("*"))
        checksums = {path.relative_to(root).as_posix(): digest_file(path).hex() for path in paths}
        content = json.dumps(checksums).encode()
        write_file(root / self.name, lambda file: file.write(content), self.name.encode())

    def damaged(self) -> list[Path]:
        """Return the files that are missing or have changed, or the record if it is damaged."""
        if not self.path.exists():
            return []
        if (content := verified(self.path.read_bytes(), self.name.encode())) is None:
            return [self.path]
        checksums = json.loads(content)
        names = [name for name in checksums if name in self.needed or name.endswith(_IMAGES)]
        damaged = []
        with progress_bar(f"Checking {self.folder.name}", len(names), "file", "auto") as bar:
            for name in names:
                if not _is_whole(self.folder / name, checksums[name]):
                    damaged.append(self.folder / name)
                bar.update()
        return damaged

    def report(self, damaged: list[Path], *, can_fetch: bool) -> None:
        """Warn that these files are going to be replaced, or raise if they cannot be."""
        others = f" (one of {len(damaged):,} such files)" if len(damaged) > 1 else ""
        trouble = f"'{damaged[0]}' is damaged, or was changed or deleted, since it was fetched"
        advice = f"To use the files as they are, delete '{self.path}'."
        if not can_fetch:
            raise OSError(f"{trouble}{others}. Pass download_if_missing=True to mend it. {advice}")
        warn_caller(
            f"{trouble}{others}. It is fetched again, and the changed file is kept with '.damaged' "
            f"added to its name. {advice}"
        )

    def mend(self, root: Path) -> None:
        """Move the record from `root` to the folder, and then each file that the folder lacks."""
        shutil.move(root / self.name, self.path)
        for path in self.damaged():
            if path.exists():  # It may hold the user's own edits.
                names = (f"{path}.damaged{f'.{n}' if n > 1 else ''}" for n in count(1))
                path.replace(next(name for name in names if not os.path.lexists(name)))
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(root / path.relative_to(self.folder), path)


def _is_whole(path: Path, checksum: str) -> bool:
    if path.exists():
        return digest_file(path).hex() == checksum
    # The user may have compressed a table, and gzip has a checksum of its own.
    return path.suffix not in _IMAGES and path.with_name(f"{path.name}.gz").exists()
