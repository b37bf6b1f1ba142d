"""Parquet files as Hugging Face writes them, with the images inside or given by path."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pmdg.data import cache
from pmdg.data.columns import ColumnNames
from pmdg.data.findings import Findings
from pmdg.data.listing import PART_NAMES, Groups, Part
from pmdg.data.stores import Blob, FileStore, Store, file_stamp
from pmdg.data.tables import Columns, choose_columns, group_of_row, path_key
from pmdg.errors import PmdgError, import_extra
from pmdg.progress import progress

_CAMELYON_COLUMNS = {"center", "patient", "node", "slide"}
_ROWS_PER_BATCH = 32


class _Shard:
    """One Parquet file."""

    def __init__(self, path: Path, named: ColumnNames) -> None:
        self.path = path
        parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
        with self._reporting_damage():
            self.file = parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        schema = self.file.schema_arrow
        self._is_camelyon = _CAMELYON_COLUMNS.issubset(schema.names)
        if self._is_camelyon and named.domain is None:
            named = ColumnNames("center")
        columns = choose_columns(schema.names, named)
        if columns is None:
            raise PmdgError(f"{path} needs the columns image and label. It has {', '.join(schema.names)}.")
        self.columns: Columns = columns
        self._leaves = {self.file.schema.column(i).path for i in range(len(self.file.schema))}
        self.holds_paths = "string" in str(schema.field(columns.image).type).partition("<")[0]
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        self._features = described.get("info", {}).get("features", {})

    def __len__(self) -> int:
        return int(self.file.metadata.num_rows)

    def rows(self) -> Iterator[dict[str, str]]:
        """Each row as text, with the image's file name, if it has one, in place of the image."""
        columns = self.columns
        named = [name for name in (columns.label, columns.domain, columns.split) if name]
        texts = {name: self._texts(name) for name in named}
        name_column = columns.image if self.holds_paths else f"{columns.image}.path"
        texts[columns.image] = self._texts(name_column) if name_column in self._leaves else [""] * len(self)
        return (dict(zip(texts, row, strict=True)) for row in zip(*texts.values(), strict=True))

    def images(self) -> Iterator[bytes]:
        with self._reporting_damage():
            for batch in self.file.iter_batches(_ROWS_PER_BATCH, columns=[self.columns.image]):
                for cell in batch.column(0).to_pylist():
                    content = cell.get("bytes") if isinstance(cell, dict) else cell
                    yield content if isinstance(content, bytes) else b""

    def _texts(self, column: str) -> list[str]:
        if column not in self._leaves:
            raise PmdgError(f"The column {column} of {self.path} must hold one name or number in each row.")
        with self._reporting_damage():
            values = self.file.read([column]).flatten().column(0).to_pylist()
        feature = self._features.get(column)
        names = feature.get("names") if isinstance(feature, dict) else None
        prefix = "hospital_" if self._is_camelyon and column == "center" else ""
        texts = {value: prefix + _text(value, names) for value in set(values)}
        return [texts[value] for value in values]

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        from pyarrow import ArrowException

        try:
            yield
        except (ArrowException, OSError) as error:
            raise PmdgError(f"{self.path} is not a whole Parquet file ({str(error).strip()})") from error


def _text(value: Any, names: list[str] | None) -> str:
    """Empty for no value, which Hugging Face writes as -1 and pandas as NaN."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if names and isinstance(value, int):
        return names[value] if 0 <= value < len(names) else ""
    return "" if value is None or value != value else str(value).strip()


class _PackedStore:
    """Parquet cannot fetch one row quickly, so the encoded images are copied, end to end, into the cache.

    A key is an image's file name, if it has one, then a tab and its row over all the files.
    """

    def __init__(self, shards: list[_Shard]) -> None:
        self._paths = [shard.path for shard in shards]
        self._first_rows = np.cumsum([0, *map(len, shards)])
        self._stamp = " ".join(map(file_stamp, self._paths))
        self._entry = cache.open_entry("unpacked", self.origin, self._stamp, lambda to: _pack(shards, to))
        self._blob = Blob(self._entry.folder / "images")
        self._offsets = np.load(self._entry.folder / "offsets.npy")

    @property
    def origin(self) -> str:
        return "\0".join(map(str, self._paths))

    def name(self, key: str) -> str:
        name, _, row = key.rpartition("\t")
        shard = np.searchsorted(self._first_rows, int(row), side="right") - 1
        return f"{self._paths[shard]}, row {int(row) - self._first_rows[shard]}" + (name and f" ({name})")

    def read(self, key: str) -> bytes:
        start, end = self._offsets[int(key.rpartition("\t")[2]) :][:2].tolist()
        return self._blob.read(start, end - start).tobytes()

    def stamp(self, keys: Sequence[str]) -> str:
        return " ".join([self._stamp, *keys])


def _pack(shards: list[_Shard], folder: Path) -> None:
    room, offsets = cache.room(), [0]
    cache.reserve(sum(shard.path.stat().st_size for shard in shards), room, shards[0].path)
    with (folder / "images").open("wb") as file, progress("Unpacking", sum(map(len, shards))) as bar:
        for shard in shards:
            for content in shard.images():
                cache.require_room(offsets[-1] + len(content), room, shard.path)
                offsets.append(offsets[-1] + file.write(content))
                bar.advance()
    np.save(folder / "offsets.npy", offsets)


def group_parquet(
    root: Path, paths: Sequence[Path], named: ColumnNames, findings: Findings
) -> tuple[Store, Groups]:
    """`paths` lie below `root`, and their names from there on may tell their splits."""
    shards = [_Shard(path, named) for path in paths]
    if len({(shard.columns, shard.holds_paths) for shard in shards}) > 1:
        raise PmdgError(f"The Parquet files in {root} have different columns. Give one dataset at a time.")
    groups: Groups = defaultdict(list)
    first_row = 0
    for shard in shards:
        words = re.findall("[a-z]+", shard.path.relative_to(root).as_posix().lower())
        part = next((PART_NAMES[word] for word in reversed(words) if word in PART_NAMES), Part.TRAIN)
        for number, cells in enumerate(shard.rows()):
            row, key = f"{shard.path}, row {number}", path_key(cells[shard.columns.image])
            if not shard.holds_paths:
                key += f"\t{first_row + number:012}"
            if cells[shard.columns.label]:
                groups[group_of_row(cells, shard.columns, row, part)].append(key)
            else:
                findings.add("unlabelled", [row])
        first_row += len(shard)
    return FileStore(root) if shards[0].holds_paths else _PackedStore(shards), groups
