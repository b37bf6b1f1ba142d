"""Takes images through a frozen backbone, each image and view only once."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pmdg.data import ImageSet
from pmdg.features.cache import FeatureCache
from pmdg.features.views import Framed, View
from pmdg.inference.framing import Framing
from pmdg.inference.model import Model
from pmdg.inference.scores import Score
from pmdg.models.backbone import Backbone, weights_digest
from pmdg.models.featurizer import PassThrough
from pmdg.models.model_file import bytes_of
from pmdg.progress import progress
from pmdg.runtime.ranks import Ranks

# Raise it when decoding or a built-in transform gives other pixels, so that cached features are not reused.
_PIXELS_VERSION = 1
# On a CPU, larger images are quickest in small batches.
_BATCH_SIZE, _SMALL_BATCH_SIZE, _SMALL_IMAGE = 64, 16, 128


class Embedding(NamedTuple):
    features: Tensor
    """N×F, on the host."""
    partners: np.ndarray
    """N×P: the rows of the images that each was mixed with. P is 0 for most views."""
    partner_shares: Tensor
    """N×P: the weights of those images' labels."""


@dataclass
class Extractor:
    backbone: Backbone
    framing: Framing
    device: torch.device
    ranks: Ranks

    def features(self, images: ImageSet, view: View | None = None, title: str = "") -> Tensor:
        """N×F, of the images as they are unless a `view` is given."""
        return self.embed(images, view or Framed(self.framing), title).features

    def embed(self, images: ImageSet, view: View, title: str = "") -> Embedding:
        digests = content_digests(images)
        partners = _next_by_content(digests, view.partners)
        together = np.column_stack([np.arange(len(images)), partners])
        keys = [_key(view.key.encode(), *digests[rows]) for rows in together]

        width = self.backbone.num_features
        vectors = np.empty((len(images), width + view.partners), np.float32)
        missing = []
        for row, vector in enumerate(self._cache.read(keys)):
            if vector is None:
                missing.append(row)
            else:
                vectors[row] = vector
        # Ranks on other nodes have other caches.
        missing = sorted(set().union(*self.ranks.collect(missing)))
        own = missing[self.ranks.own_rows(len(missing))]
        with progress(title or f"Looking at {images.name}", len(own)) as bar:
            for rows, computed in self._compute(images, view, together, keys, own):
                vectors[rows] = computed
                self._cache.write((keys[row] for row in rows), computed)
                bar.advance(len(rows))
        if self.ranks.count > 1:
            vectors[missing] = np.concatenate(self.ranks.collect(vectors[own]))
        features, shares = torch.from_numpy(vectors).split([width, view.partners], 1)
        return Embedding(features, partners, shares)

    @torch.no_grad()
    def score(
        self, on_features: Model, sets: Mapping[str, ImageSet], sample_size: int = 0
    ) -> dict[str, Score]:
        """`Model.score`, for a model whose classifier takes this backbone's features."""
        classifier, scores = on_features.classifier.eval(), {}
        for name, images in sets.items():
            features, labels = self.features(images), torch.from_numpy(images.labels)
            scores[name] = Score.joined(
                Score.of(
                    classifier(features[rows].to(on_features.device)).cpu(),
                    labels[rows],
                    np.flatnonzero(np.array(rows) * sample_size % len(images) < sample_size),
                    on_features.temperature,
                )
                for rows in on_features.batches(len(images))
            )
        return scores

    def _compute(
        self, images: ImageSet, view: View, together: np.ndarray, keys: list[bytes], rows: list[int]
    ) -> Iterator[tuple[list[int], np.ndarray]]:
        shares = np.empty((len(images), view.partners), np.float32)

        def render(row: int) -> np.ndarray:
            pixels, shares[row] = view.render(
                [images[each] for each in together[row]], int.from_bytes(keys[row])
            )
            return pixels

        is_small_batch = self.device.type == "cpu" and self.framing.size > _SMALL_IMAGE
        size = _SMALL_BATCH_SIZE if is_small_batch else _BATCH_SIZE
        batches = (rows[start : start + size] for start in range(0, len(rows), size))
        for batch, features in Model(self.backbone, (), self.framing, self.device).logits(batches, render):
            yield batch, np.concatenate([features.numpy(), shares[batch]], axis=1)

    @cached_property
    def _cache(self) -> FeatureCache:
        spec = replace(self.backbone.spec, name="", pretrained=True, freeze_bn=True)
        setting = (
            _PIXELS_VERSION,
            spec,
            weights_digest(self.backbone.spec.name),
            self.framing,
            self.device.type,
        )
        return FeatureCache(_key(repr(setting).encode(), _weights_key(self.backbone)).hex())


def split_at_features(model: Model, ranks: Ranks) -> tuple[Extractor, Model]:
    """A trained model as its backbone, and the rest of it, which shares the model's head."""
    backbone = model.classifier.featurizer
    on_features = replace(model, classifier=model.classifier.on(PassThrough.in_place_of(backbone)))
    return Extractor(backbone, model.framing, model.device, ranks), on_features


def content_digests(images: ImageSet) -> np.ndarray:
    """Of each image's file or, for images that were not checked, of its pixels."""
    if images.digests is not None:
        return images.digests
    return np.array([_key(repr(image.shape).encode(), image.tobytes()) for image in images], "S16")


def _next_by_content(digests: np.ndarray, count: int) -> np.ndarray:
    """For each image, the next `count` in the order of their digests, which labels do not change."""
    order = np.argsort(digests, kind="stable")
    places = np.argsort(order)[:, None] + np.arange(1, count + 1)
    return order[places % max(len(order), 1)]


def _weights_key(network: nn.Module) -> bytes:
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(bytes_of(tensor))
    return digest.digest()


def _key(*parts: bytes) -> bytes:
    return hashlib.sha256(b"\0".join(parts)).digest()[:16]
