"""Decodes every image of a domain once, to check it and, where there is room, to keep its pixels."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import IntFlag
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import numpy as np
import PIL

from pmdg.data import cache
from pmdg.data.decoding.depth import PER_IMAGE, Scaling, ValueRange, misfit, shared_range
from pmdg.data.decoding.images import UnreadableImage, decode
from pmdg.data.findings import Findings
from pmdg.data.listing import Domain
from pmdg.data.stores import Blob
from pmdg.errors import PmdgError
from pmdg.progress import progress, say
from pmdg.runtime.prefetch import prefetched
from pmdg.runtime.process import usable_cores

T = TypeVar("T")

_FORMAT = 2
_RECORD = np.dtype(
    [
        ("digest", "S16"),
        ("flags", "u1"),
        ("low", "f8"),
        ("high", "f8"),
        ("height", "u4"),
        ("width", "u4"),
        ("offset", "u8"),
        ("checksum", "u8"),
    ]
)
_INDEX_FILE, _PIXEL_FILE = "index.npz", "pixels"
_PIXELS_PER_TASK = 16 * 384**2
# The images of the estimate are decoded twice, so they must be few also in a small domain.
_IMAGES_FOR_ESTIMATE, _LEAST_STRIDE_FOR_ESTIMATE = 24, 32
_MOST_THREADS = 16
# JPEG decodes fastest at an eighth of its size, and damage shows all the same.
_SIDE_FOR_CHECK_ONLY = 32


class Flag(IntFlag):
    UNREADABLE = 1
    TRUNCATED = 2
    ROTATED = 4
    MORE_PAGES = 8
    DEEP = 16


class _Inspection(NamedTuple):
    digest: bytes
    flags: int
    span: ValueRange
    pixels: np.ndarray


class CheckedDomain:
    """A domain's images, from the cache where it has them and from their files otherwise.

    Deep images take two passes. The first measures their values, and `scaled` then caches their pixels.
    """

    digests: np.ndarray
    readable: np.ndarray

    def __init__(self, domain: Domain, short_side: int) -> None:
        self.domain, self._short_side = domain, short_side
        self._scaling: Scaling = PER_IMAGE
        self._is_first_pass = True
        self._stamp = f"{_FORMAT} {PIL.__version__} {domain.store.stamp(domain.keys)}"
        self._open()

    def scaled(self, scaling: Scaling) -> Self:
        """Sets how deep images become 8 bits."""
        self._scaling, self._is_first_pass = scaling, False
        if self._having(Flag.DEEP):
            self._open()
        return self

    def check_alike(self, other: Domain) -> "CheckedDomain":
        """Another domain, decoded as this one is."""
        return CheckedDomain(other, self._short_side).scaled(self._scaling)

    @property
    def value_range(self) -> ValueRange | None:
        """The values of deep images that become black and white, if they share a range."""
        return self._scaling if isinstance(self._scaling, tuple) else None

    @property
    def spans(self) -> np.ndarray:
        """The darkest and brightest value of each deep image, N×2."""
        deep = self._records[self._having(Flag.DEEP)]
        return np.stack([deep["low"], deep["high"]], 1)

    @property
    def is_cached(self) -> bool:
        return self._blob is not None

    def image(self, index: int) -> np.ndarray:
        if self._blob and self._entry:
            *_, height, width, offset, checksum = self._records.item(index)
            stored = self._blob.read(offset, height * width * 3)
            if len(stored) == height * width * 3 and _checksum(stored) == checksum:
                return stored.reshape(height, width, 3)
            self._entry.mark_damaged()
        content, path = self.domain.store.read(self.domain.keys[index]), self.domain.path(index)
        if _digest(content) != self.digests[index]:
            raise PmdgError(
                f"{path} has changed since it was checked. Restore it and repeat the command, "
                "or start a new run on the changed images."
            )
        return decode(content, path, self._short_side, self._scaling).pixels

    def findings(self) -> Findings:
        findings, path = Findings(), self.domain.path
        findings.add("unreadable", (f"{path(i)}: {self._problem(i)}" for i in self._having(Flag.UNREADABLE)))
        findings.add("truncated", map(path, self._having(Flag.TRUNCATED)))
        findings.add("rotated", map(path, self._having(Flag.ROTATED)))
        findings.add("extra_pages", map(path, self._having(Flag.MORE_PAGES)))
        findings.add("deep_images", self._describe_deep_images())
        readable = np.flatnonzero(self.readable)
        _, first, copy_of = np.unique(self.digests[readable], return_index=True, return_inverse=True)
        originals = readable[first[copy_of]]
        for copy, original in np.stack([readable, originals], 1)[readable != originals]:
            agree = self.domain.labels[copy] == self.domain.labels[original]
            findings.add("duplicate" if agree else "conflicting_labels", [f"{path(copy)} = {path(original)}"])
        return findings

    def _describe_deep_images(self) -> Iterator[str]:
        deep = self._having(Flag.DEEP)
        if not deep:
            return
        counted = f"{len(deep):,} in {self.domain.name}"
        if self.value_range is None:
            yield f"{counted}, each scaled on its own"
            return
        yield f"{counted}, with {self.value_range[0]:g} as black and {self.value_range[1]:g} as white"
        for index, span in zip(deep, self.spans.tolist(), strict=True):
            if fault := misfit(span, self.value_range):
                yield f"{self.domain.path(index)} {fault}"

    def _open(self) -> None:
        """Takes the records and pixels from the cache, which builds them if it must."""
        self._entry: cache.Entry | None = None
        self._blob: Blob | None = None
        self._records = np.empty(0, _RECORD)
        origin = f"{self.domain.store.origin} {self.domain.name} {self._short_side}"
        if not self._is_first_pass:
            origin += f" {self._scaling}"
        try:
            self._entry = cache.open_entry("decoded", origin, self._stamp, self._build, self._load)
            if (self._entry.folder / _PIXEL_FILE).exists():
                self._blob = Blob(self._entry.folder / _PIXEL_FILE)
        except OSError as error:
            say(f"Cannot use the cache ({error}), so {self.domain.name} is decoded as it is needed.")
            if not len(self._records):
                self._check(None)
        self.digests = self._records["digest"]
        self.readable = self._records["flags"] & Flag.UNREADABLE == 0

    @property
    def _needs_second_pass(self) -> bool:
        return self._is_first_pass and bool(self._having(Flag.DEEP))

    def _having(self, flag: Flag) -> list[int]:
        return np.flatnonzero(self._records["flags"] & flag).tolist()

    def _problem(self, index: int) -> str | None:
        try:
            decode(self.domain.store.read(self.domain.keys[index]), "", _SIDE_FOR_CHECK_ONLY)
        except UnreadableImage as error:
            return error.reason
        return None

    def _load(self, folder: Path) -> bool:
        """Reads the index, and tells whether building the entry again would gain nothing."""
        try:
            with np.load(folder / _INDEX_FILE) as index:  # A zip file, so it has a checksum.
                self._records, needed = index["records"], int(index["needed"])
        except Exception:
            return False
        # An image may have failed for a reason that has passed: a missing extra, memory, the network.
        recovered = any(self._problem(index) is None for index in self._having(Flag.UNREADABLE))
        is_complete = (folder / _PIXEL_FILE).exists() or self._needs_second_pass or needed > cache.room()
        if is_complete and not recovered:
            return True
        self._records = self._records[:0]
        return False

    def _build(self, folder: Path) -> None:
        needed, room = self._estimate_bytes(), cache.room()
        writer = _PixelWriter(folder / _PIXEL_FILE, room) if needed <= room else None
        cache.make_room(needed if writer else 0)
        self._check(writer)
        if writer and not writer.is_open:
            writer, needed = None, max(needed, 2 * room)
        if writer is None and not self._needs_second_pass:
            say(f"{self.domain.name} does not fit in the cache, so it is decoded as it is needed.")
        np.savez(folder / _INDEX_FILE, records=self._records, needed=needed)
        cache.make_room(cache.size_of(folder))

    def _estimate_bytes(self) -> int:
        count = len(self.domain.keys)
        sample = range(0, count, max(math.ceil(count / _IMAGES_FOR_ESTIMATE), _LEAST_STRIDE_FOR_ESTIMATE))
        total = sum(_in_parallel(lambda index: self._inspect(index, self._short_side).pixels.size, sample))
        return total * count // len(sample)

    def _check(self, writer: "_PixelWriter | None") -> None:
        count = len(self.domain.keys)
        records = np.zeros(count, _RECORD)
        per_task = max(_PIXELS_PER_TASK // self._short_side**2, 1)

        def inspect_some(start: int) -> list[np.ndarray]:
            side = self._short_side if writer and writer.is_open else _SIDE_FOR_CHECK_ONLY
            images = []
            for index in range(start, min(start + per_task, count)):
                digest, flags, span, pixels = self._inspect(index, side)
                if writer and self._is_first_pass and flags & Flag.DEEP:
                    writer.is_open = False  # The range is not known yet, so these pixels are of no use.
                records[index] = (digest, flags, *span, *pixels.shape[:2], 0, _checksum(pixels.reshape(-1)))
                images.append(pixels)
            return images

        with progress(f"Checking {self.domain.name}", count) as bar:
            for images in _in_parallel(inspect_some, range(0, count, per_task)):
                if writer:
                    writer.append(images)
                bar.advance(len(images))
        sizes = records["height"].astype(np.uint64) * records["width"] * 3
        records["offset"] = np.cumsum(sizes) - sizes
        self._records = records

    def _inspect(self, index: int, short_side: int) -> _Inspection:
        try:
            content = self.domain.store.read(self.domain.keys[index])
            pixels, truncated, rotated, has_more_pages, span = decode(content, "", short_side, self._scaling)
        except UnreadableImage:
            return _Inspection(b"", Flag.UNREADABLE, (0, 0), np.empty((0, 0, 3), np.uint8))
        flags = truncated * Flag.TRUNCATED + rotated * Flag.ROTATED + has_more_pages * Flag.MORE_PAGES
        return _Inspection(_digest(content), flags + bool(span) * Flag.DEEP, span or (0, 0), pixels)


def check_together(domains: Mapping[str, Domain], short_side: int) -> dict[str, CheckedDomain]:
    """Domains whose deep images share one value range, such as the sources of a run."""
    checked = {name: CheckedDomain(domain, short_side) for name, domain in domains.items()}
    value_range = shared_range(np.concatenate([domain.spans for domain in checked.values()]))
    return {name: domain.scaled(value_range or PER_IMAGE) for name, domain in checked.items()}


class _PixelWriter:
    """Appends pixels to a file, and gives the file up if the disk or the cache fills."""

    def __init__(self, path: Path, room: int) -> None:
        self._path, self._room = path, room
        self.size, self.is_open = 0, True

    def append(self, images: list[np.ndarray]) -> None:
        self.size += sum(image.size for image in images)
        if self.is_open and self.size <= self._room:
            with suppress(OSError), self._path.open("ab") as file:
                file.writelines(image.data for image in images)
                file.flush()
                return
        self.is_open = False
        self._path.unlink(missing_ok=True)


def _digest(content: bytes) -> bytes:
    """Without trailing zero bytes, as NumPy returns it from an array."""
    return hashlib.sha256(content).digest()[:16].rstrip(b"\0")


def _checksum(flat: np.ndarray) -> int:
    """A sum of 64-bit words: fast enough for every read, and it notices overwritten bytes."""
    whole_words = len(flat) & ~7
    return int(np.add.reduce(flat[:whole_words].view(np.uint64))) ^ int.from_bytes(flat[whole_words:].data)


def _in_parallel(function: Callable[[int], T], arguments: range) -> Iterator[T]:
    threads = min(usable_cores(), _MOST_THREADS)
    return prefetched(function, arguments, threads, ahead=2 * threads)
