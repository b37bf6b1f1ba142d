"""The input of one update."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pmdg.batch import Batch
from pmdg.runtime.ranks import Ranks


@dataclass(frozen=True)
class Minibatch:
    """This rank's rows of every domain, one domain after the other."""

    images: Tensor
    """N×3×S×S, or N×F features if the backbone is frozen and they were computed beforehand."""
    soft_labels: Tensor
    """Class probabilities, N×C."""
    sizes: tuple[int, ...]
    """The number of rows of each domain."""

    @classmethod
    def from_batch(cls, batch: Batch, num_classes: int) -> Self:
        num_domains, size = batch.labels.shape
        soft_labels = batch.soft_labels(num_classes).flatten(0, 1)
        return cls(batch.images.flatten(0, 1), soft_labels, (size,) * num_domains)

    @property
    def targets(self) -> Tensor:
        """Another name for `soft_labels`."""
        return self.soft_labels

    def domain(self, index: int, rows: int | None = None) -> Self:
        """One domain alone, or its first `rows`."""
        start, size = sum(self.sizes[:index]), rows or self.sizes[index]
        return type(self)(self.images[start : start + size], self.soft_labels[start : start + size], (size,))

    def domains(self) -> list[Self]:
        return [self.domain(index) for index in range(len(self.sizes))]

    def pair(self, first: int, second: int) -> tuple[Self, Self]:
        """Two domains, cut to the same length."""
        rows = min(self.sizes[first], self.sizes[second])
        return self.domain(first, rows), self.domain(second, rows)

    def gather(self, rows: Tensor, ranks: Ranks) -> Tensor:
        """From one row per image here to one row per image of all ranks, still grouped by domain."""
        if ranks.count == 1:
            return rows
        by_rank = ranks.gather(rows).unflatten(0, (ranks.count, -1))
        return torch.cat([domain.flatten(0, 1) for domain in by_rank.split(self.sizes, dim=1)])

    def own_rows(self, rows: Tensor, ranks: Ranks) -> Tensor:
        """The inverse of `gather`."""
        domains = rows.split([size * ranks.count for size in self.sizes])
        return torch.cat([domain[ranks.own_rows(len(domain))] for domain in domains])
