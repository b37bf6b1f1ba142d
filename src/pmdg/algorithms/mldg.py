"""Meta-learning domain generalisation, to first order (Li et al. 2018)."""

from collections.abc import Iterator
from itertools import cycle

import torch

from pmdg.algorithms import Algorithm, Choice, Hparam, Logs, LogUniform, Minibatch
from pmdg.algorithms.core.algorithm import Gradients
from pmdg.algorithms.core.snapshot import Snapshot
from pmdg.models.batch_norm import live_batch_norms


class MLDG(Algorithm):
    """Asks that a step on some domains also helps the others."""

    paper = "Li et al. 2018, arXiv 1710.03463"
    least_domains = 2
    needs_images = None

    mldg_beta = Hparam(1.0, LogUniform(-1, 1))
    n_meta_test = Hparam(2, Choice(1, 2), least=1)

    def setup(self) -> None:
        self.optimizer = self.add_optimizer(self.network)
        self.inner_optimizer = self.add_optimizer(self.network)
        self.start = Snapshot(self.network)

    def train_step(self, batch: Minibatch) -> Logs:
        order = self.draws.order("order", len(batch.sizes))
        held_out = min(self.n_meta_test, len(order) - 1)
        parameters = self.optimizer.parameters
        total: Gradients = [None] * len(parameters)
        losses = []
        self.start.take()
        for pair in zip(order[:-held_out], cycle(order[-held_out:])):
            meta_train, meta_test = batch.pair(*pair)
            train_risk = self.outputs(meta_train).cross_entropy
            gradients = self.gradients(train_risk, parameters)
            self.inner_optimizer.apply(gradients, self.step)
            self.inner_optimizer.restart()
            _accumulate(total, gradients, 1 / len(order))

            test_risk = self.outputs(meta_test).cross_entropy
            _accumulate(total, self.gradients(test_risk, parameters), self.mldg_beta / len(order))
            losses.append(train_risk + self.mldg_beta * test_risk)
            self.start.restore()
        self.optimizer.apply(total, self.step)
        return {"loss": torch.stack(losses).sum() / len(order)}

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        if self.n_meta_test >= (count := self.problem.num_domains):
            yield f"MLDG lowers n_meta_test to {count - 1}, so that one of the {count} domains is trained on."
        if live_batch_norms(self.network):
            yield "As in DomainBed, MLDG never updates BatchNorm's running statistics. Consider --freeze-bn."


def _accumulate(total: Gradients, gradients: Gradients, weight: float) -> None:
    for index, (so_far, gradient) in enumerate(zip(total, gradients, strict=True)):
        if gradient is not None:
            total[index] = gradient.mul_(weight) if so_far is None else so_far.add_(gradient, alpha=weight)
