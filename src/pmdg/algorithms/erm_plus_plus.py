"""ERM++ (Teterwak et al. 2023), with only the parts that DomainBed implements."""

from collections.abc import Iterator
from copy import deepcopy

import torch

from pmdg.algorithms import Algorithm, Hparam, Logs, LogUniform, Minibatch
from pmdg.algorithms.core.snapshot import floating_state
from pmdg.models.batch_norm import live_batch_norms
from pmdg.models.classifier import Classifier


class ERMPlusPlus(Algorithm):
    """Trains the head first, then everything, and predicts with the running mean of the weights."""

    paper = "Teterwak et al. 2023, arXiv 2304.01973"
    needs_images = None

    linear_lr = Hparam(5e-5, LogUniform(-5, -3.5), above=0, follows="lr")
    linear_steps = Hparam(500, warm_up=True)
    sma_start = Hparam(600, warm_up=True)

    def setup(self) -> None:
        super().setup()
        self.head_optimizer = self.add_optimizer(self.network.head, lr=self.linear_lr)
        self.average = deepcopy(self.network).requires_grad_(False)

    @property
    def classifier(self) -> Classifier:
        return self.average

    def train_step(self, batch: Minibatch) -> Logs:
        head_only = self.step <= self.linear_steps
        with torch.set_grad_enabled(not head_only):
            features = self.featurize(batch)
        loss = self.outputs_from(batch, features).cross_entropy
        self.minimise(loss, self.head_optimizer if head_only else self.optimizer)

        averaged_so_far = max(self.step + 2 - self.sma_start, 0)
        share = 1 / (averaged_so_far + 1)
        torch._foreach_lerp_(floating_state(self.average), floating_state(self.network), share)
        if live_batch_norms(self.average):
            self.average.featurizer(batch.images)  # Updates the averaged model's BatchNorm statistics.
        return {"loss": loss}

    def remarks(self) -> Iterator[str]:
        yield from super().remarks()
        if (total := self.context.optimization.total_steps) and total <= self.linear_steps + 1:
            yield f"ERM++ trains only the head in this run, because linear_steps is {self.linear_steps:,}."
