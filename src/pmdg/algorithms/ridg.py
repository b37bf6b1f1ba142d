"""Rationale invariance (Chen et al. 2023).

Row i's rationale is the C×F matrix W ⊙ z_i of each feature's contribution to each logit.
"""

import torch
from torch import nn

from pmdg.algorithms import Hparam, LogUniform, Loss, Objective, Outputs
from pmdg.errors import PmdgError

_WORKING_COPIES = 4  # Of the part of the bank that a batch touches, in the forward and backward passes.


class RIDG(Objective):
    """Asks that all images of a class reach their logits by the same contributions."""

    paper = "Chen et al. 2023, arXiv 2308.11158"
    needs_linear_head = True
    second_pass_for_logits = True

    momentum = Hparam(0.001, LogUniform(-4, -1), most=1)
    ridg_reg = Hparam(0.01, LogUniform(-2, -1))

    def check(self) -> None:
        super().check()
        classes, memory = self.problem.num_classes, self.problem.memory_bytes
        touched = min(classes, self.problem.num_domains * self.problem.batch_size)
        needed = (classes + _WORKING_COPIES * touched) * classes * self.num_features * torch.float32.itemsize
        if memory is not None and needed > memory:
            raise PmdgError(
                f"RIDG's bank for {classes:,} classes and {self.num_features:,} features needs "
                f"{needed / 1e9:,.1f} GB, and the device has {memory / 1e9:,.1f} GB. "
                "Choose a narrower backbone or another algorithm."
            )

    def setup(self) -> None:
        classes = self.problem.num_classes
        self.bank = nn.Buffer(torch.zeros(classes, classes, self.num_features))
        self.seen = nn.Buffer(torch.zeros(classes, dtype=torch.bool))

    def forward(self, out: Outputs) -> Loss:
        weight = out.head.get_parameter("weight")
        # Take a fixed number of classes that covers those present, to avoid synchronising with the GPU.
        counts, classes = out.class_members.sum(0).topk(min(out.logits.shape))
        present = counts > 0
        shares = out.class_members.T[classes].to(weight.dtype) / counts.clamp_min(1)[:, None]
        means = shares @ out.features
        variances = shares @ out.features.square() - means.square()
        mean_rationales = weight * means[:, None]

        rates = present * torch.ones_like(means[:, 0]).masked_fill_(self.seen[classes], self.momentum)
        remembered = self.bank[classes].lerp_(mean_rationales.detach(), rates[:, None, None])
        self.bank[classes] = remembered
        self.seen[classes] |= present

        # A class's mean squared distance to the bank is that of its mean rationale, plus the variance.
        distances = (mean_rationales - remembered).square().sum((1, 2)) + variances @ weight.square().sum(0)
        penalty = (distances * present).sum() / len(weight)
        return Loss(out.cross_entropy + self.ridg_reg * penalty)
