"""Which images a dataset has, in DomainBed's order, before any is decoded."""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from pmdg.data.findings import Findings
from pmdg.data.known import KnownDataset, name_key, recognise
from pmdg.data.stores import Store
from pmdg.errors import PmdgError, match_name


class Part(IntEnum):
    """The split that the dataset's author put an image in."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2


PART_NAMES = {
    **dict.fromkeys(("train", "training"), Part.TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "crossval", "dev"), Part.VALIDATION),
    **dict.fromkeys(("test", "testing"), Part.TEST),
}


class Group(NamedTuple):
    domain: str
    """Empty where the data names none."""
    label: str
    part: Part = Part.TRAIN


Groups = dict[Group, list[str]]
"""The keys of the images in each group. Every form of dataset is first read into this."""


@dataclass(frozen=True)
class Domain:
    name: str
    store: Store
    keys: list[str]
    classes: list[str]
    labels: np.ndarray
    """Places in this domain's own `classes`."""
    parts: np.ndarray
    groups: np.ndarray | None = None
    """From a listing's group column: images with the same number stay on one side of a split."""

    def path(self, index: int) -> str:
        return self.store.name(self.keys[index])


@dataclass(frozen=True)
class Listing:
    name: str
    location: str
    domains: dict[str, Domain]
    known: KnownDataset | None
    findings: Findings

    def domain_called(self, name: str) -> str:
        if name not in self.domains and self.known:
            name = self.known.domain_called(name) or name
        return match_name(unicodedata.normalize("NFC", name), self.domains, "domain")

    def count_mismatches(self) -> list[str]:
        """How this copy differs from the published dataset."""
        if self.known is None:
            return []
        counts = {name: len(domain.keys) for name, domain in self.domains.items()}
        published = {name: count for name, count in self.known.counts.items() if count}
        if not published:
            counts, published = {"it": sum(counts.values())}, {"it": self.known.images}
        return [
            f"{name} has {counts[name]:,} images, not {count:,}"
            for name, count in published.items()
            if counts[name] != count
        ]


def assemble(name: str, location: str, store: Store, groups: Groups, findings: Findings) -> Listing:
    if not groups:
        raise PmdgError(f"{location} has no labelled images.")
    spellings: dict[str, str] = {}
    by_domain: dict[str, Groups] = defaultdict(dict)
    for group in sorted(groups):
        domain = unicodedata.normalize("NFC", group.domain or name)
        by_domain[spellings.setdefault(name_key(domain), domain)][group] = groups[group]

    known = recognise({domain: {group.label for group in found} for domain, found in by_domain.items()})
    if known:
        canonical = {known.domain_called(domain): found for domain, found in by_domain.items()}
        by_domain = {domain: canonical[domain] for domain in known.domains}
        if len({group.part for group in groups}) > 1:
            findings.add("note", [f"The splits of this copy of {known.name} are pooled, as in DomainBed."])
    domains = {domain: _domain(domain, store, found, known, findings) for domain, found in by_domain.items()}
    listing = Listing(known.name if known else name, location, domains, known, findings)
    if mismatches := listing.count_mismatches():
        findings.add("note", [f"This is not the usual {listing.name}: {'; '.join(mismatches)}."])
    return listing


def _domain(
    name: str, store: Store, groups: Groups, known: KnownDataset | None, findings: Findings
) -> Domain:
    numbered = dict(enumerate(known.classes)) if known else {}
    spellings: dict[str, str] = {}
    by_class: dict[str, list[tuple[str, Part]]] = defaultdict(list)
    respelt = set()
    for group, group_keys in groups.items():
        label = unicodedata.normalize("NFC", group.label)
        if label.isdecimal():
            label = numbered.get(int(label), label)
        first = spellings.setdefault(name_key(label), label)
        if first != label:
            respelt.add(f"{first} and {label}, in {name}")
        # DomainBed makes its own splits of a benchmark, whichever ones the copy came with.
        part = Part.TRAIN if known else group.part
        by_class[first] += [(key, part) for key in group_keys]
    findings.add("respelt_class", sorted(respelt))

    classes = sorted(by_class)
    images = [image for label in classes for image in sorted(by_class[label], key=_place_in_class)]
    labels = np.repeat(np.arange(len(classes)), [len(by_class[label]) for label in classes])
    parts = np.fromiter((part for _, part in images), np.uint8, len(images))
    return Domain(name, store, [key for key, _ in images], classes, labels, parts)


def _place_in_class(image: tuple[str, Part]) -> tuple[str, str]:
    """torchvision's order, by folder and then by name, as if there were no split folders."""
    folder, _, name = image[0].rpartition("/")
    return _without_parts(folder), name


@cache
def _without_parts(folder: str) -> str:
    return "/".join(name for name in folder.split("/") if name.lower() not in PART_NAMES)
