"""Transforms that mix each image, and its label, with another of the batch.

Zhang et al., "mixup: Beyond Empirical Risk Minimization", ICLR 2018.
Yun et al., "CutMix: Regularization Strategy to Train Strong Classifiers with Localizable Features", 2019.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pmdg.transforms.base import Mixture, Rows, Transform


@dataclass
class MixUp(Transform):
    """A blend of two images, and of their labels."""

    title = "MixUp"
    mixes_images = True

    alpha: float = 0.2
    """The blend is drawn from Beta(alpha, alpha), once per batch."""

    def __post_init__(self) -> None:
        self.check_range("alpha", 0.001, 1000)

    def batch_stage(self, images: Tensor, rng: np.random.Generator, rows: Rows) -> Mixture:
        partners = rng.permutation(len(images))
        share = rng.beta(self.alpha, self.alpha)
        return Mixture(images[torch.from_numpy(partners)].lerp_(images, 1 - share), partners, share)


@dataclass
class CutMix(Transform):
    """A box pasted from another image, with the labels mixed by area."""

    title = "CutMix"
    mixes_images = True

    alpha: float = 1.0
    """The box's share of the area is drawn from Beta(alpha, alpha), once per batch."""
    probability: float = 1.0
    """The share of batches that are mixed."""

    def __post_init__(self) -> None:
        self.check_range("alpha", 0.001, 1000)
        self.check_range("probability", 0, 1)

    def batch_stage(self, images: Tensor, rng: np.random.Generator, rows: Rows) -> Mixture:
        partners = rng.permutation(len(images))
        area = rng.beta(self.alpha, self.alpha) if rng.random() < self.probability else 0
        box_rows, box_columns = (_span(side, math.sqrt(area), rng) for side in images.shape[-2:])

        patches = images[torch.from_numpy(partners), :, box_rows, box_columns]
        mixed = images.clone()
        mixed[..., box_rows, box_columns] = patches
        # The border may have cut the box, so the label follows what was really pasted.
        return Mixture(mixed, partners, patches.shape[-2:].numel() / images.shape[-2:].numel())


def _span(side: int, share: float, rng: np.random.Generator) -> slice:
    centre, half = int(rng.integers(side)), int(side * share) // 2
    return slice(max(centre - half, 0), centre + half)
