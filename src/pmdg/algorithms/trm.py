"""Transfer risk minimisation (Xu & Jaakkola 2021)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from pmdg.algorithms import Hparam, LogUniform, Loss, Objective, Outputs

_FITTING_STEPS, _FITTING_RATE = 30, 0.1
_SERIES_TERMS, _SERIES_LIMIT = 10, 10


class TRM(Objective):
    """Asks that a head fitted to one domain does well on the others."""

    paper = "Xu & Jaakkola 2021, arXiv 2110.09940"
    least_domains = 2
    needs_linear_head = True
    needs_images = "TRM's penalty trains only the backbone, so without that it is plain ERM"

    cos_lambda = Hparam(1e-4, LogUniform(-5, 0))
    iters = Hparam(200, LogUniform(0, 4), warm_up=True)
    groupdro_eta = Hparam(0.01, LogUniform(-3, -1))

    def setup(self) -> None:
        count = self.problem.num_domains
        heads = [nn.Linear(self.num_features, self.problem.num_classes) for _ in range(count)]
        self.domain_heads = nn.ModuleList(heads).requires_grad_(False)
        self.importance = nn.Buffer(1 - torch.eye(count))  # Row q: how much each other domain counts for q.

    def restarts_optimizer(self, step: int) -> bool:
        return False

    def forward(self, out: Outputs) -> Loss:
        if out.step < self.iters:
            return Loss(
                out.cross_entropy, nll=out.cross_entropy, trm_loss=torch.zeros_like(out.cross_entropy)
            )

        importance = self.importance / self.importance.sum(1, keepdim=True)
        by_domain = [self.transfer(out, domain, row) for domain, row in enumerate(importance)]
        risks, alignments = (torch.stack(terms) for terms in zip(*by_domain, strict=True))
        updated = importance * (self.groupdro_eta * importance * risks.detach()).exp()
        self.importance.copy_(updated)

        def transfer_risk(weights: Tensor) -> Tensor:
            return ((weights * risks).sum(1) - self.cos_lambda * alignments).mean()

        # As in DomainBed, the gradient uses the updated importances and the log the previous ones.
        loss = out.cross_entropy + transfer_risk(updated)
        return Loss(loss, nll=out.cross_entropy, trm_loss=transfer_risk(importance))

    def transfer(self, out: Outputs, domain: int, importance: Tensor) -> tuple[Tensor, Tensor]:
        """Every risk of the head fitted to `domain`, and the term for how that head depends on features."""
        weight, bias = (parameter.detach() for parameter in self.domain_heads[domain].parameters())
        if self.problem.class_balanced:
            weight.copy_(out.head.get_parameter("weight").detach())
        _fit(
            weight, bias, out.by_domain(out.features)[domain].detach(), out.by_domain(out.soft_labels)[domain]
        )

        weight.requires_grad_()
        risks = out.domain_means(
            cross_entropy(linear(out.features, weight, bias), out.soft_labels, reduction="none")
        )
        (others_slope,) = torch.autograd.grad(importance @ risks, weight, retain_graph=True)
        (own_slope,) = torch.autograd.grad(risks[domain], weight, create_graph=True)
        return risks, (_inverse_hessian_product(others_slope, own_slope, weight) * own_slope).sum()


def _fit(weight: Tensor, bias: Tensor, features: Tensor, soft_labels: Tensor) -> None:
    """Plain gradient descent on the cross-entropy of a linear head."""
    rate, total = _FITTING_RATE / len(features), soft_labels.sum(1, keepdim=True)
    for _ in range(_FITTING_STEPS):
        errors = linear(features, weight, bias).softmax(1) * total - soft_labels
        weight.addmm_(errors.T, features, alpha=-rate)
        bias.sub_(errors.sum(0), alpha=rate)


def _inverse_hessian_product(vector: Tensor, slope: Tensor, weight: Tensor) -> Tensor:
    """A Neumann series, cut off once it grows large. As in DomainBed, its second term replaces the first."""

    def following(term: Tensor) -> Tensor:
        return term - torch.autograd.grad(slope, weight, term, retain_graph=True)[0]

    term = following(vector)
    total = 2 * term
    for _ in range(_SERIES_TERMS - 1):
        term = following(term)
        total = torch.where(total.abs().max() > _SERIES_LIMIT, total, total + term)
    return total
