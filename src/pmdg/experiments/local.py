"""Runs a sweep on this machine."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from pmdg.errors import Interrupted, PmdgError
from pmdg.experiments.workers import Slot
from pmdg.jobs import Job
from pmdg.progress import say
from pmdg.runtime.process import usable_cores

Server = subprocess.Popen[str]


def make_slots(gpus: Sequence[str], jobs: int) -> list[Slot]:
    """`jobs` slots on each GPU, or without GPUs on the CPU. The slots share the cores equally."""
    devices: list[str | None] = [*gpus] * jobs if gpus else [None] * jobs
    cores = max(usable_cores() // len(devices), 1) if len(devices) > 1 else None
    return [Slot(device, cores) for device in devices]


@contextmanager
def started_server() -> Iterator[Server]:
    """Start it early: it imports torch while the caller plans."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "pmdg.experiments.server"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path)},  # noqa: PTH100
        start_new_session=True,  # Ctrl-C is for this process to pass on.
    ) as server:
        try:
            yield server
        finally:
            if server.poll() is None and os.name == "posix":
                os.killpg(server.pid, signal.SIGKILL)
            server.kill()


def run_jobs(
    server: Server, jobs: Sequence[Job], slots: Sequence[Slot], on_end: Callable[[Job], None]
) -> None:
    assert server.stdin and server.stdout
    for job in jobs:
        job.set_slurm_job(None)
    try:
        with suppress(BrokenPipeError):  # If it has died, its exit code says so below.
            request = {"folders": [str(job.folder.resolve()) for job in jobs], "slots": slots}
            print(json.dumps(request), file=server.stdin, flush=True)
        for place in server.stdout:
            on_end(jobs[int(place)])
    except KeyboardInterrupt as stop:
        say("Stopping: the runs are saving checkpoints. A second Ctrl-C ends them at once.")
        server.stdin.close()
        server.wait()
        number = getattr(stop, "signal_number", signal.SIGINT)
        raise Interrupted("Stopped. The same command resumes the sweep.", number) from None
    if server.wait():
        raise PmdgError("The process that starts the runs was stopped. The same command resumes the sweep.")
