"""Keep a frozen backbone's features on disk, row by row, for any fit or fold that has that row."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from skood._utils.kept_files import discard_damaged, locked, verified, with_checksum
from skood._utils.messages import warn_caller

# Only a reader that may not take the lock can meet a writer, which is done in a moment.
_SECONDS_TO_WAIT = 60
# SQLite's errors that tell of the disk or of permissions. Any other means that the file is damaged.
_NOT_DAMAGE = tuple(
    f"SQLITE_{name}" for name in ("BUSY", "CANTOPEN", "FULL", "IOERR", "PERM", "READONLY")
)
_CREATE = "CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, features BLOB)"
_SELECT = "SELECT CAST(features AS BLOB) FROM rows WHERE key = ?"


class FeatureCache:
    """The features of the backbone with this `fingerprint`, in an SQLite file within `folder`.

    A cache that is damaged, or cannot be read or written to, costs time and a warning, and never
    changes a result.
    """

    def __init__(self, folder: Path, fingerprint: str) -> None:
        # joblib's `reduce_size` takes a folder that is named by a hash for one of its own results.
        self.path = folder / "skood" / "features" / fingerprint / "rows.sqlite"
        self._has_warned = False

    @property
    def exists(self) -> bool:
        return os.path.exists(self.path)

    def read(self, keys: list[bytes]) -> dict[bytes, np.ndarray]:
        """Return the features of those `keys` that have any."""
        if self.exists:
            with self._taking_turns("read"), self._connected() as database:
                found = {}
                for key in keys:
                    if entry := database.execute(_SELECT, [key]).fetchone():
                        if (content := verified(entry[0], key)) is None:
                            raise sqlite3.DatabaseError("A row does not match its checksum.")
                        found[key] = np.frombuffer(content, dtype="<f4")
                return found
        return {}

    def write(self, features: dict[bytes, np.ndarray]) -> None:
        entries = [
            (key, with_checksum(row.astype("<f4").tobytes(), key)) for key, row in features.items()
        ]
        with self._taking_turns("written to"), self._connected() as database, database:
            database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", entries)

    @contextmanager
    def _taking_turns(self, action: str) -> Iterator[None]:
        """Turn errors into warnings. SQLite's own locks would not cover deleting the file."""
        with locked(self.path.with_name("lock")):
            try:
                yield
            # The last comes from an error message that quotes the damaged bytes.
            except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
                name = getattr(error, "sqlite_errorname", "")
                if not (isinstance(error, OSError) or name.startswith(_NOT_DAMAGE)):
                    discard_damaged(self.path)
                elif not self._has_warned:
                    self._has_warned = True
                    warn_caller(
                        f"The cache of features '{self.path}' cannot be {action} ({error}). What "
                        "it lacks is computed again."
                    )

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        is_new = not self.exists
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if is_new:
            self.path.touch()  # SQLite would not let the user's group write, whatever the umask.
        with closing(sqlite3.connect(self.path, _SECONDS_TO_WAIT)) as database:
            # A row that a power cut leaves half written fails its checksum, so no write waits.
            database.execute("PRAGMA synchronous = OFF")
            database.execute("PRAGMA cell_size_check = ON")
            if is_new:  # Otherwise an emptied file would pass for a new one.
                database.execute(_CREATE)
            yield database
