"""Reads the class, domain, split and group from each row of a listing."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pmdg.data.findings import Findings
from pmdg.data.folders.names import PART_NAMES, Part
from pmdg.data.listing import Annotation, KeysByAnnotation
from pmdg.data.tables.header import ONE_HOT_MARKS, Columns, likely_group_column
from pmdg.data.tables.table import Table
from pmdg.errors import PmdgError, match_name

_ONE_CLASS_EACH = "pmdg needs one class for each image."
_JSON_CELL = re.compile(r'\[?\{"|\[["\'].*,')


class Row(NamedTuple):
    image: str
    """The path, id or key that stands for the image."""
    annotation: Annotation


def labelled_rows(
    table: Table, columns: Columns, images: list[str], findings: Findings, part: Part = Part.TRAIN
) -> list[Row]:
    """Rows without a label are reported and left out. `part` is for rows that name no split."""
    labels = table.column(columns.labels[0]) if len(columns.labels) == 1 else _one_hot_labels(table, columns)
    domains, splits, groups = (
        table.column(name) if name else [""] * len(labels)
        for name in (columns.domain, columns.split, columns.group)
    )
    parts = {"": part}
    rows = []
    for index, (image, label, split) in enumerate(zip(images, labels, splits, strict=True)):
        if not label:
            shown = table.texts.get(columns.image)
            findings.add("unlabelled", [table.row_name(index) + (f": {shown[index]}" if shown else "")])
            continue
        if not image:
            raise PmdgError(f"{table.row_name(index)} has a label but no {columns.image}.")
        if columns.domain and not domains[index]:
            raise PmdgError(f"{table.row_name(index)} has no {columns.domain}.")
        if _JSON_CELL.match(label):
            raise PmdgError(f"{table.row_name(index)} has several labels or a region. {_ONE_CLASS_EACH}")
        if split not in parts:
            parts[split] = _part_called(split, table.row_name(index))
        rows.append(Row(image, Annotation(domains[index], label, parts[split], groups[index])))
    return rows


def group_hint(table: Table, columns: Columns) -> list[str]:
    group = likely_group_column(table, columns)
    return [f"Add --group-column {group} to keep each {group} on one side of the split."] if group else []


def _part_called(split: str, row_name: str) -> Part:
    try:
        return PART_NAMES[match_name(split, PART_NAMES, "split")]
    except PmdgError as error:
        raise PmdgError(f"{row_name}: {error}") from None


def _one_hot_labels(table: Table, columns: Columns) -> list[str]:
    labels = [""] * len(table.column(columns.labels[0]))
    for name in columns.labels:
        if name.lower() == "unlabeled":  # Roboflow's column for images without a class.
            continue
        for index, mark in enumerate(table.column(name)):
            if ONE_HOT_MARKS[mark.lower()]:
                if labels[index]:
                    raise PmdgError(
                        f"{table.row_name(index)} marks both {labels[index]} and {name}. {_ONE_CLASS_EACH} "
                        "Remove such rows, or name one column with --label-column."
                    )
                labels[index] = name
    return labels


def by_annotation(rows: Iterable[Row]) -> KeysByAnnotation:
    annotated: KeysByAnnotation = defaultdict(list)
    for key, annotation in rows:
        annotated[annotation].append(key)
    return annotated
