"""Transferability by a worst-case head (Zhang et al. 2021)."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from pmdg.algorithms import Algorithm, Choice, Hparam, Logs, LogUniform, Minibatch, Outputs, Uniform
from pmdg.algorithms.core.snapshot import floating_state
from pmdg.models.batch_norm import statistics_repeated


class Transfer(Algorithm):
    """Shrinks the widest gap between domains' risks that a head near the real one can open."""

    paper = "Zhang et al. 2021, arXiv 2106.03632"
    useful_domains = 2
    needs_images = "Transfer's penalty trains only the backbone, so without that it is plain ERM"

    t_lambda = Hparam(1.0, LogUniform(-2, 1))
    delta = Hparam(2.0, Uniform(0.1, 3), above=0)
    d_steps_per_g = Hparam(10, Choice(1, 2, 5), least=1, most=1000)
    lr_d = Hparam(1e-3, LogUniform(-4.5, -2.5))

    def setup(self) -> None:
        super().setup()
        self.adversary = deepcopy(self.network.head)

    def train_step(self, batch: Minibatch) -> Logs:
        out = self.outputs(batch)
        self.minimise(out.cross_entropy, self.optimizer)
        self.minimise(self.gap(out, self.featurize(batch, separately=True)), self.optimizer)

        # The featurizer is fixed during the adversary's steps, so one pass per domain serves all of them.
        with torch.no_grad(), statistics_repeated(self.network, self.d_steps_per_g, passes=len(batch.sizes)):
            features = self.featurize(batch, separately=True)
        adversary, head = floating_state(self.adversary), floating_state(self.network.head)
        torch._foreach_copy_(adversary, head)
        for _ in range(self.d_steps_per_g):
            gap = self.gap(out, features)
            slopes = torch.autograd.grad(gap, list(self.adversary.parameters()))
            torch._foreach_add_(adversary, slopes, alpha=self.lr_d)
            _pull_within(self.delta, adversary, head)
        return {"loss": out.cross_entropy, "gap": gap}

    def gap(self, out: Outputs, features: Tensor) -> Tensor:
        risks = replace(out, logits=self.adversary(self.dropout(features))).risks
        return self.t_lambda * (risks.max() - risks.min())


def _pull_within(radius: float, weights: list[Tensor], centre: list[Tensor]) -> None:
    distance = get_total_norm(torch._foreach_sub(weights, centre))
    for weight, anchor in zip(weights, centre, strict=True):
        weight.lerp_(anchor, (1 - radius / distance).clamp_min(0))
