"""Invariant risk minimisation (Arjovsky et al. 2019)."""

import torch
from torch import Tensor

from pmdg.algorithms import Hparam, LogUniform, Loss, Objective, Outputs


class IRM(Objective):
    """Seeks features on which the same head is optimal in every domain."""

    paper = "Arjovsky et al. 2019, arXiv 1907.02893"
    useful_domains = 2
    least_batch_size = 2

    irm_lambda = Hparam(100.0, LogUniform(-1, 5))
    irm_penalty_anneal_iters = Hparam(500, LogUniform(0, 4), warm_up=True)

    def irm_weight(self, step: int) -> float:
        return 1.0 if step < self.irm_penalty_anneal_iters else self.irm_lambda

    def forward(self, out: Outputs) -> Loss:
        risk, penalty = out.risks.mean(), irm_penalty(out)
        return Loss(risk + self.irm_weight(out.step) * penalty, nll=risk, penalty=penalty)


def irm_penalty(out: Outputs) -> Tensor:
    """The squared slope of each risk in a scale on the logits, estimated without bias from two halves."""
    probabilities = out.logits.softmax(1) * out.soft_labels.sum(1, keepdim=True)
    slopes = ((probabilities - out.soft_labels) * out.logits).sum(1)
    return torch.stack([rows[0::2].mean() * rows[1::2].mean() for rows in out.by_domain(slopes)]).mean()
