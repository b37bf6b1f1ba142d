"""Invariant gradient variances (Ramé et al. 2022)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from pmdg.algorithms import Hparam, LogUniform, Loss, Objective, Outputs, Uniform
from pmdg.models.heads import head_widths


class Fishr(Objective):
    """Matches, between domains, the variance of the head's per-image gradients."""

    paper = "Ramé et al. 2022, arXiv 2109.02934"
    useful_domains = 2

    lambda_ = Hparam(1000.0, LogUniform(1, 4))
    penalty_anneal_iters = Hparam(1500, Uniform(0, 5000), warm_up=True)
    ema = Hparam(0.95, Uniform(0.9, 0.99), below=1)

    def setup(self) -> None:
        widths = head_widths(self.num_features, self.problem.num_classes, self.nonlinear_classifier)
        head_size = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
        self.running_variances = nn.Buffer(torch.zeros(self.problem.num_domains, head_size))

    def forward(self, out: Outputs) -> Loss:
        running = self.ema * self.running_variances + (1 - self.ema) * _gradient_variances(out)
        self.running_variances.copy_(running.detach())
        variances = running / (1 - self.ema)
        penalty = (variances - variances.mean(0)).square().mean()
        weight = 0.0 if out.step < self.penalty_anneal_iters else self.lambda_
        return Loss(out.cross_entropy + weight * penalty, nll=out.cross_entropy, penalty=penalty)


def _gradient_variances(out: Outputs) -> Tensor:
    """For each domain and each parameter of the head, the variance of the rows' gradients."""
    inputs, outputs, rows = [], [], out.features
    for layer in out.head if isinstance(out.head, nn.Sequential) else [out.head]:
        before, rows = rows, layer(rows)
        if isinstance(layer, nn.Linear):
            inputs.append(pad(before, (0, 1), value=1))  # The bias is the weight of a constant input.
            outputs.append(rows)
    errors = torch.autograd.grad(
        cross_entropy(rows, out.soft_labels, reduction="sum"), outputs, create_graph=True
    )
    layers = [
        torch.stack(
            [_outer_product_variance(*domain) for domain in zip(*map(out.by_domain, pair), strict=True)]
        )
        for pair in zip(errors, inputs, strict=True)
    ]
    return torch.cat(layers, dim=1)


def _outer_product_variance(errors: Tensor, inputs: Tensor) -> Tensor:
    """A row's gradient in a linear layer is error ⊗ input, so its moments are matrix products."""
    mean = errors.T @ inputs / len(inputs)
    return (errors.square().T @ inputs.square() / len(inputs) - mean.square()).flatten()
