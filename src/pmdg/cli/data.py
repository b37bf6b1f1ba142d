"""`pmdg data`: check a dataset, download one, clear the cache."""

import json as json_module
from typing import TYPE_CHECKING

from pmdg.cli.tables import print_table
from pmdg.data.columns import ColumnNames
from pmdg.errors import match_name

if TYPE_CHECKING:
    from pmdg.data.survey import Survey

_ITEMS_PER_FINDING = 20


def check(
    data: str,
    /,
    *,
    domain_column: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    json: bool = False,
) -> None:
    """Count a dataset's images by domain and class, and show what is wrong with it.

    Parameters
    ----------
    data
        A folder of images, an archive, a Parquet or CSV listing, or a known name such as pacs.
    domain_column
        The column of a Parquet or CSV listing that names the domain.
    image_column
        The column of a listing that holds or names the image.
    label_column
        The column of a listing that names the class.
    group_column
        The column of a listing that names a patient, product or the like.
    json
        Print JSON, with every finding in full.
    """
    from pmdg.data.survey import survey

    found = survey(data, ColumnNames(domain_column, image_column, label_column, group_column))
    if json:
        print(json_module.dumps({**vars(found), "findings": found.findings.details()}, indent=2))
    else:
        _print_survey(found)


def _print_survey(found: "Survey") -> None:
    from pmdg.data.findings import section

    totals = [sum(counts.values()) for counts in found.images.values()]
    print(f"{found.name}: {sum(totals):,} images, fingerprint {found.fingerprint}")
    rows = [[name, *(f"{counts[name]:,}" for counts in found.images.values())] for name in found.classes]
    rows.append([f"all {len(found.classes):,}", *(f"{total:,}" for total in totals)])
    print_table(["class", *found.images], rows, numeric=range(1, len(totals) + 1))
    for domain, sizes in found.splits.items():
        print(f"{domain} has its own splits: " + ", ".join(f"{part} {n:,}" for part, n in sizes.items()))
    for kind, items in found.findings.details().items():
        most = len(items) if kind in ("unreadable", "truncated") else _ITEMS_PER_FINDING
        print("", *section(kind, items, most, "--json lists them all"), sep="\n")
    if not found.findings.counts():
        print("No problems found.")


def get(name: str, /) -> None:
    """Download a known dataset and verify it. `pmdg train NAME` does the same when it has to.

    Parameters
    ----------
    name
        One of `pmdg list datasets`, or `styles` for the paintings that style transfer uses.
    """
    from pmdg.data.published.known import KNOWN_DATASETS

    name = match_name(name, [*KNOWN_DATASETS, "styles"], "dataset")
    if name == "styles":
        from pmdg.transforms.networks.styles import download_styles

        print(f"The style images are in {download_styles()}")
        return

    from pmdg.data.published.fetch import open_known

    listing = open_known(name, ColumnNames())
    rows = [[domain.name, f"{len(domain.keys):,}"] for domain in listing.domains.values()]
    print_table(["domain", "images"], rows, numeric=[1])
    for line in listing.findings.summary():
        print(line)
    print(f"{name} is ready. Next: pmdg train {name} --source DOMAIN --out RUN")


def clear(*, downloads: bool = False, dry_run: bool = False) -> None:
    """Remove decoded images, unpacked archives and features from the cache. They are rebuilt when needed.

    Your own files, and anything that a running job uses, stay.

    Parameters
    ----------
    downloads
        Also remove the datasets that pmdg downloaded.
    dry_run
        Only show the sizes.
    """
    from pmdg.data import cache
    from pmdg.data.published import fetch
    from pmdg.files import cache_folder

    def sizes() -> dict[str, int]:
        downloaded = sum(map(cache.size_of, fetch.download_folders()))
        features = sum(path.stat().st_size for path in cache.feature_files())
        by_kind = {title: cache.usage(kind) for kind, title in cache.KINDS.items()}
        return by_kind | {"features": features, "downloads": downloaded}

    before = sizes()
    if not dry_run:
        cache.clear()
        if downloads:
            fetch.remove_downloads()
    print(f"Cache: {cache_folder('')} (limit {cache.limit() / 1e9:g} GB, not counting downloads)")
    rows = [[title, _megabytes(before[title] - kept), _megabytes(kept)] for title, kept in sizes().items()]
    print_table(["content", "removed", "kept"], rows, numeric=[1, 2])
    if not dry_run and any(map(cache.usage, cache.KINDS)):
        print("Running jobs are using what was kept.")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
