"""Mutual information regularisation with an oracle, the pretrained network (Cha et al. 2022)."""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from pmdg.algorithms import Algorithm, Hparam, Logs, Minibatch
from pmdg.models.batch_norm import live_batch_norms
from pmdg.models.featurizer import recorded_outputs

_INITIAL_VARIANCE, _LEAST_VARIANCE = 0.1, 1e-5


class MIRO(Algorithm):
    """Keeps the inner feature maps close to those of the pretrained network."""

    paper = "Cha et al. 2022, arXiv 2203.10789"
    needs_linear_head = True
    needs_images = "MIRO compares the backbone's inner feature maps"

    ld = Hparam(0.1)
    lr_mult = Hparam(10.0, above=0)

    def setup(self) -> None:
        super().setup()
        featurizer = self.network.featurizer
        self._had_live_batch_norm = bool(live_batch_norms(featurizer.train()))
        featurizer.freeze_bn = True
        self.frozen_featurizer = deepcopy(featurizer).requires_grad_(False)
        self.taps, self.frozen_taps = featurizer.taps(), self.frozen_featurizer.taps()
        initial = math.log(math.expm1(_INITIAL_VARIANCE - _LEAST_VARIANCE))
        self.raw_variances = nn.ParameterList(torch.full((tap.channels,), initial) for tap in self.taps)
        self.variance_optimizer = self.add_optimizer(self.raw_variances, lr=self.lr * self.lr_mult)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.frozen_featurizer.eval()
        return self

    def train_step(self, batch: Minibatch) -> Logs:
        with recorded_outputs([tap.module for tap in self.frozen_taps]) as anchors:
            self.frozen_featurizer(batch.images)
        with recorded_outputs([tap.module for tap in self.taps]) as maps:
            out = self.outputs(batch)

        terms = []
        for tap, raw_variance in zip(self.taps, self.raw_variances, strict=True):
            drift = _MeanSquare.apply((maps.pop(0) - anchors.pop(0)).movedim(tap.axis, -1))
            variance = softplus(raw_variance) + _LEAST_VARIANCE
            terms.append((self.mean_over_ranks(drift) / variance + variance.log()).mean() / 2)
        penalty = torch.stack(terms).sum()
        loss = out.cross_entropy + self.ld * penalty
        self.minimise(loss, self.optimizer, self.variance_optimizer)
        return {"loss": loss, "reg_loss": penalty}

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        if self._had_live_batch_norm:
            yield "MIRO freezes BatchNorm, as its authors do."


class _MeanSquare(torch.autograd.Function):
    """The mean square of each channel (last axis) in float32, without saving a float32 copy for backward."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> Tensor:
        ctx.save_for_backward(maps)
        precise = maps.to(torch.promote_types(maps.dtype, torch.float32), copy=True)
        return precise.square_().flatten(0, -2).mean(0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (maps,) = ctx.saved_tensors
        return maps * (gradient * (2 * len(gradient) / maps.numel())).to(maps.dtype)
