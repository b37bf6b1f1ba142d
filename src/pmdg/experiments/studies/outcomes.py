"""What a study's runs scored, and what a study makes of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from pmdg.errors import PmdgError
from pmdg.reports.layout import ERROR_NOTE, dataset_titles, notes_on
from pmdg.reports.methods import group_methods
from pmdg.reports.records import Record
from pmdg.reports.scores import Comparison, SeedScores, compare
from pmdg.reports.selection import SOURCE_VALIDATION
from pmdg.reports.summary import score_columns
from pmdg.reports.tables import Table


class Contender(NamedTuple):
    """One method of a study."""

    backbone: str
    algorithm: str
    pseudo_domains: str
    max_train_images: int | None
    real_sources: bool


@dataclass
class Exhibit:
    tables: list[Table]
    rows: list[dict[str, Any]]
    """The same figures for a CSV file."""
    figure: Figure | None = None


@dataclass
class Outcomes:
    """Both lists are in the order of the study."""

    entries: list[Contender]
    datasets: list[str]
    comparisons: dict[tuple[Contender, str], Comparison]
    """Each holds the result of one method."""
    departures: dict[str, list[str]] = field(default_factory=dict)
    """For each dataset, how its runs depart from the paper's protocol."""

    def score(self, entry: Contender, dataset: str) -> SeedScores:
        return self.comparisons[entry, dataset].results[0].average

    def notes(self, entries: Iterable[Contender]) -> list[str]:
        comparisons = [self.comparisons[entry, dataset] for entry in entries for dataset in self.datasets]
        notes = [
            f"On {dataset} this is not the paper's protocol: {'; '.join(departures)}."
            for dataset, departures in self.departures.items()
            if departures
        ]
        return [*notes_on(comparisons, SOURCE_VALIDATION), *notes, ERROR_NOTE]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"dataset": dataset} | entry._asdict() | score_columns(self.score(entry, dataset))
            for entry in self.entries
            for dataset in self.datasets
        ]


def collect(records: Sequence[Record]) -> Outcomes:
    groups = defaultdict(list)
    for record in records:
        backbone, images = record.settings["backbone"], record.settings.get("max_train_images")
        entry = Contender(backbone, record.algorithm, record.pseudo_domains, images, len(record.sources) > 1)
        groups[entry, record.dataset].append(record)

    found = {}
    for (entry, dataset), own in groups.items():
        comparisons = compare(group_methods(own), SOURCE_VALIDATION)
        if not comparisons:
            raise PmdgError(f"A study needs datasets with several domains, and {dataset.name} has one.")
        if len(comparisons) > 1 or len(comparisons[0].results) > 1:
            raise PmdgError("A study takes one value for each setting. For several, use `pmdg sweep`.")
        found[entry, dataset] = comparisons[0]
    titles = dataset_titles(found.values())
    by_title = {(entry, titles[comparison]): comparison for (entry, _), comparison in found.items()}
    entries = list(dict.fromkeys(entry for entry, _ in by_title))
    return Outcomes(entries, list(dict.fromkeys(title for _, title in by_title)), by_title)
