"""Inter-domain mixup (Yan et al. 2020)."""

import torch

from pmdg.algorithms import Algorithm, Hparam, Logs, LogUniform, Minibatch


class Mixup(Algorithm):
    """Trains on blends of images, and of their labels, from pairs of domains."""

    paper = "Yan et al. 2020, arXiv 2001.00677"
    useful_domains = 2
    needs_images = "Mixup blends the images before the backbone sees them"

    mixup_alpha = Hparam(0.2, LogUniform(-1, 1), above=0)

    def train_step(self, batch: Minibatch) -> Logs:
        order = self.draws.order("order", len(batch.sizes))
        shares = self.draws.beta("lam", self.mixup_alpha, len(order))
        risks = []
        for first, second, share in zip(order, [*order[1:], order[0]], shares, strict=True):
            a, b = batch.pair(first, second)
            blend = Minibatch(
                b.images.lerp(a.images, share), b.soft_labels.lerp(a.soft_labels, share), a.sizes
            )
            risks.append(self.outputs(blend).cross_entropy)
        loss = torch.stack(risks).mean()
        self.minimise(loss, self.optimizer)
        return {"loss": loss}
