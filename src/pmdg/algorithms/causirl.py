"""Invariant causal mechanisms through distribution matching (Chevalley et al. 2022)."""

from collections.abc import Iterable

import torch
from torch import Tensor

from pmdg.algorithms import Outputs
from pmdg.algorithms.alignment import CORAL, MMD, Alignment


class CausIRL(Alignment):
    paper = "Chevalley et al. 2022, arXiv 2206.11646"
    least_batch_size = 2

    def pairs(self, out: Outputs) -> Iterable[tuple[Tensor, Tensor]]:
        """Two mixtures of the domains, made by cutting each domain at a random row."""
        cuts = list(zip(out.by_domain(out.features), out.draws.below("cut", out.sizes), strict=True))
        first = torch.cat([features[:cut] for features, cut in cuts])
        second = torch.cat([features[cut:] for features, cut in cuts])
        return [(first, second)] if min(len(first), len(second)) >= 2 else []


class CausIRLCORAL(CausIRL, CORAL):
    """CORAL between two random mixtures of the domains."""

    needs_images = "CausIRL_CORAL's penalty trains only the backbone, so without that it is plain ERM"


class CausIRLMMD(CausIRL, MMD):
    """MMD between two random mixtures of the domains."""

    needs_images = "CausIRL_MMD's penalty trains only the backbone, so without that it is plain ERM"
