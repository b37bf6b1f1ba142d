"""Marginal transfer learning (Blanchard et al. 2021)."""

from dataclasses import replace

import torch
from torch import nn

from pmdg.algorithms import Algorithm, Choice, Hparam, Logs, Minibatch, Outputs
from pmdg.models.classifier import Layout


class MTL(Algorithm):
    """Shows the head the mean features of the domain, which in prediction are those of the batch."""

    paper = "Blanchard et al. 2021, arXiv 1711.07910"
    useful_domains = 2
    needs_images = None

    mtl_ema = Hparam(0.99, Choice(0.5, 0.9, 0.99, 1), above=0, most=1)
    """The weight of the new mean."""

    def layout(self) -> Layout:
        return replace(super().layout(), append_batch_mean=True)

    def setup(self) -> None:
        super().setup()
        self.embeddings = nn.Buffer(torch.zeros(self.problem.num_domains, self.num_features))

    def train_step(self, batch: Minibatch) -> Logs:
        features, sizes = self.dropout(self.featurize(batch, separately=True)), self.sizes(batch)
        means = torch.stack([domain.mean(0) for domain in features.split(sizes)])
        embeddings = self.mtl_ema * means + (1 - self.mtl_ema) * self.embeddings
        self.embeddings.copy_(embeddings.detach())

        per_row = torch.cat([each.expand(size, -1) for each, size in zip(embeddings, sizes, strict=True)])
        logits = self.network.head(torch.cat([features, per_row], dim=1))
        loss = Outputs(features, logits, self.soft_labels(batch), sizes).risks.sum()
        self.minimise(loss, self.optimizer)
        return {"loss": loss}
