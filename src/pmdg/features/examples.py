"""The source and its pseudo-domains as labelled features."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pmdg.data import ImageSet
from pmdg.features.extractor import Extractor, content_digests
from pmdg.features.views import Framed, View

_LEAST_IMAGES_PER_VIEW, _LEAST_IMAGES_PER_CLASS = 64, 2


@dataclass(frozen=True)
class Examples:
    """The features of some images of a pool in one domain."""

    features: Tensor
    images: np.ndarray
    """N×(1 + P): each row's image in the pool, then those that it was mixed with."""
    shares: Tensor
    """N×(1 + P): the weights of those images' labels."""

    def __len__(self) -> int:
        return len(self.features)

    @property
    def rows(self) -> np.ndarray:
        """Each example's own image in the pool."""
        return self.images[:, 0]

    def features_of(self, rows: np.ndarray) -> Tensor:
        """Of some images of the pool. The examples must be in the pool's order."""
        return self.features[np.searchsorted(self.rows, rows)]

    def subset(self, chosen: np.ndarray) -> Self:
        return type(self)(self.features[chosen], self.images[chosen], self.shares[chosen])

    def among(self, allowed: np.ndarray) -> Self:
        """The examples whose label comes only from `allowed` images, a mask over the pool."""
        kept = (allowed[self.images] | (self.shares == 0).numpy()).all(1) & allowed[self.rows]
        return self if kept.all() else self.subset(kept)

    def soft_labels(self, labels: np.ndarray, num_classes: int) -> Tensor:
        classes = torch.from_numpy(labels[self.images])
        return torch.zeros(len(self), num_classes).scatter_add_(1, classes, self.shares)


def embed_rows(
    extractor: Extractor, pool: ImageSet, rows: np.ndarray, view: View | None = None, title: str = ""
) -> Examples:
    embedding = extractor.embed(pool.subset(rows), view or Framed(extractor.framing), title)
    shares = torch.cat([1 - embedding.partner_shares.sum(1, keepdim=True), embedding.partner_shares], 1)
    return Examples(embedding.features, np.column_stack([rows, rows[embedding.partners]]), shares)


def images_per_view(count: int) -> int:
    """How a transform moves features is much the same for every image, so a sample shows it."""
    return max(_LEAST_IMAGES_PER_VIEW, round(3 * math.sqrt(count)))


def sample_rows(
    pool: ImageSet, count: int, purpose: str, per_class: int = _LEAST_IMAGES_PER_CLASS
) -> np.ndarray:
    """About `count` rows, with `per_class` of each class where there are so many.

    The order is random but follows the images' content, so other labels or more images give nearly the
    same sample, whose features are already cached.
    """
    salt = purpose.encode()
    order = np.argsort(
        [hashlib.sha256(salt + digest).digest() for digest in content_digests(pool)], kind="stable"
    )
    by_class = np.argsort(pool.labels[order], kind="stable")
    sorted_labels = pool.labels[order][by_class]
    place_in_class = np.empty(len(order), np.int64)
    place_in_class[by_class] = np.arange(len(order)) - np.searchsorted(sorted_labels, sorted_labels)
    return np.sort(order[(np.arange(len(order)) < count) | (place_in_class < per_class)])


def joined(sets: Sequence[ImageSet]) -> ImageSet:
    """One pool of the images of `sets`, in order. Sets with one name share their groups."""
    owners = np.repeat(np.arange(len(sets)), [len(each) for each in sets])
    places = np.concatenate([np.arange(len(each)) for each in sets])
    names = list(dict.fromkeys(each.name for each in sets))
    return ImageSet(
        "+".join(names),
        np.concatenate([each.labels for each in sets]),
        np.arange(len(owners)),
        lambda row: sets[owners[row]][places[row]],
        lambda row: sets[owners[row]].path(places[row]),
        np.concatenate([content_digests(each) for each in sets]),
        np.concatenate([each.groups * len(names) + names.index(each.name) for each in sets]),
    )
