"""The random numbers of one update."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pmdg.runtime.random import stream


@dataclass(frozen=True)
class StepDraws:
    """Each draw depends on the seed, the step and its name alone, so every rank gets the same.

    Draws that control Python code are returned as lists. The others are tensors on their argument's device.
    """

    seed: int
    step: int

    def order(self, name: str, count: int) -> list[int]:
        return self._stream(name).permutation(count).tolist()

    def beta(self, name: str, alpha: float, count: int) -> list[float]:
        return self._stream(name).beta(alpha, alpha, count).tolist()

    def below(self, name: str, limits: tuple[int, ...]) -> list[int]:
        """One whole number from 0 up to, but not including, each limit."""
        return self._stream(name).integers(np.array(limits)).tolist()

    def uniform(self, name: str, like: Tensor) -> Tensor:
        return _on_device_of(self._stream(name).random(like.shape, dtype=np.float32), like).to(like.dtype)

    def permutation(self, name: str, rows: Tensor) -> Tensor:
        return _on_device_of(self._stream(name).permutation(len(rows)), rows)

    def permutation_within_classes(self, name: str, labels: Tensor) -> Tensor:
        shuffle = self.permutation(name, labels)
        shuffled_by_class = shuffle[labels[shuffle].argsort(stable=True)]
        return torch.empty_like(shuffle).scatter_(0, labels.argsort(stable=True), shuffled_by_class)

    def distinct_pairs(self, name: str, counts: Tensor) -> Tensor:
        """Two different numbers below each count, as a row. Counts below 2 give zeros."""
        first, offset = _on_device_of(self._stream(name).integers(2**62, size=(2, len(counts))), counts)
        limits = counts.clamp_min(1)
        first = first % limits
        second = (first + 1 + offset % (counts - 1).clamp_min(1)) % limits
        return torch.stack([first, second], dim=1)

    def _stream(self, name: str) -> np.random.Generator:
        return stream(self.seed, f"algorithm {name}", self.step)


def _on_device_of(values: np.ndarray, tensor: Tensor) -> Tensor:
    # A non-blocking copy spares the host a wait, but only on CUDA is it safe to free the source meanwhile.
    return torch.from_numpy(values).to(tensor.device, non_blocking=tensor.is_cuda)
