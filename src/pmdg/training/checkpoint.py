"""The file from which a run resumes."""

import pickle
import zipfile
from pathlib import Path
from typing import IO, Any, cast

import torch

from pmdg.errors import PmdgError
from pmdg.files import atomic_write
from pmdg.runs import FORMAT, check_format
from pmdg.runtime.device import explaining_memory_errors

_MEMORY_REMEDY = "Close other programs, and repeat the command: it resumes from the last whole checkpoint."


class _ErrorKeepingFile:
    """Keeps a failed write from torch, which would report an internal error of its own, or abort."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.error: BaseException | None = None

    def write(self, data: bytes) -> int:
        if self.error is None:
            try:
                self._file.write(data)
            except (OSError, MemoryError, KeyboardInterrupt) as error:
                self.error = error
        return len(data)

    def flush(self) -> None:
        """The file is flushed when it is closed."""


def write_checkpoint(state: dict[str, Any], path: Path) -> None:
    """Streams the state to disk, so that saving needs no second copy of it in memory."""
    with explaining_memory_errors(_MEMORY_REMEDY), atomic_write(path) as partial, partial.open("wb") as file:
        stream = _ErrorKeepingFile(file)
        torch.save({"format": FORMAT} | state, cast(IO[bytes], stream))
        if stream.error:
            raise stream.error


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with explaining_memory_errors(_MEMORY_REMEDY):  # Which must not pass for damage.
            with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not check them.
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, RuntimeError, pickle.UnpicklingError) as error:
        raise PmdgError(f"{path} is damaged. Delete it to train this run again from step 0.") from error
    check_format(state.get("format"), path)
    return state
