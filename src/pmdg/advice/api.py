"""`pmdg.advise`: takes a sample of the source through each candidate and the frozen backbone."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pmdg.advice.ranking import Advice, rank
from pmdg.data import ImageSet, load_splits
from pmdg.errors import PmdgError
from pmdg.models.backbone import Backbone, BackboneSpec, full_backbone_name
from pmdg.progress import progress
from pmdg.recipes import configure
from pmdg.registry import transform_names
from pmdg.runtime.device import choose_device, uses_bfloat16
from pmdg.runtime.process import keeping_freed_memory
from pmdg.runtime.random import stream
from pmdg.training.views import build_views
from pmdg.transforms import PseudoDomains
from pmdg.transforms.preview import pseudo_domains_at_hand

_IMAGES_PER_HALF = 128
_MOST_CLASSES = 16
_LEAST_IMAGES_PER_CLASS = 4
# Small, because some transforms make one draw for a whole batch.
_BATCH_SIZE = 4


def advise(
    data: str | os.PathLike[str],
    *,
    candidates: str | None = None,
    recipe: str | Path | None = None,
    **options: Any,
) -> Advice:
    """Measures `candidates`, transforms joined by +, on the source's training images.

    The default is every transform that needs no download. `recipe` and `options` are those of `pmdg.train`.
    """
    config = configure(recipe, data=data, **options)
    name = full_backbone_name(config.backbone, config.pretrained)
    listed = transform_names(candidates or pseudo_domains_at_hand(config.transforms))
    names = [each for each in dict.fromkeys(listed) if each != "Org"]
    if not names:
        raise PmdgError("Name at least one candidate besides Org.")
    splits = load_splits(config)
    if len(splits.train) > 1:
        raise PmdgError("Advice is for one source. Name one with --source.")
    half, other_half = _halves(splits.train[splits.sources[0]], config.seed)

    device = choose_device(config.device)
    spec = BackboneSpec(
        name, config.image_size, config.pretrained, bfloat16=uses_bfloat16(config.precision, device)
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.seed)  # Decides the weights of a backbone that is not pretrained.
        backbone = Backbone(spec).to(device).eval()
    views, labels = _features(backbone, build_views(["Org", *names], config, splits), half)
    reference, _ = _features(backbone, build_views(["Org"], config, splits), other_half)
    return rank(names, views, labels, reference[0])


def _halves(images: ImageSet, seed: int) -> tuple[ImageSet, ImageSet]:
    """Two disjoint samples with the same number of images of each class."""
    rng = stream(seed, "advice")
    usable = np.flatnonzero(np.bincount(images.labels) >= _LEAST_IMAGES_PER_CLASS)
    if len(usable) < 2:
        raise PmdgError(
            f"Advice needs two classes with at least {_LEAST_IMAGES_PER_CLASS} training images each."
        )
    classes = rng.permutation(usable)[:_MOST_CLASSES]
    pairs = []
    for label in classes:
        members = rng.permutation(np.flatnonzero(images.labels == label))
        count = min(len(members) // 2, _IMAGES_PER_HALF // len(classes))
        pairs.append(members[: 2 * count].reshape(count, 2))
    first, second = rng.permutation(np.concatenate(pairs)).T
    return images.subset(first), images.subset(second)


@torch.no_grad()
@keeping_freed_memory()
def _features(backbone: Backbone, views: PseudoDomains, images: ImageSet) -> tuple[Tensor, Tensor]:
    """K×N×F of unit length, and the labels K×N."""
    features, labels = [], []
    with progress("Measuring", len(images)) as bar:
        for rows in np.array_split(np.arange(len(images)), len(images) // _BATCH_SIZE):
            chosen = images.subset(rows)
            batch = views(list(chosen), chosen.labels)
            flat = backbone(batch.images.flatten(0, 1).to(backbone.mean.device))
            features.append(normalize(flat).cpu().unflatten(0, batch.labels.shape))
            labels.append(batch.labels)
            bar.advance(len(rows))
    return torch.cat(features, 1), torch.cat(labels, 1)
