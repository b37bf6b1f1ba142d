"""The state of a sweep's runs, as rows."""

import os
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

from pmdg.experiments import slurm
from pmdg.jobs import PLAN_FILE, Job
from pmdg.reports.methods import group_methods
from pmdg.reports.reading import read_runs
from pmdg.reports.records import Record


def current_records(folder: str | os.PathLike[str]) -> list[Record]:
    """Every run below `folder`, after asking Slurm about those that it was given."""
    slurm.reconcile(Job(path.parent) for path in Path(folder).rglob(PLAN_FILE))
    return read_runs([folder]).records


def run_rows(records: Iterable[Record]) -> list[dict[str, Any]]:
    """`settings` holds what tells a run from the others. Accuracies are in percent."""
    records = list(records)
    variants = {
        record: method.label.variant for method in group_methods(records) for record in method.records()
    }
    return [
        {
            "folder": str(record.folder),
            "state": record.state,
            "cause": record.cause,
            "dataset": record.dataset.name,
            "source": "+".join(record.sources),
            "target": "+".join(record.targets),
            "algorithm": record.algorithm,
            "pseudo_domains": record.pseudo_domains,
            "backbone": record.settings.get("backbone"),
            "settings": variants.get(record, ""),
            "seed": record.seed,
            "hparams_seed": record.hparams_seed,
            "validation": 100 * record.kept.validation if record.kept else None,
            "test": mean_test(record),
        }
        for record in records
    ]


def mean_test(record: Record) -> float | None:
    return 100 * fmean(record.kept.test.values()) if record.kept and record.kept.test else None


def describe_run(record: Record) -> str:
    others = len(record.dataset.domains) - len(record.sources)
    targets = f" to {'+'.join(record.targets)}" if 0 < len(record.targets) != others else ""
    draw = f", draw {record.hparams_seed}" if record.hparams_seed else ""
    return (
        f"{record.algorithm} on {record.pseudo_domains}, {record.dataset.name} "
        f"from {'+'.join(record.sources)}{targets}, seed {record.seed}{draw}"
    )
