"""Reads a dataset's encoded images by key, from files or from one large file."""

import hashlib
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from pmdg.data.cache import Entry
from pmdg.data.decoding.images import read_file
from pmdg.progress import progress

_join = os.path.join  # Making a Path for every image takes longer than asking for its size.


class Store(Protocol):
    """Images by key. Keys look like relative paths, and decide the order within a class."""

    @property
    def origin(self) -> str:
        """Identifies this store in the cache."""

    def name(self, key: str) -> str:
        """The image's name in messages."""

    def read(self, key: str) -> bytes: ...

    def stamp(self, keys: Sequence[str]) -> str:
        """Changes when one of these images does."""


class FileStore:
    """Keys are paths from `root`."""

    def __init__(self, root: Path, origin: Path | None = None) -> None:
        self.root = self.shown_as = os.fspath(root)
        self.origin = os.fspath(origin or root)
        self._entry: Entry | None = None

    @classmethod
    def unpacked(cls, entry: Entry, archive: Path) -> "FileStore":
        """Keeps `entry` in the cache, and names its files by their place in the archive."""
        store = cls(entry.folder, origin=archive)
        store.shown_as, store._entry = os.fspath(archive), entry
        return store

    def name(self, key: str) -> str:
        return _join(self.shown_as, key)

    def read(self, key: str) -> bytes:
        return read_file(_join(self.root, key))

    def stamp(self, keys: Sequence[str]) -> str:
        digest = hashlib.sha256()
        with progress("Looking for changes", len(keys), "files") as bar:
            for key in keys:
                digest.update(os.fsencode(f"{key}\0{file_stamp(_join(self.root, key))}\0"))
                bar.advance()
        return digest.hexdigest()


def file_stamp(path: Path | str) -> str:
    """The change time is included because copying tools preserve the modification time."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Blob:
    """One large file that many threads read parts of.

    Unlike a memory map, reading keeps resident memory flat and survives the file being cut short.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, offset: int, size: int) -> np.ndarray:
        """`size` bytes, or fewer if the file ends first."""
        if not hasattr(os, "preadv"):
            return np.fromfile(self._path, np.uint8, size, offset=offset)
        part = np.empty(size, np.uint8)
        return part[: os.preadv(self._descriptor, [part.data], offset)]
