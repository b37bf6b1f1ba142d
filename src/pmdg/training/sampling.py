"""Which images a step trains on. The answer depends on the step alone, so a resumed run sees the same."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np

from pmdg.config import Config
from pmdg.data import ImageSet
from pmdg.runtime.random import stream


class Sampler(Protocol):
    def __call__(self, step: int, batch_size: int) -> np.ndarray: ...


class WithReplacement:
    """DomainBed's sampling: every image, or with `class_balanced` every class, is equally likely."""

    def __init__(self, labels: np.ndarray, class_balanced: bool, seed: int, place: tuple[int, int]) -> None:
        weights = 1 / np.bincount(labels)[labels] if class_balanced else np.ones(len(labels))
        self._cumulative = weights.cumsum()
        self._seed, self._place = seed, place

    def __call__(self, step: int, batch_size: int) -> np.ndarray:
        points = stream(self._seed, "sampling", step, *self._place).random(batch_size)
        return self._cumulative.searchsorted(points * self._cumulative[-1])


class Epochs:
    """One shuffle of the images after another. A batch may span two, so that none is short or dropped."""

    def __init__(self, count: int, seed: int, place: tuple[int, int]) -> None:
        self._count = count
        self._shuffle = lru_cache(2)(lambda epoch: stream(seed, "epoch", epoch, *place).permutation(count))

    def __call__(self, step: int, batch_size: int) -> np.ndarray:
        epochs, positions = np.divmod(step * batch_size + np.arange(batch_size), self._count)
        return np.concatenate(
            [self._shuffle(epoch)[positions[epochs == epoch]] for epoch in np.unique(epochs).tolist()]
        )


def samplers_for(config: Config, sources: Sequence[ImageSet], pseudo_domains: int) -> list[list[Sampler]]:
    """For each source, one sampler that its pseudo-domains share, or one for each."""

    def sampler(images: ImageSet, place: tuple[int, int]) -> Sampler:
        if config.epochs:
            return Epochs(len(images), config.seed, place)
        return WithReplacement(images.labels, config.class_balanced, config.seed, place)

    draws = 1 if config.sampling == "paired" else pseudo_domains
    return [
        [sampler(images, (source, draw)) for draw in range(draws)] for source, images in enumerate(sources)
    ]
