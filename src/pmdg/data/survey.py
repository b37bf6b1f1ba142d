"""Everything that `pmdg data check` tells about a dataset."""

import os
from dataclasses import dataclass

import numpy as np

from pmdg.data.checked import CheckedDomain, check_together
from pmdg.data.columns import USUAL_COLUMNS, ColumnNames
from pmdg.data.decoding.images import stored_side
from pmdg.data.duplicates.near_duplicates import NearDuplicateSearch
from pmdg.data.findings import Findings
from pmdg.data.fingerprints import fingerprint
from pmdg.data.labelled import label
from pmdg.data.listing import Part
from pmdg.data.published.known import name_key
from pmdg.data.sources import open_listing
from pmdg.data.splitting.shares import Share, source_parts
from pmdg.data.splitting.source_split import NothingToValidate, Source, split_sources

_USUAL_HOLDOUT = 0.2


@dataclass(frozen=True)
class Survey:
    name: str
    location: str
    fingerprint: str
    classes: list[str]
    images: dict[str, dict[str, int]]
    """Readable images by domain and class."""
    splits: dict[str, dict[str, int]]
    """Readable images by domain and split, for domains that come with their own splits."""
    findings: Findings


def survey(
    data: str | os.PathLike[str], columns: ColumnNames = USUAL_COLUMNS, image_size: int = 224
) -> Survey:
    """Also fills the cache for training at `image_size`."""
    listing = open_listing(data, columns)
    domains = list(check_together(listing.domains, stored_side(image_size)).values())
    spellings = {name_key(name): name for checked in reversed(domains) for name in checked.domain.classes}
    classes = sorted(spellings.values())

    images, splits, wholes = {}, {}, []
    for checked in domains:
        name, parts = checked.domain.name, checked.domain.parts[checked.readable]
        wholes.append(Share(checked, label(checked, classes, listing.findings)))
        labels = wholes[-1].images.labels[checked.readable]
        images[name] = dict(zip(classes, np.bincount(labels, minlength=len(classes)).tolist(), strict=True))
        if parts.any():
            splits[name] = {part.name.lower(): int((parts == part).sum()) for part in Part if part in parts}
    listing.findings.add("shared_between_domains", _shared_images(domains))
    _try_splits(wholes, classes, NearDuplicateSearch(stored_side(image_size)), listing.findings)
    return Survey(
        listing.name, listing.location, fingerprint(domains), classes, images, splits, listing.findings
    )


def _try_splits(
    domains: list[Share], classes: list[str], search: NearDuplicateSearch, findings: Findings
) -> None:
    """Adds what a stratified split would find with each domain as its source."""
    sides = []
    for position, whole in enumerate(domains):
        source = Source.of(whole, position)
        sides += [source.shares, [whole.take(source_parts(whole.checked) == Part.TEST)]]
        try:
            split_sources({whole.images.name: source}, classes, _USUAL_HOLDOUT, 0, search, findings)
        except NothingToValidate as error:
            findings.add("untrusted_validation", [str(error)])
    pairs = search.across(sides)
    findings.add(
        "near_duplicate_in_target", (f"{copy} resembles {original}" for copy, original in pairs.items())
    )


def _shared_images(domains: list[CheckedDomain]) -> list[str]:
    shared = []
    first_seen: dict[bytes, tuple[CheckedDomain, int]] = {}
    for checked in domains:
        for index in np.flatnonzero(checked.readable).tolist():
            first, place = first_seen.setdefault(checked.digests[index], (checked, index))
            if first is not checked:
                shared.append(f"{checked.domain.path(index)} = {first.domain.path(place)}")
    return shared
