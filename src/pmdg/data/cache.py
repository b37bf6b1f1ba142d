"""Folders that are built once, shared by processes, and removed when the cache is full.

An entry is named `<hash of its origin>-<hash of the origin's state>`. Beside it are a lock file, held while
it is built or removed, and a locked file for each user of it. The locks of a killed process are released.
"""

import hashlib
import json
import math
import os
import re
import secrets
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from pmdg.errors import PmdgError
from pmdg.files import PARTIAL_SUFFIX, cache_folder
from pmdg.progress import say
from pmdg.settings import convert

DEFAULT_LIMIT_GB = 32
KINDS = {"decoded": "decoded images", "unpacked": "unpacked archives and Parquet files"}
FEATURES = "features"

_ENTRY_NAME = re.compile(rf"([0-9a-f]{{16}}-[0-9a-f]{{16}})(?:\{PARTIAL_SUFFIX})?")
_SEAL_FILE = ".seal"


class NoRoom(PmdgError):
    pass


class _Seal(NamedTuple):
    """The total size and modification times of a finished entry. Any later write changes them."""

    size: int
    sum_of_times: int


class Entry:
    """A cached folder, which no process removes while this object lives."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        claim = FileLock(f"{folder}.{secrets.token_hex(4)}.user", thread_local=False)
        claim.acquire()
        weakref.finalize(self, _withdraw, claim, os.getpid())

    def mark_damaged(self) -> None:
        """Makes the next process that opens the entry rebuild it."""
        with suppress(OSError):
            (self.folder / _SEAL_FILE).unlink()


def _withdraw(claim: FileLock, owner: int) -> None:
    if os.getpid() == owner:
        claim.release()
        with suppress(OSError):
            Path(claim.lock_file).unlink()


def open_entry(
    kind: str,
    origin: str,
    stamp: str,
    build: Callable[[Path], None],
    is_usable: Callable[[Path], bool] = lambda folder: True,
) -> Entry:
    """The folder that `build` fills from `origin`, built again if `stamp` has changed or it is damaged."""
    prefix = _short_hash(origin)
    folder = cache_folder(kind) / f"{prefix}-{_short_hash(stamp)}"
    with _waiting_for(_lock(folder)):
        entry = Entry(folder)
        if _recorded_seal(folder) != _seal(folder) or not is_usable(folder):
            for stale in _entries(kind):
                if stale != folder and stale.name.startswith(prefix):
                    _remove_if_idle(stale)
            _remove(folder)
            try:
                _partial(folder).mkdir()
                build(_partial(folder))
                (_partial(folder) / _SEAL_FILE).write_text(json.dumps(_seal(_partial(folder))))
                _partial(folder).rename(folder)
            finally:
                shutil.rmtree(_partial(folder), ignore_errors=True)
        with suppress(OSError):  # In a shared cache, only a folder's owner may set its times.
            os.utime(folder)
    return entry


def limit() -> int:
    gigabytes = convert(os.environ.get("PMDG_CACHE_GB") or DEFAULT_LIMIT_GB, float, "PMDG_CACHE_GB")
    if gigabytes < 0:
        raise PmdgError(f"PMDG_CACHE_GB must be 0 or more, not {gigabytes:g}.")
    return math.floor(gigabytes * 1e9)


def room() -> int:
    """The bytes that a new entry may take: within the limit, and at most half of the free disk."""
    sizes = {folder: _recorded_size(folder) or 0 for folder in _entries()}
    held = sum(size for folder, size in sizes.items() if _is_in_use(folder))
    free = shutil.disk_usage(cache_folder("decoded")).free + sum(sizes.values()) - held
    return min(limit() - held, free // 2)


def make_room(needed: int) -> None:
    """Removes idle entries, longest unused first, until `needed` more bytes fit."""
    sizes = {folder: _recorded_size(folder) for folder in _entries()}
    total = sum(size or 0 for size in sizes.values())
    for folder in sorted(sizes, key=_last_used):
        fits = total + needed <= limit() and needed <= shutil.disk_usage(folder.parent).free // 2
        is_debris = sizes[folder] is None
        if (is_debris or not fits) and _remove_if_idle(folder):
            total -= sizes[folder] or 0


def require_room(needed: int, room: int, original: Path) -> None:
    if needed > room:
        raise NoRoom(
            f"Unpacking {original} needs at least {needed / 1e9:.2g} GB, but the cache has room for "
            f"{max(room, 0) / 1e9:.2g} GB. "
            "Raise PMDG_CACHE_GB, or set PMDG_CACHE to a folder on a larger disk."
        )


def reserve(needed: int, room: int, original: Path) -> None:
    require_room(needed, room, original)
    make_room(needed)


def usage(kind: str) -> int:
    return sum(size_of(folder) + size_of(_partial(folder)) for folder in _entries(kind))


def clear() -> None:
    """Removes every entry that no process is using. Files that pmdg did not make here are left alone."""
    for folder in _entries():
        _remove_if_idle(folder)
    for path in feature_files():
        with suppress(OSError):  # A job that has it open goes on without it.
            path.unlink()


def feature_files() -> list[Path]:
    """The databases of cached features, longest unused first."""
    return sorted(cache_folder(FEATURES).glob("*.sqlite"), key=_last_used)


def _entries(*kinds: str) -> list[Path]:
    paths = (path for kind in kinds or KINDS for path in cache_folder(kind).iterdir())
    return sorted({path.with_name(match[1]) for path in paths if (match := _ENTRY_NAME.fullmatch(path.name))})


def _remove_if_idle(folder: Path) -> bool:
    with suppress(OSError), _lock(folder).acquire(blocking=False):  # Timeout is an OSError.
        if not _is_in_use(folder):
            _remove(folder)
            for claim in _claims(folder):
                claim.unlink(missing_ok=True)
            return True
    return False


def _remove(folder: Path) -> None:
    for path in (_partial(folder), folder):
        if path.exists():
            (path / _SEAL_FILE).unlink(missing_ok=True)
            shutil.rmtree(path)


def _is_in_use(folder: Path) -> bool:
    try:
        for claim in _claims(folder):
            with FileLock(claim).acquire(blocking=False):
                pass
    except OSError:
        return True
    return False


def _claims(folder: Path) -> list[Path]:
    return list(folder.parent.glob(f"{folder.name}.*.user"))


def _lock(folder: Path) -> FileLock:
    return FileLock(f"{folder}.lock")


@contextmanager
def _waiting_for(lock: FileLock) -> Iterator[None]:
    try:
        lock.acquire(timeout=2)
    except Timeout:
        say("Waiting for another process that is preparing the same images.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _partial(folder: Path) -> Path:
    return folder.with_name(folder.name + PARTIAL_SUFFIX)


def size_of(folder: Path) -> int:
    return _seal(folder).size


def _seal(folder: Path) -> _Seal:
    size = times = 0
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                below = _seal(Path(entry))
                size, times = size + below.size, times + below.sum_of_times
            elif entry.name != _SEAL_FILE:
                size, times = size + entry.stat().st_size, times + entry.stat().st_mtime_ns
    return _Seal(size, times)


def _recorded_seal(folder: Path) -> _Seal | None:
    with suppress(OSError, ValueError, TypeError):
        return _Seal(*json.loads((folder / _SEAL_FILE).read_bytes()))
    return None


def _recorded_size(folder: Path) -> int | None:
    seal = _recorded_seal(folder)
    return seal.size if seal else None


def _last_used(folder: Path) -> float:
    with suppress(OSError):
        return folder.stat().st_mtime
    return 0


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]
