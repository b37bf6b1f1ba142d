"""The process's memory allocator and cores. Nothing here is done by `import pmdg`."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MOST_LOADER_THREADS = 12
"""Each holds a batch on the GPU."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_KEEPING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: -1}
# glibc's settings cannot be read back. These are the values that it reaches by itself under torch.
_USUAL = {_M_MMAP_MAX: 65_536, _M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20}


class _Allocator:
    """Counts the callers that want glibc to keep freed memory, and restores its settings after the last."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
        self._keepers, self._lock = 0, threading.RLock()

    def add_keepers(self, count: int) -> None:
        if self._libc is None:
            return
        with self._lock:
            self._keepers += count
            for parameter, value in (_KEEPING if self._keepers else _USUAL).items():
                self._libc.mallopt(parameter, value)
            if not self._keepers:
                self._libc.malloc_trim(0)


_allocator = _Allocator()


def tune_process() -> None:
    """Tells glibc to keep freed memory. Otherwise every step maps and zeroes its activations afresh."""
    _allocator.add_keepers(1)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Like `tune_process`, but only within the block, after which the memory returns to the system."""
    _allocator.add_keepers(1)
    try:
        yield
    finally:
        _allocator.add_keepers(-1)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def loader_threads(device_type: str) -> int:
    """The number of threads that prepare images. On a CPU the network needs nearly all the cores."""
    cores = max(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    return max(cores // 8, 1) if device_type == "cpu" else min(max(cores - 1, 1), MOST_LOADER_THREADS)
