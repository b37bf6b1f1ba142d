"""The store of images that a program holds. It keeps their digests, and fetches them again when asked."""

import hashlib
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from pmdg.data.decoding.images import read_file
from pmdg.data.decoding.objects import as_file_content
from pmdg.data.listing import IN_MEMORY
from pmdg.data.stores import file_stamp
from pmdg.errors import PmdgError

Fetch = Callable[[], Any]


class _Held(NamedTuple):
    name: str
    digest: str
    fetch: Fetch


class MemoryStore:
    """Keys are the numbers of the images, in the order that they were added."""

    def __init__(self) -> None:
        self._images: list[str | _Held] = []
        self._identity = hashlib.sha256()
        self._spool: IO[bytes] | None = None
        # A user's dataset need not be safe for threads.
        self._lock = threading.Lock()

    @property
    def origin(self) -> str:
        return f"{IN_MEMORY} {self._identity.hexdigest()}"

    def add(self, image: Any, name: str, fetch: Fetch | None) -> str:
        """The new key. Without `fetch` the image cannot be had again, so it goes to a temporary file."""
        source = _path_or_content(image, name)
        if isinstance(source, str):
            self._images.append(source)
            self._identity.update(os.fsencode(source) + b"\0")
        else:
            self._images.append(held := _Held(name, _digest(source), fetch or self._spooled(source)))
            self._identity.update(held.digest.encode())
        return f"{len(self._images) - 1:012}"

    def name(self, key: str) -> str:
        image = self._images[int(key)]
        return image if isinstance(image, str) else image.name

    def read(self, key: str) -> bytes:
        image = self._images[int(key)]
        if isinstance(image, str):
            return read_file(image)
        with self._lock:
            content = _path_or_content(image.fetch(), image.name)
        if isinstance(content, str) or _digest(content) != image.digest:
            raise PmdgError(
                f"{image.name} gives different pixels each time that it is read. Give the dataset without "
                "random transforms or shuffling: pmdg augments the images itself."
            )
        return content

    def check_unchanged(self, key: str) -> None:
        if not isinstance(self._images[int(key)], str):
            self.read(key)

    def stamp(self, keys: Sequence[str]) -> str:
        images = (self._images[int(key)] for key in keys)
        stamps = (file_stamp(image) if isinstance(image, str) else image.digest for image in images)
        return _digest(" ".join([*keys, *stamps]).encode())

    def _spooled(self, content: bytes) -> Fetch:
        if self._spool is None:
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._spool.close)
        spool, size = self._spool, len(content)
        offset = spool.seek(0, os.SEEK_END)
        spool.write(content)

        def fetch() -> bytes:
            spool.seek(offset)
            return spool.read(size)

        return fetch


def _path_or_content(image: Any, name: str) -> str | bytes:
    if isinstance(image, Mapping):  # Hugging Face's undecoded image.
        image = image.get("bytes") or image.get("path")
    # Loading a Pillow image that is only opened would keep its pixels in the user's list.
    if getattr(image, "tile", None) and getattr(image, "filename", None) and not image.tell():
        image = image.filename
    if isinstance(image, str | os.PathLike):
        return str(Path(image).expanduser().absolute())
    if image is None or isinstance(image, bytes | bytearray | memoryview):
        return bytes(image or b"")
    try:
        return as_file_content(image)
    except PmdgError as error:
        raise PmdgError(f"{name}: {error}") from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
