"""What a sweep adds to a run's folder: its plan, its state and its log."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from pmdg.files import write_text
from pmdg.runs import Run

State = Literal["finished", "running", "queued", "waiting", "interrupted", "failed"]
PLAN_FILE = "job.json"

# Long enough to outlast somebody who is only looking at the lock.
_SECONDS_TO_CLAIM = 1.0


@dataclass(frozen=True)
class Status:
    state: State
    cause: str = ""


@dataclass(frozen=True)
class Job(Run):
    """A run that a sweep has planned."""

    @property
    def plan_path(self) -> Path:
        return self.folder / PLAN_FILE

    @property
    def log_path(self) -> Path:
        return self.folder / "log.txt"

    @property
    def _status_path(self) -> Path:
        return self.folder / "status.json"

    @property
    def _slurm_path(self) -> Path:
        return self.folder / "slurm-job.txt"

    @property
    def plan(self) -> dict[str, Any]:
        return dict(json.loads(self.plan_path.read_bytes()))

    @property
    def status(self) -> Status:
        if self.finished:
            return Status("finished")
        if not self._status_path.exists():
            return Status("waiting")
        status = Status(**json.loads(self._status_path.read_bytes()))
        # A cluster's file system may not show one node's lock to another.
        if status.state == "running" and not self.slurm_job and not self._is_claimed():
            return Status("finished") if self.finished else Status("failed", "its process was killed")
        return status

    @property
    def slurm_job(self) -> str | None:
        return self._slurm_path.read_text().strip() if self._slurm_path.exists() else None

    def set_slurm_job(self, number: str | None) -> None:
        if number:
            write_text(self._slurm_path, f"{number}\n")
        else:
            self._slurm_path.unlink(missing_ok=True)

    def write_plan(self, plan: dict[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_text(self.plan_path, json.dumps(plan, indent=2) + "\n")

    def write_status(self, status: Status) -> None:
        write_text(self._status_path, json.dumps(vars(status)) + "\n")

    @contextmanager
    def claimed(self, seconds: float = _SECONDS_TO_CLAIM) -> Iterator[bool]:
        """Whether this process now holds the job. The system lets go of it if the process dies."""
        lock = FileLock(self.folder / ".job.lock")
        try:
            lock.acquire(timeout=seconds)
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def _is_claimed(self) -> bool:
        with self.claimed(seconds=0) as free:
            return not free
