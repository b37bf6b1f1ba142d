"""`pmdg sweep` and `pmdg status`."""

import shlex
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Group, Parameter

from pmdg.cli.options import config_options
from pmdg.cli.tables import print_table
from pmdg.config import option_names
from pmdg.experiments.grid import SINGLE_SETTINGS, make_grid

if TYPE_CHECKING:
    from pmdg.reports.records import Record

_LAUNCHING = Group.create_ordered("Launching")
Datasets = Annotated[list[str] | None, Parameter(name="DATA")]
Names = Annotated[list[str] | None, Parameter(consume_multiple=True)]
Seeds = Annotated[list[int] | None, Parameter(name=["--seeds", "--seed"], consume_multiple=True)]
Launcher = Annotated[str | None, Parameter(group=_LAUNCHING, help="local (the default) or slurm.")]
Jobs = Annotated[
    int | None,
    Parameter(group=_LAUNCHING, help="Runs at once on each GPU or, without GPUs, on the CPU. Default: 1."),
]
SlurmOptions = Annotated[
    dict[str, str] | None,
    Parameter(group=_LAUNCHING, help="Any option of sbatch, as in --slurm.partition gpu --slurm.time 240."),
]

_MOST_LISTED = 5


@config_options(several=[name for name in option_names() if name not in SINGLE_SETTINGS], without=["seed"])
def sweep(
    data: Datasets = None,
    /,
    *,
    out: Path,
    recipe: str | None = None,
    source: Names = None,
    seeds: Seeds = None,
    leave_one_out: bool | None = None,
    search: int | None = None,
    cross_validate: bool | None = None,
    dry_run: bool = False,
    launcher: Launcher = None,
    jobs: Jobs = None,
    slurm: SlurmOptions = None,
    **options: Any,
) -> None:
    """A grid of runs: the options of `pmdg train`, with several values each.

    Running the same command again skips the finished runs and resumes the others.

    Parameters
    ----------
    data
        Datasets, or a sweep file in TOML, which options override.
    out
        The folder for the runs.
    recipe
        The settings that every run starts from: a name from `pmdg list recipes`, or a TOML file.
    source
        One run from each. a+b trains one run on both. Default: every domain.
    seeds
        Default: 0 1 2.
    leave_one_out
        Train on all domains but one, for each domain or each --target.
    search
        Try this many hyperparameter settings: the defaults, then DomainBed's random draws.
    cross_validate
        Add the runs that `pmdg report --selection leave-one-out` needs.
    dry_run
        List the runs, and make none.
    """
    options |= {"recipe": recipe, "source": source, "seeds": seeds, "search": search}
    options |= {"leave_one_out": leave_one_out, "cross_validate": cross_validate}
    grid = make_grid(data or [], options | {"launcher": launcher, "jobs": jobs, "slurm": slurm})

    from pmdg.experiments.sweeps import run_grid

    _, records = run_grid(grid, out, train=not dry_run, write=not dry_run)
    if dry_run:
        print_runs(records)
        return
    print_status(records)
    print(f"For the tables: {shlex.join(['pmdg', 'report', str(out)])}")
    exit_on_failure(records)


def status(folder: Annotated[Path, Parameter(name="DIR")], /, *, runs: bool = False) -> None:
    """How far a sweep has come, and why runs failed.

    Parameters
    ----------
    folder
        The sweep's folder.
    runs
        List every run.
    """
    from pmdg.experiments.status import current_records

    (print_runs if runs else print_status)(current_records(folder))


def print_runs(records: Sequence["Record"]) -> None:
    from pmdg.experiments.status import run_rows
    from pmdg.reports.summary import count_states

    columns = ["state", "dataset", "source", "target", "algorithm", "pseudo_domains", "settings", "seed"]
    rows = run_rows(records)
    columns += ["hparams_seed"] * any(row["hparams_seed"] for row in rows)
    columns = [column for column in columns if any(row[column] != "" for row in rows)]
    print_table(
        ["Folder", *(column.replace("_", "-").capitalize() for column in columns)],
        [[Path(row["folder"]).name, *(str(row[column]) for column in columns)] for row in rows],
    )
    print(count_states(records))


def print_status(records: Sequence["Record"]) -> None:
    from pmdg.experiments.status import describe_run
    from pmdg.reports.summary import count_states

    print(count_states(records))
    groups = defaultdict(list)
    for record in records:
        if record.state in ("running", "failed"):
            groups["Running:" if record.state == "running" else f"Failed: {record.cause}"].append(record)
    for heading, own in groups.items():
        print(f"\n{heading}")
        for record in own[:_MOST_LISTED]:
            step = f", evaluated at step {record.curve[-1].step:,}" if record.curve else ""
            print(f"  {describe_run(record)}{step}: {record.folder / 'log.txt'}")
        if len(own) > _MOST_LISTED:
            print(f"  and {len(own) - _MOST_LISTED:,} more")


def exit_on_failure(records: Sequence["Record"]) -> None:
    if any(record.state == "failed" for record in records):
        sys.exit(1)
