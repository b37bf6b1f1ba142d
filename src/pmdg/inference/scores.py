"""Accuracy and the other measures of a model's predictions on labelled images. It needs no torch."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pmdg.inference.predictor import softmax
from pmdg.results import are_imbalanced

if TYPE_CHECKING:
    from torch import Tensor

_CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Score:
    """The true and the predicted class of some images."""

    labels: np.ndarray
    predictions: np.ndarray
    total_loss: float
    """Cross-entropy before the temperature, summed over the images."""
    sample: tuple[tuple[np.ndarray, int], ...] = ()
    """The logits and the true class of a few of the images."""
    confidences: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Each prediction's probability, after the temperature."""
    margins: np.ndarray = field(default_factory=lambda: np.empty(0))
    """For a model of two classes, each image's second logit minus its first. Otherwise empty."""

    @classmethod
    def of(
        cls, logits: "Tensor", labels: "Tensor", sampled: Iterable[int] = (), temperature: float = 1.0
    ) -> Self:
        from torch.nn.functional import cross_entropy

        score = cls.of_arrays(logits.numpy(), labels.numpy(), temperature)
        sample = tuple((logits[row].numpy().copy(), int(labels[row])) for row in sampled)
        return replace(score, total_loss=cross_entropy(logits, labels, reduction="sum").item(), sample=sample)

    @classmethod
    def of_arrays(cls, logits: np.ndarray, labels: np.ndarray, temperature: float = 1.0) -> Self:
        """Without the loss, which only training needs."""
        # Probabilities would round to 1, and tie.
        margins = logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else np.empty(0)
        return cls(labels, logits.argmax(1), float("nan"), (), softmax(logits / temperature).max(1), margins)

    @classmethod
    def joined(cls, scores: Iterable[Self]) -> Self:
        parts = list(scores)
        return cls(
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.predictions for part in parts]),
            sum(part.total_loss for part in parts),
            tuple(chain.from_iterable(part.sample for part in parts)),
            np.concatenate([part.confidences for part in parts]),
            np.concatenate([part.margins for part in parts]),
        )

    def at_temperature(self, temperature: float) -> Self:
        """The same score with other confidences. Its sample must hold every image."""
        logits = np.stack([logits for logits, _ in self.sample])
        return replace(self, confidences=softmax(logits / temperature).max(1))

    @property
    def count(self) -> int:
        return len(self.labels)

    @property
    def accuracy(self) -> float:
        return int((self.labels == self.predictions).sum()) / self.count

    @property
    def loss(self) -> float:
        return self.total_loss / self.count

    @property
    def is_imbalanced(self) -> bool:
        return are_imbalanced(np.unique(self.labels, return_counts=True)[1].tolist())

    @property
    def balanced_accuracy(self) -> float:
        """The mean accuracy of the classes that have an image."""
        right, actual, _ = self._counts_by_class()
        return float((right[actual > 0] / actual[actual > 0]).mean())

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that have an image or were predicted."""
        right, actual, predicted = self._counts_by_class()
        occurs = actual + predicted > 0
        return float((2 * right[occurs] / (actual + predicted)[occurs]).mean())

    @property
    def auroc(self) -> float | None:
        """The area under the ROC curve. None unless the model has two classes, and both have an image."""
        if not self.margins.size or self.labels.min() == self.labels.max():
            return None
        return auroc(self.margins[self.labels == 0], self.margins[self.labels == 1])

    @property
    def calibration_error(self) -> float:
        """The expected gap between confidence and accuracy, over bins of equal width (Guo et al. 2017)."""
        bins = np.digitize(self.confidences, np.linspace(0, 1, _CALIBRATION_BINS + 1), right=True)
        gaps = np.bincount(bins, weights=self.confidences - (self.labels == self.predictions))
        return float(np.abs(gaps).sum() / self.count)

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

    def _counts_by_class(self) -> list[np.ndarray]:
        """Right predictions, images and predictions."""
        size = max(self.labels.max(), self.predictions.max()) + 1
        right = self.labels[self.labels == self.predictions]
        return [np.bincount(each, minlength=size) for each in (right, self.labels, self.predictions)]


def auroc(negatives: np.ndarray, positives: np.ndarray) -> float:
    """The share of pairs in which the positive has the higher score. A tie counts half."""
    ordered = np.sort(negatives)
    below = ordered.searchsorted(positives, "left") + ordered.searchsorted(positives, "right")
    return float(below.mean() / (2 * len(ordered)))


def accuracies(scores: Mapping[str, Score]) -> dict[str, float]:
    return {name: score.accuracy for name, score in scores.items()}


def measures_by_domain(scores: Mapping[str, Score], classes: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The measures beyond plain accuracy, for JSON: `{measure: {domain: value}}`."""
    return {
        "balanced_accuracy": {name: score.balanced_accuracy for name, score in scores.items()},
        "macro_f1": {name: score.macro_f1 for name, score in scores.items()},
        "auroc": {name: score.auroc for name, score in scores.items()},
        "calibration_error": {name: score.calibration_error for name, score in scores.items()},
        "confusion": {name: score.confusion(classes) for name, score in scores.items()},
    }
