"""Accuracy, overall and per class."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy


@dataclass(frozen=True)
class Score:
    """The true and the predicted class of some images."""

    labels: np.ndarray
    predictions: np.ndarray
    total_loss: float
    sample: tuple[tuple[np.ndarray, int], ...] = ()
    """The logits and the true class of a few of the images."""

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, sampled: Iterable[int] = ()) -> Self:
        loss = cross_entropy(logits, labels, reduction="sum").item()
        sample = tuple((logits[row].numpy().copy(), int(labels[row])) for row in sampled)
        return cls(labels.numpy(), logits.argmax(1).numpy(), loss, sample)

    @classmethod
    def joined(cls, scores: Iterable[Self]) -> Self:
        labels, predictions, losses, samples = zip(*(vars(score).values() for score in scores), strict=True)
        return cls(np.concatenate(labels), np.concatenate(predictions), sum(losses), tuple(chain(*samples)))

    @property
    def count(self) -> int:
        return len(self.labels)

    @property
    def accuracy(self) -> float:
        return int((self.labels == self.predictions).sum()) / self.count

    @property
    def loss(self) -> float:
        return self.total_loss / self.count

    def per_class(self, classes: Sequence[str]) -> dict[str, float]:
        """Classes without an image are left out."""
        return {name: row.get(name, 0) / sum(row.values()) for name, row in self.confusion(classes).items()}

    def confusion(self, classes: Sequence[str]) -> dict[str, dict[str, int]]:
        """Counts by true class, then by predicted class. Zeros are left out."""
        matrix: dict[str, dict[str, int]] = defaultdict(dict)
        pairs = Counter(zip(self.labels.tolist(), self.predictions.tolist(), strict=True))
        for (label, prediction), count in sorted(pairs.items()):
            matrix[classes[label]][classes[prediction]] = count
        return dict(matrix)
