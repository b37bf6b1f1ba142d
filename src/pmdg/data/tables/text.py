"""Reads CSV files, JSON Lines and `path number` split files as tables."""

import csv
import io
import json
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from pmdg.data.columns import ColumnNames
from pmdg.data.folders.names import part_in
from pmdg.data.folders.scan import has_image_suffix
from pmdg.data.tables.header import header_score
from pmdg.data.tables.locate import path_key
from pmdg.data.tables.table import Table, cell_text
from pmdg.errors import PmdgError

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
SPLIT_FILE_SUFFIXES = (".txt", ".lst", ".list")

_SEPARATORS = ",;\t|"
_MOST_ROWS_ABOVE_HEADER = 50
# The apostrophe that keeps a spreadsheet from running a cell as a formula.
_TEXT_MARK = re.compile(r"^'(?=\s*[=+\-@])")


def read_table(path: Path, named: ColumnNames) -> Table:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".jsonl":
            return _read_json_lines(path, text)
        is_split_file = path.suffix.lower() in SPLIT_FILE_SUFFIXES
        if header := _find_header(text, named, needs_usual_names=is_split_file):
            return _read_csv(path, text, *header)
    except UnicodeDecodeError:
        raise PmdgError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise PmdgError(f"{path} is not a valid CSV file: {error}.") from None
    if is_split_file and (table := _read_split_file(path, text)):
        return table
    raise PmdgError(f"{path} needs a header row with the columns path and label, and optionally domain.")


def _find_header(text: str, named: ColumnNames, needs_usual_names: bool) -> tuple[str, int] | None:
    """The separator and the number of rows above the header, which is the row most like one."""
    lines = list(islice(io.StringIO(text), _MOST_ROWS_ABOVE_HEADER))
    candidates: dict[tuple[str, int], tuple[int, int]] = {}
    for separator in _SEPARATORS:
        for number, row in enumerate(csv.reader(lines, delimiter=separator, skipinitialspace=True)):
            cells = [cell.strip() for cell in row if cell.strip()]
            if any(map(_is_image_file, cells)) and candidates:
                break
            score = header_score(cells, named)
            if len(cells) > 1 and not any(map(_is_image_file, cells)) and (score or not needs_usual_names):
                candidates[separator, number] = (score, sum(any(map(str.isalpha, cell)) for cell in cells))
    return max(candidates, key=candidates.__getitem__, default=None)


def _read_csv(path: Path, text: str, separator: str, rows_above: int) -> Table:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    header = [cell.strip() for cell in next(islice(reader, rows_above, None))]
    columns: list[list[str]] = [[] for _ in header]
    lines = []
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise PmdgError(
                f"{path}, line {reader.line_num} has more cells than the header. "
                f"Put quotes around text with '{separator}'."
            )
        for column, cell in zip(columns, cells + [""] * len(header), strict=False):
            column.append(_TEXT_MARK.sub("", cell) if cell.startswith("'") else cell)
        lines.append(reader.line_num)
    return _table(path, header, dict(zip(header, columns, strict=True)), lines)


def _read_json_lines(path: Path, text: str) -> Table:
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                records[number] = dict(json.loads(line))
        except (ValueError, TypeError):
            raise PmdgError(f"{path}, line {number} is not a JSON object.") from None
    header = list({name: None for record in records.values() for name in record})
    texts = {
        name: [cell_text(record.get(name)) for record in records.values()]
        for name in header
        if not any(isinstance(record.get(name), list | dict) for record in records.values())
    }
    return _table(path, header, texts, list(records))


def _read_split_file(path: Path, text: str) -> Table | None:
    """Lines of a path, white space and a class. None if no line is like that."""
    images: list[str] = []
    labels: list[str] = []
    lines = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        image, label = [line, ""] if _is_image_file(line) else [*line.rsplit(maxsplit=1), ""][:2]
        if _is_image_file(image) or (label.removeprefix("-").isdecimal() and len(image.split()) == 1):
            images.append(path_key(image))
            labels.append("" if label == "-1" else label)
            lines.append(number)
        elif lines:
            raise PmdgError(f"{path}, line {number} is not a path followed by a class.")
    if not any(labels):
        return None
    texts = {"path": images, "label": labels} | _names_from_folders(images, labels)
    return _table(path, list(texts), texts, lines)


def _names_from_folders(images: list[str], numbers: list[str]) -> dict[str, list[str]]:
    """Where each number has a folder of its own, that names the class, and the folder above it the domain."""
    folders = [["", "", *image.split("/")[:-1]] for image in images]
    pairs = {(number, own[-1]) for number, own in zip(numbers, folders, strict=True) if number}
    names = dict(pairs)
    is_one_to_one = 1 < len(pairs) == len(names) == len(set(names.values()))
    if not is_one_to_one or not all(number.isdecimal() and name for number, name in pairs):
        return {}
    columns = {"label": [names.get(number, "") for number in numbers]}
    domains = [own[-2] for own in folders]
    if len(set(domains)) > 1 and all(domain and part_in(domain) is None for domain in set(domains)):
        columns["domain"] = domains
    return columns


def _is_image_file(cell: str) -> bool:
    return "." in cell and has_image_suffix(cell)


def _table(path: Path, header: Sequence[str], texts: dict[str, list[str]], lines: list[int]) -> Table:
    return Table(str(path), header, texts, lambda row: f"{path}, line {lines[row]}")
