"""Additive disentanglement of domain features with remix loss (Demirel et al. 2023)."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from pmdg.algorithms import Choice, Hparam, Logs, Minibatch, Outputs
from pmdg.algorithms.core.game import DomainGame
from pmdg.algorithms.core.hparams import SMALL_DATASETS
from pmdg.models.classifier import Layout
from pmdg.models.heads import make_head

_TEMPERATURE = 0.07
_EPSILON = 1e-5


class ADRMX(DomainGame):
    """Subtracts a second backbone's domain features, and remixes the rest with those of other images."""

    paper = "Demirel et al. 2023, arXiv 2308.06624"
    needs_images = "ADRMX trains a second backbone on the images"

    lr = Hparam(
        3e-5,
        Choice(2e-5, 3e-5, 4e-5, 5e-5),
        on={SMALL_DATASETS: (3e-3, Choice(5e-4, 1e-3, 2e-3, 3e-3))},
        above=0,
    )
    cnt_lambda = Hparam(1.0)
    dclf_lambda = Hparam(1.0)
    rmxd_lambda = Hparam(1.0)
    disc_lambda = Hparam(0.75)
    d_steps_per_g_step = replace(DomainGame.d_steps_per_g_step, default=2, search=None)
    beta1 = replace(DomainGame.beta1, search=None)
    mlp_width = replace(DomainGame.mlp_width, search=None)
    mlp_depth = replace(DomainGame.mlp_depth, default=9, search=Choice(8, 9, 10))
    mlp_dropout = replace(DomainGame.mlp_dropout, search=None)

    def layout(self) -> Layout:
        return replace(super().layout(), deep_head=True)

    def setup(self) -> None:
        self.domain_featurizer = self.make_featurizer()
        self.invariant_head = make_head(self.num_features, self.problem.num_classes, deep=True)
        self.domain_head = make_head(self.num_features, self.problem.num_domains, deep=True)
        self.discriminator = self.make_discriminator()
        networks = (self.network, self.domain_featurizer, self.invariant_head, self.domain_head)
        self.optimizer = self.add_optimizer(*networks, weight_decay=0, betas=self.betas)
        self.discriminator_optimizer = self.add_optimizer(
            self.discriminator, weight_decay=0, betas=self.betas
        )

    def train_step(self, batch: Minibatch) -> Logs:
        with torch.set_grad_enabled(not self.is_discriminators_turn):
            out = self.outputs(batch)
            specific = self.dropout(self.gather(batch, self.domain_featurizer(batch.images)))
        invariant = out.features - specific
        domain_loss = cross_entropy(self.discriminator(invariant), out.domains)
        if self.is_discriminators_turn:
            self.minimise(domain_loss, self.discriminator_optimizer)
            return {"loss": out.cross_entropy, "loss_disc": domain_loss}

        weighted = {
            "loss_clf_int": (1, out.cross_entropy),
            "loss_clf_fin": (1, cross_entropy(self.invariant_head(invariant), out.soft_labels)),
            "loss_dmn": (self.dclf_lambda, cross_entropy(self.domain_head(specific), out.domains)),
            "loss_remixed": (self.rmxd_lambda, _remix_loss(out, invariant, specific)),
            "loss_cnt_int": (self.cnt_lambda, _contrastive_loss(out.features, out.labels)),
            "loss_cnt_final": (self.cnt_lambda, _contrastive_loss(invariant, out.labels)),
            "loss_disc": (-self.disc_lambda, domain_loss),
        }
        total = torch.stack([weight * term for weight, term in weighted.values()]).sum()
        self.minimise(total, self.optimizer)
        terms = {name: term for name, (_, term) in weighted.items()}
        return {"loss": out.cross_entropy, "loss_total": total, **terms}

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        if self.weight_decay:
            yield "As in DomainBed, ADRMX does not use weight_decay."


def _remix_loss(out: Outputs, invariant: Tensor, specific: Tensor) -> Tensor:
    """For each class, classifies one member's invariant features plus another's domain features."""
    counts = out.class_members.sum(0)
    places = (counts.cumsum(0) - counts)[:, None] + out.draws.distinct_pairs("pair", counts)
    first, second = out.labels.argsort(stable=True)[places.clamp_max(len(invariant) - 1)].T
    losses = cross_entropy(
        out.head(invariant[first] + specific[second]), out.soft_labels[first], reduction="none"
    )
    return (losses * (counts >= 2)).mean()


def _contrastive_loss(features: Tensor, labels: Tensor) -> Tensor:
    unit = normalize(features)
    others = ~torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    affinities = (unit @ unit.T / _TEMPERATURE).exp() / 2 * others
    log_shares = (affinities / (_EPSILON + affinities.sum(1, keepdim=True)) + _EPSILON).log()
    classmates = (labels[:, None] == labels) & others
    by_row = (log_shares * classmates).sum(1) / classmates.sum(1).clamp_min(1)
    return -by_row.sum() / (classmates.any(1).sum() + 1)
