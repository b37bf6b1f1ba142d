"""Representation self-challenging (Huang et al. 2020)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pmdg.algorithms import Hparam, Loss, Objective, Outputs, Uniform


class RSC(Objective):
    """Mutes the features that the true class leans on most, so that the others have to learn."""

    paper = "Huang et al. 2020, arXiv 2007.02454"

    rsc_f_drop_factor = Hparam(1 / 3, Uniform(0, 0.5), below=1)
    rsc_b_drop_factor = Hparam(1 / 3, Uniform(0, 0.5), most=1)

    def forward(self, out: Outputs) -> Loss:
        def true_class(rows: Tensor) -> Tensor:
            return rows.gather(1, out.labels[:, None])[:, 0]

        features = out.features.detach().requires_grad_()
        (reliance,) = torch.autograd.grad(true_class(out.head(features)).sum(), features)
        with torch.no_grad():
            kept = below_quantile(reliance, 1 - self.rsc_f_drop_factor)
            harm = true_class(out.logits.softmax(1) - out.head(features * kept).softmax(1))
            spared = below_quantile(harm, 1 - self.rsc_b_drop_factor)
        return Loss(cross_entropy(out.head(out.features * (kept | spared[:, None])), out.soft_labels))


def below_quantile(values: Tensor, quantile: float) -> Tensor:
    """Which values lie strictly below the interpolated quantile of their row."""
    # No value lies between two sorted neighbours, so comparing with the upper one gives the same mask.
    rank = math.ceil(round(quantile * (values.shape[-1] - 1), 9))
    return values < values.sort().values[..., rank, None]
