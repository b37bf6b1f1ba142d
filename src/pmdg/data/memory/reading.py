"""Opens data that a program holds as a listing."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import Any

from pmdg.data.columns import ColumnNames
from pmdg.data.findings import Findings
from pmdg.data.listing import IN_MEMORY, Listing, assemble
from pmdg.data.memory.records import Records, records_of
from pmdg.data.memory.store import MemoryStore
from pmdg.data.tables.header import choose_columns, choose_image_column
from pmdg.data.tables.rows import Row, by_annotation, labelled_rows
from pmdg.data.tables.table import Table, cell_text
from pmdg.data.tables.wilds import with_hospitals
from pmdg.errors import PmdgError
from pmdg.progress import progress

# Enough to notice a random flip at once. Rarer transforms are noticed when the images are decoded.
_SECOND_READS = 32


def open_memory(data: Any, named: ColumnNames) -> Listing:
    store, findings = MemoryStore(), Findings()
    rows = [row for records in records_of(data, named) for row in _read(records, named, store, findings)]
    if not rows:
        raise PmdgError("The data has no labelled images.")
    return assemble("data", IN_MEMORY, store, by_annotation(rows), findings)


def _read(records: Records, named: ColumnNames, store: MemoryStore, findings: Findings) -> list[Row]:
    """One pass, which keeps each record's text and no image."""
    keys: list[str] = []
    cells: dict[str, list[str | None]] = defaultdict(list)
    image_field = ""
    with progress(f"Reading {records.name}", None if records.is_stream else len(records.items)) as bar:
        for index, record in enumerate(records):
            if not index:
                image_field = _image_field(records, record, named)
                cells.update({name: [] for name in record if name != image_field})
            fetch = None if records.is_stream else partial(_field_of, records, index, image_field)
            keys.append(store.add(record.get(image_field), records.item_name(index), fetch))
            for name, column in cells.items():
                column.append(_text(record.get(name), name, records, index))
            bar.advance()
    if not keys:
        raise PmdgError(f"{records.name} is empty.")
    for key in islice(cycle(keys[:: len(keys) // _SECOND_READS + 1]), _SECOND_READS):
        store.check_unchanged(key)

    texts = {name: [cell or "" for cell in column] for name, column in cells.items() if None not in column}
    table = Table(records.name, [image_field, *cells], texts, records.item_name)
    table, named = with_hospitals(table, replace(named, image=image_field))
    rows = labelled_rows(table, choose_columns(table, named), keys, findings, records.part)
    if records.domain:
        return [row._replace(annotation=row.annotation._replace(domain=records.domain)) for row in rows]
    return rows


def _field_of(records: Records, index: int, name: str) -> Any:
    return records[index].get(name)


def _image_field(records: Records, record: Mapping[str, Any], named: ColumnNames) -> str:
    texts = {
        name: [os.fspath(value)] for name, value in record.items() if isinstance(value, str | os.PathLike)
    }
    with_images = [name for name, value in record.items() if _is_image(value)]
    # The image itself comes before the name of the file that it once was.
    header = with_images if with_images and not named.image else list(record)
    return choose_image_column(Table(records.name, header, texts, records.item_name, with_images), named)


def _is_image(value: Any) -> bool:
    is_encoded = isinstance(value, bytes) or (isinstance(value, Mapping) and "bytes" in value)
    return is_encoded or hasattr(value, "getbands") or getattr(value, "ndim", 0) > 1


def _text(value: Any, name: str, records: Records, index: int) -> str | None:
    """None for a value that is no single name or number."""
    if hasattr(value, "shape") and hasattr(value, "item"):
        if any(size != 1 for size in value.shape):
            return None
        value = value.item()
    if isinstance(value, list | tuple | Mapping) or _is_image(value):
        return None
    names = records.class_names.get(name)
    if names and isinstance(value, int | float) and value >= len(names):
        raise PmdgError(
            f"{records.item_name(index)} has the {name} {value}, but only {len(names)} are named."
        )
    return cell_text(value, names)
