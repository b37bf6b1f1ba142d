"""Tables 1 and 3: each method's accuracy on each dataset, beside the published figure."""

import csv
from functools import cache
from pathlib import Path

from pmdg.experiments.studies.outcomes import Contender, Exhibit, Outcomes
from pmdg.reports.tables import Cell, Table, row_cells

PAPER_DATASETS = ("VLCS", "PACS", "OfficeHome", "TerraIncognita")

_BASELINE_NOTE = (
    "ERM on MU, AM, CM, IM, RA, RC or TA alone is the paper's baseline Mixup, AugMix, CutMix, IPMix, "
    "RandAugment, RandConv or TrivialAugment."
)
_PUBLISHED_NOTE = (
    "The paper's figures are from Enomoto (arXiv 2505.23173). It does not name its ViT, and its MU and CM "
    "pseudo-domains keep only the first image's label, where pmdg mixes the labels."
)


@cache
def published() -> dict[tuple[str, ...], dict[str, str]]:
    """As the paper prints them, by backbone, algorithm and pseudo-domains."""
    with Path(__file__).with_name("published.csv").open(encoding="utf-8") as file:
        return {
            (row["backbone"], row["algorithm"], row["pseudo_domains"]): row for row in csv.DictReader(file)
        }


def accuracy_tables(outcomes: Outcomes, title: str) -> Exhibit:
    backbones = dict.fromkeys(entry.backbone for entry in outcomes.entries)
    return Exhibit([_table(outcomes, name, f"{title}, {name}") for name in backbones], outcomes.rows())


def _table(outcomes: Outcomes, backbone: str, title: str) -> Table:
    entries = sorted((entry for entry in outcomes.entries if entry.backbone == backbone), key=_paper_order)
    comparable = [dataset for dataset in outcomes.datasets if not outcomes.departures[dataset]]
    if sorted(comparable) == sorted(outcomes.datasets) == sorted(PAPER_DATASETS):
        comparable.append("Avg")
    notes = [_BASELINE_NOTE]
    notes.append(
        _PUBLISHED_NOTE if comparable else "The paper's figures stand beside ours only under its protocol."
    )

    columns = [*outcomes.datasets, "Avg", "Seeds"]
    header = [name for column in columns for name in (column, *[f"{column}, paper"] * (column in comparable))]
    table = Table(title, ["Algorithm", "Pseudo-domains", *header], 2, notes=notes + outcomes.notes(entries))
    for entry in entries:
        theirs = published().get(entry[:3], {})
        ours = row_cells([outcomes.score(entry, dataset) for dataset in outcomes.datasets])
        cells = []
        for column, cell in zip(columns, ours, strict=True):
            cells += [cell, Cell(theirs.get(column, ""))] if column in comparable else [cell]
        table.add_row([entry.algorithm, entry.pseudo_domains], cells)
    return table


def _paper_order(entry: Contender) -> tuple[bool, str]:
    """The baselines as they come, then PMDG by algorithm."""
    is_pmdg = "+" in entry.pseudo_domains
    return is_pmdg, entry.algorithm if is_pmdg else ""
