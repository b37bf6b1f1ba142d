"""Which images a dataset has, in DomainBed's order, before any is decoded."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from pmdg.data.findings import Findings
from pmdg.data.folders.names import PART_NAMES, Part
from pmdg.data.published.known import KnownDataset, name_key, recognise
from pmdg.data.stores import Store
from pmdg.errors import PmdgError, match_name

IN_MEMORY = "<memory>"
"""The location of data that a program gave as objects."""


class Annotation(NamedTuple):
    """What the data says about an image."""

    domain: str
    """Empty where the data names none."""
    label: str
    part: Part = Part.TRAIN
    group: str = ""
    """The patient, product or the like. Empty where the data names none."""


KeysByAnnotation = dict[Annotation, list[str]]
"""Every form of dataset is first read into this."""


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
        if self.known is None or not self.known.has_confirmed_size:
            return []
        counts = {name: len(domain.keys) for name, domain in self.domains.items()}
        published = {name: size for name, size in self.known.counts.items() if size}
        if not published:
            counts, published = {"it": sum(counts.values())}, {"it": self.known.images}
        return [
            f"{name} has {counts[name]:,} images, not {size:,}"
            for name, size in published.items()
            if counts[name] != size
        ]


def assemble(
    name: str, location: str, store: Store, annotated: KeysByAnnotation, findings: Findings
) -> Listing:
    if not annotated:
        raise PmdgError(f"{location} has no labelled images.")
    clean = cache(lambda text: _clean_name(text, findings))
    spellings: dict[str, str] = {}
    by_domain: dict[str, KeysByAnnotation] = defaultdict(lambda: defaultdict(list))
    for annotation in sorted(annotated):
        domain = clean(annotation.domain or name)
        found = by_domain[spellings.setdefault(name_key(domain), domain)]
        found[annotation._replace(label=clean(annotation.label))] += annotated[annotation]

    known = recognise({domain: {one.label for one in found} for domain, found in by_domain.items()})
    if known:
        canonical = {known.domain_called(domain): found for domain, found in by_domain.items()}
        class_names = known.classes_by_number({annotation.label for annotation in annotated})
        by_domain = {domain: _as_published(canonical[domain], class_names) for domain in known.domains}
        if len({annotation.part for annotation in annotated}) > 1:
            findings.add("note", [f"The splits of this copy of {known.name} are pooled, as in DomainBed."])
    number_group = _group_numbering() if any(annotation.group for annotation in annotated) else None
    domains = {
        domain: _domain(domain, store, found, number_group, findings) for domain, found in by_domain.items()
    }
    listing = Listing(known.name if known else _as_utf8(name), location, domains, known, findings)
    if mismatches := listing.count_mismatches():
        findings.add("note", [f"This is not the usual {listing.name}: {'; '.join(mismatches)}."])
    return listing


def _clean_name(name: str, findings: Findings) -> str:
    text = _as_utf8(name)
    if text.count("\\") > name.count("\\"):
        findings.add("note", [f"A folder's name is not UTF-8, and is read as {text}."])
    return unicodedata.normalize("NFC", text)


def _as_utf8(name: str) -> str:
    """Escapes the bytes of a file name that are not UTF-8, which no model file or report could hold."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _as_published(annotated: KeysByAnnotation, class_names: dict[int, str]) -> KeysByAnnotation:
    """Names the numbered classes, and pools the splits because DomainBed makes its own."""
    published: KeysByAnnotation = defaultdict(list)
    for annotation, keys in annotated.items():
        label = annotation.label
        label = class_names.get(int(label), label) if label.isdecimal() else label
        published[annotation._replace(label=label, part=Part.TRAIN)] += keys
    return published


def _group_numbering() -> Callable[[str], int]:
    """Gives a group the same number in every domain, and each image without a group a new one."""
    unused = count()
    numbers: dict[str, int] = defaultdict(unused.__next__)
    return lambda group: numbers[group] if group else next(unused)


def _domain(
    name: str,
    store: Store,
    annotated: KeysByAnnotation,
    number_group: Callable[[str], int] | None,
    findings: Findings,
) -> Domain:
    spellings: dict[str, str] = {}
    by_class: dict[str, list[tuple[str, Annotation]]] = defaultdict(list)
    respelt = set()
    for annotation, keys in annotated.items():
        first = spellings.setdefault(name_key(annotation.label), annotation.label)
        if first != annotation.label:
            respelt.add(f"{first} and {annotation.label}, in {name}")
        by_class[first] += [(key, annotation) for key in keys]
    findings.add("respelt_class", sorted(respelt))

    classes = sorted(by_class)
    images = [image for label in classes for image in sorted(by_class[label], key=_place_in_class)]
    labels = np.repeat(np.arange(len(classes)), [len(by_class[label]) for label in classes])
    parts = np.fromiter((annotation.part for _, annotation in images), np.uint8, len(images))
    groups = np.array([number_group(annotation.group) for _, annotation in images]) if number_group else None
    return Domain(name, store, [key for key, _ in images], classes, labels, parts, groups)


def _place_in_class(image: tuple[str, Annotation]) -> tuple[str, str]:
    """torchvision's order, by folder and then by name, as if there were no split folders."""
    folder, _, name = image[0].rpartition("/")
    return _without_parts(folder), name


@cache
def _without_parts(folder: str) -> str:
    return "/".join(name for name in folder.split("/") if name.lower() not in PART_NAMES)
