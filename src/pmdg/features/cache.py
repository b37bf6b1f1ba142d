"""Feature vectors on disk, by key. Any number of processes can share them."""

import sqlite3
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from pmdg.data.cache import FEATURES, feature_files, limit
from pmdg.files import cache_folder
from pmdg.progress import say

_SHARE_OF_THE_LIMIT = 0.25
_SECONDS_TO_WAIT = 60
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class FeatureCache:
    """One SQLite file for each backbone. If the disk fails, features stay in memory for this run."""

    def __init__(self, backbone_key: str) -> None:
        self._path: Path | None = None
        try:
            self._path = cache_folder(FEATURES) / f"{backbone_key}.sqlite" if limit() else None
            self._open(self._path)
            if self._path:
                self._path.touch()
                _make_room()
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)

    def read(self, keys: Iterable[bytes]) -> Iterator[np.ndarray | None]:
        """Each key's vector, or None if it is absent or damaged."""
        for key in keys:
            try:
                row = self._database.execute(
                    "SELECT vector, checksum FROM rows WHERE key = ?", [key]
                ).fetchone()
            except sqlite3.Error as error:
                row = None
                self._give_up(error)
            yield np.frombuffer(row[0], np.float32) if row and zlib.crc32(key + row[0]) == row[1] else None

    def write(self, keys: Iterable[bytes], vectors: np.ndarray) -> None:
        contents = (vector.astype(np.float32).tobytes() for vector in vectors)
        rows = [
            (key, content, zlib.crc32(key + content)) for key, content in zip(keys, contents, strict=True)
        ]
        try:
            with self._database:
                self._database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?, ?)", rows)
        except sqlite3.Error as error:
            self._give_up(error)

    def _open(self, path: Path | None) -> None:
        self._database = sqlite3.connect(
            path or ":memory:", timeout=_SECONDS_TO_WAIT, check_same_thread=False
        )
        weakref.finalize(self, self._database.close)
        self._database.execute("PRAGMA synchronous = OFF")  # The checksums catch what a power cut leaves.
        self._database.execute("CREATE TABLE IF NOT EXISTS rows (key PRIMARY KEY, vector, checksum)")

    def _give_up(self, error: Exception) -> None:
        say(f"Cannot use the cache of features ({error}), so they are computed for this run only.")
        if self._path and getattr(error, "sqlite_errorcode", None) in _DAMAGE:
            self._path.unlink(missing_ok=True)  # The next run starts a new one.
        self._open(None)


def _make_room() -> None:
    """Removes other backbones' features, longest unused first, until all fit their share of the cache."""
    *others, newest = feature_files()
    total = newest.stat().st_size
    for path in reversed(others):
        with suppress(OSError):  # Another process may be removing it too.
            total += path.stat().st_size
            if total > _SHARE_OF_THE_LIMIT * limit():
                path.unlink()
