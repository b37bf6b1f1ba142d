"""Camelyon17 and FMoW as WILDS publishes them, with DomainBed's domains."""

from dataclasses import replace
from pathlib import Path

from pmdg.data.columns import USUAL_COLUMNS, ColumnNames
from pmdg.data.published.known import FMOW_REGIONS
from pmdg.data.tables.table import Table
from pmdg.data.tables.text import read_table
from pmdg.errors import PmdgError

_CAMELYON_COLUMNS = {"center", "patient", "node", "slide"}
_PATCH_COLUMNS = ("patient", "node", "x_coord", "y_coord")
# What the copy on Hugging Face calls hospitals 0 to 4. Their numbers there may differ between its splits.
_CENTRE_NAMES = ("train-center1", "validation-center", "test-center", "train-center2", "train-center3")
_FMOW_COLUMNS = {"category", "country_code", "split"}
_FMOW_METADATA, _FMOW_COUNTRIES = "rgb_metadata.csv", "country_code_mapping.csv"


def from_wilds(path: Path, table: Table, named: ColumnNames) -> tuple[Table, ColumnNames]:
    """Adds the paths and domains that WILDS's metadata only implies. Other tables stay as they are."""
    if table.texts.keys() >= {*_PATCH_COLUMNS, "tumor", "center"} and "path" not in table.texts:
        paths = list(map(_patch_path, *map(table.column, _PATCH_COLUMNS)))
        table = _pooled(table, path=paths, label=table.column("tumor"))
        return _with_hospitals(table, named)
    if path.name == _FMOW_METADATA and _FMOW_COLUMNS.issubset(table.texts):
        return _with_regions(table, path.with_name(_FMOW_COUNTRIES)), named
    return table, named


def with_hospitals(table: Table, named: ColumnNames) -> tuple[Table, ColumnNames]:
    """For Camelyon17 from Hugging Face. Other tables stay as they are."""
    return _with_hospitals(table, named) if _CAMELYON_COLUMNS.issubset(table.texts) else (table, named)


def _with_hospitals(table: Table, named: ColumnNames) -> tuple[Table, ColumnNames]:
    numbers = {name: str(number) for number, name in enumerate(_CENTRE_NAMES)}
    hospitals = [f"hospital_{numbers.get(centre, centre)}" for centre in table.column("center")]
    table = replace(table, texts={**table.texts, "center": hospitals})
    return table, replace(named, domain=named.domain or "center", group=named.group or "patient")


def _patch_path(patient: str, node: str, x: str, y: str) -> str:
    slide = f"patient_{patient:0>3}_node_{node}"  # A spreadsheet drops the leading zeros.
    return f"patches/{slide}/patch_{slide}_x_{x}_y_{y}.png"


def _with_regions(table: Table, countries_file: Path) -> Table:
    if not countries_file.is_file():
        raise PmdgError(f"FMoW needs {countries_file}, which gives each country's region.")
    countries = read_table(countries_file, USUAL_COLUMNS)
    region_of = dict(zip(countries.column("alpha-3"), countries.column("region"), strict=True))
    domains = {name: f"region_{number}" for number, name in enumerate(FMOW_REGIONS)}
    # WILDS withholds the sequestered images, but their rows count in the names of the others.
    kept = [row for row, split in enumerate(table.column("split")) if split != "seq"]
    texts = {name: [cells[row] for row in kept] for name, cells in table.texts.items()}
    return _pooled(
        replace(table, texts=texts, row_name=lambda row: table.row_name(kept[row])),
        path=[f"images/rgb_img_{row}.png" for row in kept],
        domain=[domains.get(region_of.get(code, ""), domains["Other"]) for code in texts["country_code"]],
    )


def _pooled(table: Table, **added: list[str]) -> Table:
    """With more columns, and without WILDS's splits, because DomainBed makes its own."""
    texts = {name: cells for name, cells in table.texts.items() if name != "split"} | added
    return replace(table, header=list(texts), texts=texts)
