"""Uniform risk minimisation (Krishnamachari et al. 2024)."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as binary_cross_entropy

from pmdg.algorithms import Algorithm, Choice, Hparam, Logs, LogUniform, Minibatch, Uniform
from pmdg.algorithms.core.hparams import SMALL_DATASETS
from pmdg.models.classifier import Layout
from pmdg.models.heads import mlp

_DISCRIMINATOR_WIDTH = 100


class URM(Algorithm):
    """Makes features that a discriminator cannot tell from uniform noise."""

    paper = "Krishnamachari et al., TMLR 2024"
    needs_images = "URM trains the backbone to fool a discriminator"

    urm_adv_lambda = Hparam(0.1, Uniform(0, 0.2))
    urm_generator_output = Hparam[Any]("tanh", Choice("tanh", "relu"), choices=("tanh", "relu", "sigmoid"))
    urm_discriminator_lr = Hparam(
        5e-5, LogUniform(-6, -4.5), on={SMALL_DATASETS: (1e-3, LogUniform(-5.5, -3.5))}, above=0
    )
    urm_discriminator_hidden_layers = Hparam(1, Choice(1, 2, 3), most=32)
    urm_discriminator_optimizer = Hparam("adam", choices=("adam", "sgd"))
    urm_discriminator_label_smoothing = Hparam(0.0, most=1)

    def layout(self) -> Layout:
        return replace(super().layout(), activation=self.urm_generator_output)

    def setup(self) -> None:
        super().setup()
        hidden = [_DISCRIMINATOR_WIDTH] * (1 + self.urm_discriminator_hidden_layers)
        self.discriminator = mlp([self.num_features, *hidden, 1], activation=nn.LeakyReLU)
        self.discriminator_optimizer = self.add_optimizer(
            self.discriminator,
            lr=self.urm_discriminator_lr,
            rule="adam" if self.urm_discriminator_optimizer == "adam" else "heavy_ball",
        )

    def train_step(self, batch: Minibatch) -> Logs:
        out = self.outputs(batch)
        verdicts = self.discriminator(out.features)
        deception = binary_cross_entropy(verdicts, torch.ones_like(verdicts))
        loss = out.cross_entropy + self.urm_adv_lambda * deception
        self.minimise(loss, self.optimizer)
        self.minimise(self.discriminator_loss(out.features.detach()), self.discriminator_optimizer)
        return {"loss": loss}

    def discriminator_loss(self, features: Tensor) -> Tensor:
        noise = self.draws.uniform("uniform", features)
        real = self.discriminator(2 * noise - 1 if self.urm_generator_output == "tanh" else noise)
        fake = self.discriminator(features)
        real_targets, fake_targets = torch.ones_like(real), torch.zeros_like(fake)
        if smoothing := self.urm_discriminator_label_smoothing:
            real_targets += smoothing * (self.draws.uniform("uniform_real", real) - 1)
            fake_targets += smoothing * self.draws.uniform("uniform_fake", fake)
        fake_loss = binary_cross_entropy(fake, fake_targets)
        return binary_cross_entropy(real, real_targets) + self.urm_adv_lambda * fake_loss
