"""Deep CORAL (Sun & Saenko 2016) and MMD (Li et al. 2018): make the domains' features look alike."""

from collections.abc import Iterable
from itertools import combinations

import torch
from torch import Tensor

from pmdg.algorithms import Hparam, LogUniform, Loss, Objective, Outputs
from pmdg.algorithms.core.distances import coral_distance, mmd_distance


class Alignment(Objective):
    useful_domains = 2
    separate_passes = True

    mmd_gamma = Hparam(1.0, LogUniform(-1, 1))

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        raise NotImplementedError

    def pairs(self, out: Outputs) -> Iterable[tuple[Tensor, Tensor]]:
        return combinations(out.by_domain(out.features), 2)

    def forward(self, out: Outputs) -> Loss:
        risk = out.risks.mean()
        distances = [self.distance(first, second) for first, second in self.pairs(out)]
        penalty = torch.stack(distances).mean() if distances else torch.zeros_like(risk)
        return Loss(risk + self.mmd_gamma * penalty, loss=risk, penalty=penalty)


class CORAL(Alignment):
    """Matches the means and covariances of the features between domains."""

    paper = "Sun & Saenko 2016, arXiv 1607.01719"
    least_batch_size = 2
    needs_images = "CORAL's penalty trains only the backbone, so without that it is plain ERM"

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        return coral_distance(first, second)


class MMD(Alignment):
    """Matches the distributions of the features between domains, under Gaussian kernels."""

    paper = "Li et al., CVPR 2018"
    needs_images = "MMD's penalty trains only the backbone, so without that it is plain ERM"

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        return mmd_distance(first, second)
