"""Keep a frozen backbone's features on disk, row by row, for any fit or fold that has that row."""

import os
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np

from skood._utils.warnings import warn_caller

# Workers take turns to write, each for a moment.
_SECONDS_TO_WAIT = 60
_CREATE = "CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, features BLOB, checksum INTEGER)"
_SELECT = "SELECT CAST(features AS BLOB), checksum FROM rows WHERE key = ?"


class FeatureCache:
    """The features of the backbone with this `fingerprint`, in an SQLite file within `folder`.

    A cache that cannot be read or written to costs time and a warning, and never changes a result.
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
        if not self.exists:
            return {}
        try:
            with closing(self._connect()) as database:
                entries = {key: database.execute(_SELECT, [key]).fetchone() for key in keys}
        except sqlite3.Error as error:
            self._warn(f"cannot be read ({error}). Delete it, and it is made anew.")
            return {}
        found = {}
        for key, entry in entries.items():
            if entry and entry[1] == zlib.crc32(key + (entry[0] or b"")):
                found[key] = np.frombuffer(entry[0], dtype="<f4")
            elif entry:
                self._warn("is damaged.")
        return found

    def write(self, features: dict[bytes, np.ndarray]) -> None:
        contents = {key: row.astype("<f4").tobytes() for key, row in features.items()}
        entries = [(key, content, zlib.crc32(key + content)) for key, content in contents.items()]
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(self._connect()) as database, database:
                database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", entries)
        except (OSError, sqlite3.Error) as error:
            self._warn(f"cannot be written to ({error}).")

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path, _SECONDS_TO_WAIT)
        try:
            # A row that a power cut leaves half written fails its checksum, so no write waits.
            database.execute("PRAGMA synchronous = OFF")
            database.execute(_CREATE)
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _warn(self, trouble: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_caller(
                f"The cache of features '{self.path}' {trouble} What it lacks is computed again."
            )
