"""Adaptive risk minimisation, in its contextual variant (Zhang et al. 2021)."""

from dataclasses import replace

import torch

from pmdg.algorithms import Algorithm, Hparam, Logs, Minibatch
from pmdg.algorithms.core.hparams import SMALL_DATASETS
from pmdg.models.classifier import Layout


class ARM(Algorithm):
    """Shows the backbone a learnt summary of the batch as a fourth channel, in prediction too."""

    paper = "Zhang et al. 2021, arXiv 2007.02931"
    useful_domains = 2
    needs_images = "ARM adds a fourth channel to the images"

    batch_size = Hparam(8, on={SMALL_DATASETS: Algorithm.batch_size.on[SMALL_DATASETS]}, least=1)

    def layout(self) -> Layout:
        return replace(super().layout(), context_group=self.batch_size)

    def train_step(self, batch: Minibatch) -> Logs:
        context_net, ranks = self.network.context, self.context.ranks
        assert context_net is not None
        with self.network.featurizer.precision():
            maps = context_net(batch.images, ranks)
        summaries = batch.own_rows(context_net.group_means(self.gather(batch, maps)), ranks)
        loss = self.outputs(replace(batch, images=torch.cat([batch.images, summaries], dim=1))).cross_entropy
        self.minimise(loss, self.optimizer)
        return {"loss": loss}
