"""Short digests that tell whether two runs saw the same data."""

import hashlib
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from pmdg.data.checked import CheckedDomain
from pmdg.data.published.known import name_key
from pmdg.data.splitting.shares import Share


def fingerprint(domains: Collection[CheckedDomain]) -> str:
    """Of the images in each domain and class, whatever their names, order and container."""
    digest = hashlib.sha256()
    for checked in domains:
        domain = checked.domain
        # A lone domain is named after its folder, which is no part of the content.
        name = name_key(domain.name) if len(domains) > 1 else ""
        ends = np.searchsorted(domain.labels, np.arange(1, len(domain.classes)))
        by_class = dict(zip(map(name_key, domain.classes), np.split(checked.digests, ends), strict=True))
        for label in sorted(by_class):
            heading = f"{name}\0{label}\0".encode(errors="surrogateescape")
            digest.update(heading + np.sort(by_class[label]).tobytes())
    return digest.hexdigest()[:16]


def ordered_fingerprint(shares: Iterable[Share]) -> str:
    """Of the images and their labels, in order."""
    digest = hashlib.sha256()
    for share in shares:
        digest.update(share.digests.tobytes() + share.images.labels.tobytes())
    return digest.hexdigest()[:16]


def scored_fingerprint(targets: Mapping[str, Share]) -> str:
    """Of each target's name, images and labels, in any order."""
    digest = hashlib.sha256()
    for name, share in sorted(targets.items()):
        order = np.lexsort((share.images.labels, share.digests))
        digest.update(f"{name}\0{len(order)}\0".encode(errors="surrogateescape"))
        digest.update(share.digests[order].tobytes() + share.images.labels[order].tobytes())
    return digest.hexdigest()[:16]
