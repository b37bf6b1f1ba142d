"""SWAD (Cha et al. 2021, arXiv 2102.08604): the mean of the weights across the valley of validation loss."""

from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from pmdg.algorithms.core.hparams import Hparam, complete, declared
from pmdg.models.batch_norm import estimate_statistics, live_batch_norms


class Swad:
    """Watches a classifier as it trains. A segment is the mean of its weights between two evaluations."""

    n_converge = Hparam(3, least=1)
    n_tolerance = Hparam(6, least=1)
    tolerance_ratio = Hparam(0.3)
    swad_bn_batches = Hparam(500, least=1)

    def __init__(self, classifier: nn.Module, hparams: Mapping[str, Any]) -> None:
        own = declared(Swad)
        self.hparams = complete(own, {name: hparams[name] for name in own if name in hparams}, "SWAD")
        self._classifier = classifier
        self._weights = [parameter.detach() for parameter in classifier.parameters()]
        self._running = [torch.zeros_like(weight) for weight in self._weights]
        self._updates = 0
        self._losses: list[float] = []
        self._recent: dict[int, Tensor] = {}  # The segments that may yet be chosen, flat and on the host.
        self._valley_start: int | None = None
        self._mean = torch.empty(0)
        self.threshold: float | None = None
        self.chosen: list[int] = []
        """The segments in the average so far. As in the authors' code, one can count twice."""
        self.stopped = False

    def after_update(self) -> None:
        self._updates += 1
        torch._foreach_lerp_(self._running, self._weights, 1 / self._updates)

    def after_evaluation(self, validation_loss: float) -> bool:
        """Takes the live model's validation cross-entropy. True means that training should stop."""
        now = len(self._losses)
        self._losses.append(float(validation_loss))
        segment = self._running if self._updates else self._weights
        self._recent[now] = torch.cat([weight.reshape(-1) for weight in segment]).cpu()
        self._recent.pop(now - max(self.n_converge, self.n_tolerance), None)
        self._updates = 0

        if self._valley_start is None:
            self._look_for_valley(now)
        elif self._window_start() >= self._valley_start and not self.stopped:
            self.stopped = not self._choose_if_in_valley(self._window_start())
        return self.stopped

    def finish(self, batches: Callable[[int], Iterable[Tensor]]) -> None:
        """Writes the average into the classifier. `batches(n)` yields n batches of training images."""
        if not self._losses:
            return
        last = len(self._losses) - 1
        if self._valley_start is None:
            self._mean = self._recent[last]
        elif not self.stopped:
            for index in range(self._window_start() + 1, last + 1):
                if not self._choose_if_in_valley(index):
                    break
            self.stopped = True

        means = self._mean.split([weight.numel() for weight in self._weights])
        for weight, mean in zip(self._weights, means, strict=True):
            weight.copy_(mean.view(weight.shape))
        was_training = self._classifier.training
        if live_batch_norms(self._classifier.train()):
            estimate_statistics(self._classifier, batches(self.swad_bn_batches))
        self._classifier.train(was_training)

    def training_state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STATE}

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _STATE})
        self._running = [
            saved.to(now.device) for saved, now in zip(self._running, self._weights, strict=True)
        ]
        self._recent = {index: segment.cpu() for index, segment in self._recent.items()}
        self._mean = self._mean.cpu()

    def _window_start(self) -> int:
        return max(0, len(self._losses) - self.n_tolerance)

    def _look_for_valley(self, now: int) -> None:
        start = now - self.n_converge + 1
        if start < 0 or self._losses[start] > min(self._losses[start:]):
            return
        self._valley_start = start
        self._mean = self._recent[start]  # The result, unless a segment is chosen.
        self.threshold = (1 + self.tolerance_ratio) * fmean(self._losses[start:])

        surplus = self.n_tolerance - self.n_converge
        if surplus <= 0:
            first, last = start, start - surplus
        else:
            first, last = self._window_start(), min(now, self._window_start() + surplus)
            too_high = [index for index in range(first, last + 1) if self._losses[index] > self.threshold]
            first = too_high[-1] + 1 if too_high else first
        for index in range(first + 1, last + 1):
            self._choose(index)

    def _choose_if_in_valley(self, index: int) -> bool:
        in_valley = self.threshold is not None and min(self._losses[index:]) <= self.threshold
        if in_valley:
            self._choose(index)
        return in_valley

    def _choose(self, index: int) -> None:
        self.chosen.append(index)
        self._mean = self._mean.lerp(self._recent[index], 1 / len(self.chosen))


_STATE = (
    *("_running", "_updates", "_losses", "_recent", "_valley_start", "_mean"),
    *("threshold", "chosen", "stopped"),
)
