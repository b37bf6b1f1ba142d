"""Inter-environment gradient alignment (Koyama & Yamaguchi 2020)."""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from pmdg.algorithms import Algorithm, Hparam, Logs, LogUniform, Minibatch


class IGA(Algorithm):
    """Penalises the distance between each domain's gradient and their mean."""

    paper = "Koyama & Yamaguchi 2020, arXiv 2008.01883"
    useful_domains = 2
    needs_images = None

    penalty = Hparam(1000.0, LogUniform(1, 5))

    def train_step(self, batch: Minibatch) -> Logs:
        with sdpa_kernel(SDPBackend.MATH):  # The fused attention kernels have no second derivative.
            risks = [self.outputs(domain).cross_entropy for domain in batch.domains()]
        gradients = [self.differentiable_gradient(risk) for risk in risks]
        mean = sum(gradient.detach() for gradient in gradients) / len(gradients)
        spread = torch.stack([(gradient - mean).square().sum() for gradient in gradients]).sum()
        risk = torch.stack(risks).mean()
        self.minimise(risk + self.penalty * spread, self.optimizer)
        return {"loss": risk, "penalty": spread}

    def differentiable_gradient(self, risk: Tensor) -> Tensor:
        parts = torch.autograd.grad(risk, self.optimizer.parameters, create_graph=True, allow_unused=True)
        return self.mean_over_ranks(torch.cat([part.flatten() for part in parts if part is not None]))
