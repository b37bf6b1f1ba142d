"""Reads one text listing as labelled files."""

from dataclasses import dataclass
from pathlib import Path

from pmdg.data.columns import ColumnNames
from pmdg.data.findings import Findings
from pmdg.data.tables.header import Columns, choose_columns
from pmdg.data.tables.locate import ImageFinder, path_key
from pmdg.data.tables.rows import Row, group_hint, labelled_rows
from pmdg.data.tables.text import read_table
from pmdg.data.tables.wilds import from_wilds
from pmdg.errors import PmdgError


@dataclass(frozen=True)
class ListedFiles:
    listing: str
    """The listing's path from the root, as are those of the rows."""
    rows: list[Row]
    columns: Columns
    is_predicted: bool
    """Written by `pmdg predict`."""
    findings: Findings


def read_listing(root: Path, listing: str, named: ColumnNames, finder: ImageFinder) -> ListedFiles:
    path, findings = root / listing, Findings()
    table, named = from_wilds(path, read_table(path, named), named)
    columns = choose_columns(table, named)
    for name in (columns.image, *columns.labels):
        for index, cell in enumerate(table.column(name)):
            if "\n" in cell or "\0" in cell:
                raise PmdgError(
                    f"{table.row_name(index)} ends a path or label that spans several lines. "
                    "Is a quote left open?"
                )
    rows = labelled_rows(table, columns, list(map(path_key, table.column(columns.image))), findings)
    is_predicted = list(table.header[:3]) == ["path", "label", "confidence"]
    if is_predicted:
        # With --top-k an image has several rows, the likeliest first.
        rows = list({row.image: row for row in reversed(rows)}.values())
    if not columns.has_usual_label and not named.label:
        findings.add("note", [f"The classes are read from the column {columns.labels[0]} of {listing}."])
    findings.add("note", group_hint(table, columns))
    return ListedFiles(listing, finder.locate(rows, listing), columns, is_predicted, findings)
