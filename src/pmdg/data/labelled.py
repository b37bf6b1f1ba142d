"""Gives checked images the labels of a model, by class name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pmdg.data.checked import CheckedDomain
from pmdg.data.columns import USUAL_COLUMNS, ColumnNames
from pmdg.data.decoding.depth import PER_IMAGE, Scaling
from pmdg.data.decoding.images import stored_side
from pmdg.data.findings import Findings
from pmdg.data.imageset import ImageSet
from pmdg.data.listing import Domain
from pmdg.data.published.known import name_key
from pmdg.data.sources import Data, open_listing
from pmdg.errors import PmdgError


@dataclass(frozen=True)
class Labelled:
    sets: dict[str, ImageSet]
    findings: Findings
    unknown: dict[str, ImageSet]
    """The images of classes that the model lacks, in the domains that have some."""


def load_labelled(
    data: Data,
    *,
    classes: Sequence[str],
    image_size: int,
    columns: ColumnNames = USUAL_COLUMNS,
    value_range: Scaling = PER_IMAGE,
) -> Labelled:
    """Every domain of `data`, whole, for a model that knows `classes` and has this `framing.value_range`."""
    listing = open_listing(data, columns)
    sets, unknown = {}, {}
    for name, domain in listing.domains.items():
        checked = CheckedDomain(domain, stored_side(image_size)).scaled(value_range)
        whole = label(checked, classes, listing.findings)
        sets[name] = usable(whole)
        if (is_unknown := checked.readable & (whole.labels < 0)).any():
            unknown[name] = whole.subset(is_unknown)
    return Labelled(sets, listing.findings, unknown)


def label(checked: CheckedDomain, classes: Sequence[str], findings: Findings) -> ImageSet:
    """The whole domain. Images that are unreadable or of another class get the label -1, and a finding."""
    require_readable(checked)
    domain = checked.domain
    places = {name_key(name): place for place, name in enumerate(classes)}
    own_places = [places.get(name_key(name), -1) for name in domain.classes]
    labels = np.where(checked.readable, np.array(own_places, np.int64)[domain.labels], -1)
    if labels.max() < 0:
        raise PmdgError(
            f"{domain.name} has none of the model's classes. It has {_some(domain.classes)}, "
            f"and the model has {_some(classes)}."
        )

    findings.merge(checked.findings())
    unknown = np.flatnonzero(checked.readable & (labels < 0))
    findings.add(
        "unknown_class", (f"{domain.path(i)} ({domain.classes[domain.labels[i]]})" for i in unknown.tolist())
    )
    missing = np.setdiff1d(np.arange(len(classes)), labels)
    findings.add("missing_class", (f"{domain.name} has no {classes[place]}" for place in missing))
    findings.add(
        "respelt_class",
        (
            f"{classes[place]} and {name}, in {domain.name}"
            for name, place in zip(domain.classes, own_places, strict=True)
            if place >= 0 and name != classes[place]
        ),
    )
    findings.add("similar_class", _similar_names(domain, classes))
    return ImageSet(domain.name, labels, np.arange(len(labels)), checked.image, domain.path, checked.digests)


def _similar_names(domain: Domain, classes: Sequence[str]) -> Iterator[str]:
    by_letters = {_letters(name): name for name in reversed(classes)}
    for name in domain.classes:
        if name_key(other := by_letters.get(_letters(name), name)) != name_key(name):
            yield f"{other} and {name}, in {domain.name}"


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name_key(name)))


def usable(images: ImageSet) -> ImageSet:
    return images.subset(images.labels >= 0)


def require_readable(checked: CheckedDomain) -> None:
    if not checked.readable.any():
        first = checked.findings().details()["unreadable"][0]
        raise PmdgError(f"No image of {checked.domain.name} can be read. The first is {first}")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (", …" if len(names) > 5 else "")
