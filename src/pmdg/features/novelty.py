"""Sets what a model takes for unknown, from the source and its pseudo-domains."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pmdg.data import ImageSet
from pmdg.models.novelty import Novelty
from pmdg.runtime.random import stream

_REJECTED_SHARE = 0.05
# Beside their weight in the logits. They never saw the source, so a shift upsets them less than the head.
_NAMES_BOOST = 2.5
# Junk is whatever lies this much closer to a blank or noise than nearly all of the source does.
_JUNK_SHARE_OF_DISTANCE = 0.75
_BLANKS = [(level,) * 3 for level in (0, 64, 128, 192, 255)] + [
    (255, 0, 0),
    (0, 160, 0),
    (0, 0, 255),
    (200, 180, 90),
]
# The mean and the spread of the values, the number of channels, and the side of a grain in pixels.
_NOISES = [
    (128, 90, 3, 1),
    (128, 90, 3, 3),
    (128, 90, 3, 6),
    (128, 30, 3, 1),
    (128, 60, 1, 1),
    (128, 60, 1, 4),
    (8, 6, 3, 1),
]


def junk_images(size: int) -> ImageSet:
    """Blank frames and noise."""
    rng = stream(0, "junk")
    pictures = [np.full((size, size, 3), colour, np.uint8) for colour in _BLANKS]
    for mean, spread, channels, grain in _NOISES:
        values = rng.normal(mean, spread, (size // grain, size // grain, channels)).clip(0, 255)
        pictures.append(np.broadcast_to(values.astype(np.uint8), (*values.shape[:2], 3)).copy())
    count = len(pictures)
    return ImageSet(
        "blanks and noise", np.zeros(count, np.int64), np.arange(count), pictures.__getitem__, str
    )


def fit_novelty(
    source: Tensor, held_out: Tensor, logits: Tensor, junk: Tensor, names: Tensor | None
) -> Novelty:
    """`held_out` are the features of images and pseudo-domains that gave the calibrated `logits` unseen.

    `names` are weighted as they are in those logits.
    """
    names = torch.zeros(1, 1) if names is None else _NAMES_BOOST * names
    novelty = Novelty(names, normalize(junk), torch.zeros(()), torch.zeros(()))
    novelty.threshold = novelty.familiarity(held_out, logits).quantile(_REJECTED_SHARE)
    nearest = 1 - novelty.likeness_to_junk(source).quantile(1 - _REJECTED_SHARE)
    novelty.junk_similarity = 1 - _JUNK_SHARE_OF_DISTANCE * nearest
    return novelty
