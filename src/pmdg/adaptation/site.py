"""How far a site is from the source, and which of its images are most worth labelling."""

from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pmdg.adaptation.correction import site_space
from pmdg.features.choice import energy_distance
from pmdg.runtime.random import stream

_DRAWS = 8
_MOST_CANDIDATES = 2000
_DOUBT_TEMPERATURE = 3.0  # Adapted logits are overconfident, which would hide their doubts.


def distance_from_source(source: Tensor, site: Tensor) -> float | None:
    """The energy distance, in units of that between two samples of the source of the same size."""
    rng, size = stream(0, "distance"), min(len(source) // 2, len(site))
    if not size:
        return None
    across, within = [], []
    for _ in range(_DRAWS):
        one, other = source[rng.permutation(len(source))[: 2 * size]].chunk(2)
        across.append(energy_distance(site[rng.permutation(len(site))[:size]], other))
        within.append(energy_distance(one, other))
    return fmean(across) / fmean(within) if fmean(within) > 0 else None


def worth_labelling(features: Tensor, logits: Tensor, count: int, labelled: np.ndarray) -> list[int]:
    """Greedily, the images that stand for the most doubtful others, beside those already `labelled`."""
    doubt = 1 - (logits / _DOUBT_TEMPERATURE).softmax(1).amax(1)
    doubt[labelled] = -1
    candidates = doubt.argsort(descending=True, stable=True)[
        : min(len(doubt) - len(labelled), _MOST_CANDIDATES)
    ]
    mean, scale = site_space(features)
    directions = normalize((features - mean) * scale)
    similarity = directions[candidates] @ directions[candidates].T
    covered = torch.cat(
        [directions[labelled] @ directions[candidates].T, torch.zeros(1, len(candidates))]
    ).amax(0)

    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        gains = (similarity - covered).clamp_min_(0) @ doubt[candidates]
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        covered = torch.maximum(covered, similarity[chosen[-1]])
    return candidates[chosen].tolist()
