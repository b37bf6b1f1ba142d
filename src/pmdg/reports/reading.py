"""Finds the runs below some folders."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pmdg.errors import PmdgError
from pmdg.jobs import PLAN_FILE, Job
from pmdg.reports import domainbed, pmdg_runs
from pmdg.reports.records import Dataset, Record


@dataclass
class Collection:
    records: list[Record] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """A sentence for each folder that looks like a run and cannot be read."""


def read_runs(folders: Iterable[str | os.PathLike[str]]) -> Collection:
    roots = [Path(folder) for folder in folders]
    for root in roots:
        if not root.is_dir():
            raise PmdgError(f"{root} is not a folder. Name the folder of a sweep or of a run.")

    found = Collection()
    datasets: dict[str, Dataset] = {}
    # Finished runs first: they tell what the data of the unfinished ones is.
    for folder, names in sorted(_walk(roots), key=lambda entry: "result.json" not in entry[1]):
        try:
            found.records += _read(folder, names, datasets)
        except (PmdgError, OSError) as error:
            found.unreadable.append(f"{folder} is left out. {error}")
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            found.unreadable.append(
                f"{folder} is left out: its files are damaged or not a run's ({error!r})."
            )
    if not found.records:
        where = ", ".join(map(str, roots))
        raise PmdgError(
            " ".join([f"There are no runs of pmdg or DomainBed in {where}.", *found.unreadable[:1]])
        )
    return found


def _walk(roots: list[Path]) -> Iterator[tuple[Path, list[str]]]:
    """Each folder once, with the names of its files, however many links or roots lead to it."""
    seen = set()
    for root in roots:
        for folder, children, names in os.walk(root, followlinks=True):
            identity = os.stat(folder)  # noqa: PTH116
            if (identity.st_dev, identity.st_ino) in seen:
                children.clear()
                continue
            seen.add((identity.st_dev, identity.st_ino))
            children[:] = sorted(child for child in children if not child.startswith("."))
            yield Path(folder), names


def _read(folder: Path, names: list[str], datasets: dict[str, Dataset]) -> Iterable[Record]:
    job = Job(folder)
    if "result.json" in names:
        record = pmdg_runs.read_finished(job, job.plan if PLAN_FILE in names else None)
        datasets[record.config["data"]] = record.dataset
        return [record]
    if PLAN_FILE in names:
        return [pmdg_runs.read_plan(job, job.plan)]
    if "config.toml" in names and "metrics.jsonl" in names:
        return [pmdg_runs.read_broken(job, datasets)]
    return domainbed.read_results(folder) if domainbed.RESULTS_FILE in names else []
