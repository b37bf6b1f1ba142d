"""Runs a sweep as Slurm job arrays, through submitit."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pmdg.errors import PmdgError, import_extra
from pmdg.experiments.workers import Slot, supervise
from pmdg.jobs import Job, Status
from pmdg.settings import convert

_LARGEST_ARRAY = 1000  # Slurm's MaxArraySize is 1,001 unless a site changes it.
_MOST_TIME_LIMITS = 50
_DEFAULTS = {"job_name": "pmdg", "time": "240", "cpus_per_task": "8"}
_GPU_OPTIONS = {"gres", "gpus", "gpus_per_node", "gpus_per_task"}
# submitit must know these itself. Any other name goes to sbatch as it is.
_SUBMITIT_NUMBERS = ("time", "array_parallelism", "signal_delay_s")


@dataclass(frozen=True)
class Task:
    """What a node runs. Training has a process of its own, so that its death can be recorded."""

    job: Job

    def __call__(self) -> None:
        if not supervise([self.job], [Slot()]) or self.job.status.state != "interrupted":
            if (status := self.job.status).state == "failed":
                raise PmdgError(status.cause)  # So that Slurm, too, lists the job as failed.
            return
        self.job.write_status(Status("queued"))
        # A job that Slurm has cancelled, or has requeued by itself, is no longer RUNNING. One that still
        # is was warned of its time limit or of pre-emption, and submitit's handler requeues it.
        if _squeue("--format=%T", f"--jobs={self._slurm_job()}") == ["RUNNING"]:
            signal.raise_signal(signal.SIGUSR2)

    def checkpoint(self) -> Any:
        """submitit requeues only what has this method. The state is in the run's folder."""
        return _submitit().helpers.DelayedSubmission(self)

    __submitit_checkpoint__ = checkpoint  # The name in submitit's manual. Release 1.5 requeues by the other.

    @staticmethod
    def _slurm_job() -> str:
        return str(_submitit().JobEnvironment().job_id)


def check_available() -> None:
    _submitit()
    if not shutil.which("sbatch"):
        raise PmdgError("--launcher slurm needs Slurm's sbatch, which is not on this machine's PATH.")


def sbatch_options(given: Mapping[str, str], device: str) -> dict[str, str]:
    options = _DEFAULTS | {name.lower().replace("-", "_"): value for name, value in given.items()}
    if device != "cpu" and not _GPU_OPTIONS & options.keys():
        options["gpus_per_node"] = "1"
    return options


def submit(jobs: Sequence[Job], options: Mapping[str, str], out: Path) -> None:
    submitit = _submitit()
    numbers = {
        name: convert(options[name], int, f"slurm.{name}{' (minutes)' * (name == 'time')}")
        for name in _SUBMITIT_NUMBERS
        if name in options
    }
    # As text, "true" would be taken for the value of a flag such as --exclusive.
    flags = {name: value.lower() == "true" or value for name, value in options.items() if name not in numbers}
    executor = submitit.SlurmExecutor(out.resolve() / "slurm", max_num_timeout=_MOST_TIME_LIMITS)
    executor.update_parameters(
        **numbers,
        stderr_to_stdout=True,
        # Since Slurm 22.05, srun does not inherit it from sbatch.
        srun_args=[f"--cpus-per-task={options['cpus_per_task']}"],
        additional_parameters={"requeue": True} | flags,
    )
    for start in range(0, len(jobs), _LARGEST_ARRAY):
        _submit_array(executor, jobs[start : start + _LARGEST_ARRAY], options)


def _submit_array(executor: Any, jobs: Sequence[Job], options: Mapping[str, str]) -> None:
    for job in jobs:  # Before the submission, as a job may start at once.
        job.set_slurm_job(None)
        job.write_status(Status("queued"))
    try:
        submitted = executor.submit_array([Task(Job(job.folder.resolve())) for job in jobs])
    except _submitit().core.utils.FailedJobError as error:
        for job in jobs:
            job.write_status(Status("waiting"))
        asked = " ".join(f"--slurm.{name} {value}" for name, value in options.items())
        reason = " ".join(str(error).split())
        raise PmdgError(f"Slurm refused {asked}. Without GPUs, add --device cpu. {reason}") from error
    for job, slurm_job in zip(jobs, submitted, strict=True):
        job.set_slurm_job(slurm_job.job_id)


def reconcile(jobs: Iterable[Job]) -> set[Job]:
    """Returns the jobs that Slurm still holds, and marks as failed those it dropped without a word."""
    submitted = {job: number for job in jobs if not job.finished and (number := job.slurm_job)}
    if not submitted or not shutil.which("squeue"):
        return set()
    in_queue = set(_squeue("--me", "--array", "--format=%i"))
    for job, number in submitted.items():
        if number not in in_queue and job.status.state in ("queued", "running"):
            job.write_status(Status("failed", "its Slurm job was cancelled or killed"))
    return {job for job, number in submitted.items() if number in in_queue}


def _squeue(*options: str) -> list[str]:
    # A user's SQUEUE_STATES and the like would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    command = ["squeue", "--noheader", "--all", *options]
    answer = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if answer.returncode:
        raise PmdgError(f"Cannot ask Slurm for its jobs: {answer.stderr.strip()}")
    return answer.stdout.split()


def _submitit() -> Any:
    return import_extra("submitit", "slurm", "Running on Slurm")
