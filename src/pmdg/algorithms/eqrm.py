"""Empirical quantile risk minimisation (Eastwood et al. 2022)."""

import math
from statistics import NormalDist

import torch
from torch import Tensor

from pmdg.algorithms import Hparam, LogUniform, Loss, Objective, Outputs, Uniform
from pmdg.errors import PmdgError

_BISECTIONS = 32


class EQRM(Objective):
    """Minimises a high quantile of the distribution of risk over domains."""

    paper = "Eastwood et al. 2022, arXiv 2207.09944"
    least_domains = 2
    separate_passes = True

    eqrm_quantile = Hparam(0.75, Uniform(0.5, 0.99), least=None, below=1)
    """A negative value stands for log(1 − quantile)."""
    eqrm_burnin_iters = Hparam(2500, LogUniform(2.5, 3.5), rounding=math.ceil, warm_up=True)
    eqrm_lr = Hparam(1e-6, LogUniform(-7, -5), above=0)

    def setup(self) -> None:
        if self.eqrm_quantile == 0:
            raise PmdgError("eqrm_quantile must be between 0 and 1, or negative for log(1 − quantile).")

    def peak_learning_rate(self, step: int) -> float:
        return self.lr if step < self.eqrm_burnin_iters else self.eqrm_lr

    def forward(self, out: Outputs) -> Loss:
        risks = out.risks
        if out.step < self.eqrm_burnin_iters:
            return Loss(risks.mean())
        variance = risks.var()
        risks_differ = variance > 0  # The square root has no gradient at 0.
        bandwidth = 1.06 * len(risks) ** -0.2 * variance.where(risks_differ, 1).sqrt()
        return Loss(_quantile(risks, bandwidth, self.eqrm_quantile).where(risks_differ, risks.mean()))


def _quantile(risks: Tensor, bandwidth: Tensor, alpha: float) -> Tensor:
    """The quantile of a Gaussian kernel density estimate. Only the bisection's bounds carry gradients."""
    if alpha < 0:
        return risks.mean() + bandwidth * math.sqrt(-2 * alpha)
    offset = bandwidth * NormalDist().inv_cdf(alpha)
    low, high = risks.min() + offset, risks.max() + offset
    with torch.no_grad():
        place = torch.full_like(low, 0.5)
        for halving in range(2, _BISECTIONS + 2):
            share_below = torch.special.ndtr((low.lerp(high, place) - risks) / bandwidth).mean()
            place = torch.where(share_below > alpha, place - 0.5**halving, place + 0.5**halving)
    return low.lerp(high, place)
