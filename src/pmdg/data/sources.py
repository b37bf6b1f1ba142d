"""Turns what a user gives as DATA into a listing."""

import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from pmdg.data.columns import USUAL_COLUMNS, ColumnNames
from pmdg.data.forms import open_path
from pmdg.data.listing import Listing
from pmdg.data.memory.reading import open_memory
from pmdg.data.published.fetch import open_known
from pmdg.data.published.known import KNOWN_DATASETS
from pmdg.errors import PmdgError, match_name


class _Indexed(Protocol):
    def __getitem__(self, index: Any, /) -> Any: ...


Data: TypeAlias = str | os.PathLike[str] | Iterable[Any] | _Indexed | Mapping[str, "Data"]
"""A path or known name; `(image, label)` pairs, a torch or Hugging Face dataset or a data frame; or a mapping
from domain to data of the second kind."""


def list_domains(data: Data, domain_column: str | None = None) -> tuple[str, tuple[str, ...]]:
    """The dataset's name and its domains, without decoding an image file.

    Parameters
    ----------
    data
        A path, a known name, or data in memory.
    domain_column
        The column of a listing that names the domain.

    Examples
    --------
    >>> list_domains("pacs")
    ('PACS', ('art_painting', 'cartoon', 'photo', 'sketch'))
    """
    listing = open_listing(data, ColumnNames(domain_column))
    return listing.name, tuple(listing.domains)


def open_listing(data: Data, named: ColumnNames = USUAL_COLUMNS) -> Listing:
    """A path that exists comes before a known name."""
    if not isinstance(data, str | os.PathLike):
        return open_memory(data, named)
    text = os.fspath(data)
    if not text:
        raise PmdgError("No data is given. Name a folder of images, a listing or a known dataset.")
    path = Path(text).expanduser()
    if path.exists():
        # A linked file keeps its own name and folder: Hugging Face's cache links to nameless blobs.
        return open_path(path.resolve() if path.is_dir() else path.parent.resolve() / path.name, named)
    try:
        name = match_name(text, KNOWN_DATASETS, "dataset")
    except PmdgError:
        siblings = [str(other) for other in path.parent.iterdir()] if path.parent.is_dir() else []
        choices = {choice.casefold(): choice for choice in (*siblings, *KNOWN_DATASETS)}
        nearest = get_close_matches(
            str(path).casefold(), choices, n=1, cutoff=1 - 0.3 * len(path.name) / len(str(path))
        )
        hint = f" Did you mean {choices[nearest[0]]}?" if nearest else ""
        raise PmdgError(f"No such folder, file or known dataset: {text}.{hint}") from None
    return open_known(name, named)
