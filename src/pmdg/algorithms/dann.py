"""Domain-adversarial training (Ganin et al. 2016), and its class-conditional form (Li et al. 2018)."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pmdg.algorithms import Hparam, Logs, LogUniform, Minibatch, Outputs
from pmdg.algorithms.core.game import DomainGame


class DANN(DomainGame):
    """Makes features from which a discriminator cannot tell the domain."""

    paper = "Ganin et al. 2016, arXiv 1505.07818"
    needs_images = "DANN trains the backbone to fool a discriminator"

    lambda_ = Hparam(1.0, LogUniform(-2, 2))
    grad_penalty = Hparam(0.0, LogUniform(-2, 1))
    lr_g = replace(DomainGame.lr, follows="lr")
    lr_d = replace(DomainGame.lr, follows="lr")
    weight_decay_g = replace(DomainGame.weight_decay, follows="weight_decay")
    weight_decay_d = Hparam(0.0, LogUniform(-6, -2), follows="weight_decay")

    def setup(self) -> None:
        self.discriminator = self.make_discriminator()
        self.optimizer = self.add_optimizer(
            self.network, lr=self.lr_g, weight_decay=self.weight_decay_g, betas=self.betas
        )
        self.discriminator_optimizer = self.add_optimizer(
            *self.adversaries(), lr=self.lr_d, weight_decay=self.weight_decay_d, betas=self.betas
        )

    def train_step(self, batch: Minibatch) -> Logs:
        with torch.set_grad_enabled(not self.is_discriminators_turn):
            out = self.outputs(batch)
        domain_loss = self.domain_loss(out)
        if self.is_discriminators_turn:
            self.minimise(domain_loss, self.discriminator_optimizer)
            return {"loss": out.cross_entropy, "disc_loss": domain_loss}
        loss = out.cross_entropy - self.lambda_ * domain_loss
        self.minimise(loss, self.optimizer)
        return {"loss": out.cross_entropy, "gen_loss": loss}

    def domain_loss(self, out: Outputs) -> Tensor:
        inputs = self.discriminator_inputs(out).requires_grad_()
        errors = cross_entropy(self.discriminator(inputs), out.domains, reduction="none")
        if not self.grad_penalty:
            return self.pooled(errors, out)
        (slopes,) = torch.autograd.grad(errors.sum(), inputs, create_graph=True)
        return self.pooled(errors, out) + self.grad_penalty * slopes.square().sum(1).mean()

    def adversaries(self) -> list[nn.Module]:
        return [self.discriminator]

    def discriminator_inputs(self, out: Outputs) -> Tensor:
        return out.features

    def pooled(self, errors: Tensor, out: Outputs) -> Tensor:
        return errors.mean()


class CDANN(DANN):
    """DANN with a discriminator that knows the class, and weighs the classes equally."""

    paper = "Li et al., ECCV 2018"
    needs_images = "CDANN trains the backbone to fool a discriminator"

    def setup(self) -> None:
        self.class_embedding = nn.Embedding(self.problem.num_classes, self.num_features)
        super().setup()

    def adversaries(self) -> list[nn.Module]:
        return [self.discriminator, self.class_embedding]

    def discriminator_inputs(self, out: Outputs) -> Tensor:
        return out.features + self.class_embedding(out.labels)

    def pooled(self, errors: Tensor, out: Outputs) -> Tensor:
        # As in DomainBed, the number of classes is read off the batch's highest label.
        return (errors / out.class_members.sum(0)[out.labels]).sum() / (out.labels.max() + 1)
