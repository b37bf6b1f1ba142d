"""Gradient matching for domain generalisation (Shi et al. 2022)."""

from pmdg.algorithms import Algorithm, Choice, Hparam, Logs, Minibatch
from pmdg.algorithms.core.snapshot import Snapshot


class Fish(Algorithm):
    """Steps on one domain after another and keeps part of the way, which aligns their gradients."""

    paper = "Shi et al. 2022, arXiv 2104.09937"
    useful_domains = 2
    needs_images = None

    meta_lr = Hparam(0.5, Choice(0.05, 0.1, 0.5), above=0)

    def setup(self) -> None:
        super().setup()
        self.start = Snapshot(self.network)

    def train_step(self, batch: Minibatch) -> Logs:
        self.start.take()
        for domain in batch.domains():
            risk = self.outputs(domain).cross_entropy
            self.minimise(risk, self.optimizer)
        self.start.move_back(1 - self.meta_lr)
        return {"loss": risk}
