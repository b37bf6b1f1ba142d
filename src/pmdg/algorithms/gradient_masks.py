"""AND-mask (Parascandolo et al. 2021) and its smooth form (Shahtalebi et al. 2021)."""

import torch
from torch import Tensor

from pmdg.algorithms import Algorithm, Hparam, Logs, LogUniform, Minibatch, Uniform


class GradientMask(Algorithm):
    useful_domains = 2
    needs_images = None

    def mask(self, agreement: Tensor, gradients: list[Tensor], mean: Tensor) -> Tensor:
        """How much of each entry of the `mean` gradient to keep. It may overwrite its first two arguments."""
        raise NotImplementedError

    def train_step(self, batch: Minibatch) -> Logs:
        risks, by_domain = [], []
        for domain in batch.domains():
            risks.append(self.outputs(domain).cross_entropy)
            by_domain.append(self.gradients(risks[-1], self.optimizer.parameters))
        by_parameter = ([g for g in each if g is not None] for each in zip(*by_domain, strict=True))
        self.optimizer.apply([self.combine(each) if each else None for each in by_parameter], self.step)
        return {"loss": torch.stack(risks).mean()}

    def combine(self, gradients: list[Tensor]) -> Tensor:
        # In place, because these passes over all weights would otherwise take as long as the backbone.
        total, votes = gradients[0].clone(), gradients[0].sign()
        for gradient in gradients[1:]:
            total += gradient
            votes += gradient.sign()
        mean = total.div_(len(gradients))
        mask = self.mask(votes.abs_().div_(len(gradients)), gradients, mean)
        return mean.mul_(mask).div_(1e-10 + mask.mean())


class ANDMask(GradientMask):
    """Steps only the weights on whose direction the domains agree."""

    paper = "Parascandolo et al. 2021, arXiv 2009.00329"

    tau = Hparam(1.0, Uniform(0.5, 1), most=1)

    def mask(self, agreement: Tensor, gradients: list[Tensor], mean: Tensor) -> Tensor:
        return agreement.ge_(self.tau)


class SANDMask(GradientMask):
    """ANDMask with a soft mask, which also weighs how far the domains' gradients differ in size."""

    paper = "Shahtalebi et al. 2021, arXiv 2106.02266"
    least_domains = 2

    tau = Hparam(0.5, Uniform(0, 1), below=1)
    """At 1, DomainBed's default, every mask is 0."""
    k = Hparam(10.0, LogUniform(-3, 5), above=0)

    def mask(self, agreement: Tensor, gradients: list[Tensor], mean: Tensor) -> Tensor:
        squares = gradients[0].sub_(mean).square_()
        for gradient in gradients[1:]:
            squares.addcmul_(gradient.sub_(mean), gradient)
        steepness = self.k * (len(gradients) - 1)
        return agreement.sub_(self.tau).mul_(steepness).div_(squares).tanh_().relu_().nan_to_num_(1e-17)
