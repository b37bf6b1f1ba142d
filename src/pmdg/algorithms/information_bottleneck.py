"""The information bottleneck, alone and with IRM (Ahuja et al. 2021)."""

import torch

from pmdg.algorithms import Hparam, LogUniform, Loss, Objective, Outputs
from pmdg.algorithms.irm import IRM, irm_penalty


class IBERM(Objective):
    """Penalises the variance of the features within each domain."""

    paper = "Ahuja et al. 2021, arXiv 2106.06607"
    least_batch_size = 2
    needs_images = "IB_ERM's penalty trains only the backbone, so without that it is plain ERM"

    ib_lambda = Hparam(100.0, LogUniform(-1, 5))
    ib_penalty_anneal_iters = Hparam(500, LogUniform(0, 4), warm_up=True)

    def forward(self, out: Outputs) -> Loss:
        risk = out.risks.mean()
        variance = torch.stack([features.var(0).mean() for features in out.by_domain(out.features)]).mean()
        weight = 0.0 if out.step < self.ib_penalty_anneal_iters else self.ib_lambda
        return Loss(risk + weight * variance, nll=risk, IB_penalty=variance)


class IBIRM(IBERM, IRM):
    """IRM with a penalty on the variance of the features within each domain."""

    needs_images = "IB_IRM's bottleneck trains only the backbone, so without that it is plain IRM"

    def forward(self, out: Outputs) -> Loss:
        bottleneck, penalty = super().forward(out), irm_penalty(out)
        loss = bottleneck.value + self.irm_weight(out.step) * penalty
        return Loss(loss, **bottleneck.logs | {"loss": loss, "IRM_penalty": penalty})
