"""`pmdg.sweep`: plans a grid of runs, and makes those that are not finished."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pmdg.errors import PmdgError
from pmdg.experiments import local, slurm
from pmdg.experiments.grid import Grid, make_grid
from pmdg.experiments.status import describe_run, mean_test, run_rows
from pmdg.jobs import Job
from pmdg.progress import progress, say
from pmdg.recipes import configure
from pmdg.reports.pmdg_runs import read_plan
from pmdg.reports.records import Record
from pmdg.reports.summary import data_frame

if TYPE_CHECKING:
    from pandas import DataFrame

    from pmdg.experiments.planning import SweepPlan


def sweep(
    *data: str | os.PathLike[str], out: str | os.PathLike[str], dry_run: bool = False, **options: Any
) -> "DataFrame":
    """Trains every combination of `options`, and returns one row per run, with its state and accuracy.

    `data` are datasets, or a sweep file in TOML. `options` are those of `pmdg sweep`, with underscores, and
    a list gives several values. Calling it again skips the finished runs and resumes the others.
    """
    _, records = run_grid(make_grid(data, options), Path(out), train=not dry_run, write=not dry_run)
    return data_frame(run_rows(records))


def run_grid(
    grid: Grid, out: Path, *, train: bool = True, write: bool = True
) -> tuple["SweepPlan", list[Record]]:
    """Returns the plan, and its runs as they are afterwards."""
    if out.exists() and not out.is_dir():
        raise PmdgError(f"{out} is a file. A sweep needs a folder.")
    device, on_slurm = _device_of(grid), grid.launch.launcher == "slurm"
    if on_slurm and train:
        slurm.check_available()

    with ExitStack() as stack:
        server = stack.enter_context(local.started_server()) if train and not on_slurm else None
        from pmdg.experiments import machine, planning  # They import torch, as the server is now doing.

        plan = planning.make_plan(grid, out, machine.usual_precision(device, on_slurm))
        in_queue = slurm.reconcile(plan.runs) if write else set()
        if write:
            plan.write()
        to_do = [job for job in plan.runs if not job.finished and job not in in_queue]
        if train:
            queued = f", {len(in_queue):,} in Slurm's queue" if in_queue else ""
            finished = len(plan.runs) - len(to_do) - len(in_queue)
            say(f"Runs in {out}: {finished:,} finished{queued}, {len(to_do):,} to make.")
        if server and to_do:
            _run_here(server, to_do, local.make_slots(machine.gpus(device), grid.launch.jobs))
        elif train and to_do:
            slurm.submit(to_do, slurm.sbatch_options(grid.launch.slurm, device), out)
            say(f"They are submitted. To follow them: pmdg status {out}")
    return plan, [read_plan(job, plan.description(job)) for job in plan.runs]


def _device_of(grid: Grid) -> str:
    devices = {configure(case.get("recipe"), device=case.get("device")).device.lower() for case in grid.cases}
    if len(devices) > 1:
        raise PmdgError("The cases of a sweep must share one device.")
    return devices.pop()


def _run_here(server: local.Server, jobs: Sequence[Job], slots: Sequence[local.Slot]) -> None:
    with progress("Sweep", len(jobs), "runs") as bar:

        def announce(job: Job) -> None:
            record = read_plan(job, job.plan)
            accuracy = mean_test(record)
            outcome = record.state if accuracy is None else f"{accuracy:.1f}% on the targets"
            cause = f": {record.cause}" if record.cause else ""
            say(f"{job.folder.name}  {describe_run(record)}: {outcome}{cause}")
            bar.advance()

        local.run_jobs(server, jobs, slots, announce)
