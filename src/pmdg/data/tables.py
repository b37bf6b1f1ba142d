"""Listings with a row for each image: their columns, and CSV files."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from pmdg.data.columns import ColumnNames
from pmdg.data.findings import Findings
from pmdg.data.known import name_key
from pmdg.data.listing import PART_NAMES, Group, Groups, Part
from pmdg.errors import PmdgError, match_name

# In order of preference.
_IMAGE_COLUMNS = (
    "image",
    "img",
    "path",
    "image path",
    "file path",
    "filepath",
    "file",
    "filename",
    "file name",
)
_LABEL_COLUMNS = ("label", "class", "class name", "category", "labels")
_SEPARATORS = ",;\t|"
_MOST_ROWS_ABOVE_HEADER = 50
# The apostrophe that keeps a spreadsheet from running a cell as a formula.
_TEXT_MARK = re.compile(r"^'(?=\s*[=+\-@])")


@dataclass(frozen=True)
class Columns:
    image: str
    label: str
    domain: str | None
    split: str | None


def choose_columns(header: Sequence[str], named: ColumnNames) -> Columns | None:
    """None if the header lacks an image or a label column."""
    by_key = {name_key(name): name for name in header if name}
    image = next((by_key[key] for key in _IMAGE_COLUMNS if key in by_key), None)
    label = next((by_key[key] for key in _LABEL_COLUMNS if key in by_key), None)
    if image is None or label is None:
        return None
    domain = by_key.get("domain")
    if named.domain and (name_key(named.domain) in by_key or not named.are_optional):
        domain = match_name(named.domain, by_key.values(), "column")
        if domain in (image, label):
            raise PmdgError(f"The column {domain} cannot name the domain as well.")
    split = by_key.get("split")
    return Columns(image, label, domain, split if split != domain else None)


def group_of_row(cells: dict[str, str], columns: Columns, row: str, part: Part = Part.TRAIN) -> Group:
    """`row` is what a message calls it."""
    if columns.domain and not cells[columns.domain]:
        raise PmdgError(f"{row} has no {columns.domain}.")
    if columns.split and cells[columns.split]:
        try:
            part = PART_NAMES[match_name(cells[columns.split], PART_NAMES, "split")]
        except PmdgError as error:
            raise PmdgError(f"{row}: {error}") from None
    return Group(cells[columns.domain] if columns.domain else "", cells[columns.label], part)


def group_csv(path: Path, named: ColumnNames, findings: Findings) -> Groups:
    """Keys are paths, absolute or from the file's folder."""
    try:
        return _group_rows(path, path.read_text(encoding="utf-8-sig"), named, findings)
    except UnicodeDecodeError:
        raise PmdgError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise PmdgError(f"{path} is not a valid CSV file: {error}.") from None


def _group_rows(path: Path, text: str, named: ColumnNames, findings: Findings) -> Groups:
    separator, rows_above, header, columns = _find_header(path, text, named)
    keys = [name_key(name) for name in header]
    for name in filter(None, vars(columns).values()):
        if keys.count(name_key(name)) > 1:
            raise PmdgError(f"{path} has two columns called {name}.")
    groups: Groups = defaultdict(list)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for raw in islice(reader, rows_above + 1, None):
        values, row = [_TEXT_MARK.sub("", cell.strip()) for cell in raw], f"{path}, line {reader.line_num}"
        if not any(values) or values == header:
            continue
        if any(values[len(header) :]):
            raise PmdgError(
                f"{row} has more cells than the header. Put quotes around text with '{separator}'."
            )
        cells = defaultdict(str, zip(header, values, strict=False))
        if "\0" in cells[columns.image] or "\n" in cells[columns.image] + cells[columns.label]:
            raise PmdgError(f"{row} ends a path or label that spans several lines. Is a quote left open?")
        if not cells[columns.label]:
            findings.add("unlabelled", [f"{row}: {cells[columns.image]}"])
        elif not cells[columns.image]:
            raise PmdgError(f"{row} has a label but no {columns.image}.")
        else:
            groups[group_of_row(cells, columns, row)].append(path_key(cells[columns.image]))
    return groups


def path_key(path: str) -> str:
    return path.replace("\\", "/").removeprefix("./")


def _find_header(path: Path, text: str, named: ColumnNames) -> tuple[str, int, list[str], Columns]:
    lines = list(islice(io.StringIO(text), _MOST_ROWS_ABOVE_HEADER))
    for separator in _SEPARATORS:
        for number, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True)):
            header = [cell.strip() for cell in row]
            if columns := choose_columns(header, named):
                return separator, number, header, columns
    raise PmdgError(f"{path} needs a header row with the columns path and label, and optionally domain.")
