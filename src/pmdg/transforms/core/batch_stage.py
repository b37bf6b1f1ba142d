"""Runs a transform's batch stage on one rank's share of a domain."""

import numpy as np
import torch
from torch import Tensor

from pmdg.errors import PmdgError
from pmdg.runtime.ranks import Ranks
from pmdg.transforms.base import Mixture, Rows, Transform
from pmdg.transforms.catalogue import title_of


@torch.no_grad()
def run_batch_stage(
    transform: Transform, images: Tensor, labels: Tensor, rng: np.random.Generator, ranks: Ranks
) -> tuple[Tensor, Tensor] | None:
    """Overwrites `images`. If it mixes labels, returns the label and share of each image's partner."""
    total = len(images) * ranks.count
    rows, kept, given = Rows(ranks.own_rows(total), total), slice(None), images
    if transform.mixes_images:
        given, labels = ranks.gather(images), ranks.gather(labels)
        rows, kept = Rows(slice(0, total), total), rows.own

    result = transform.batch_stage(given, rng, rows)
    changed = result.images if isinstance(result, Mixture) else result
    if not (isinstance(changed, Tensor) and changed.shape == given.shape and changed.is_floating_point()):
        raise PmdgError(f"{title_of(transform)} must return a float tensor of shape {tuple(given.shape)}.")
    images.copy_(changed[kept])
    if not isinstance(result, Mixture):
        return None
    partners = torch.as_tensor(result.partners, device=labels.device)
    shares = torch.as_tensor(result.partner_share, dtype=images.dtype, device=labels.device)
    return labels[partners[kept]], shares.expand(len(given))[kept]
