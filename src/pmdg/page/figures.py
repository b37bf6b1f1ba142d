"""Accuracies with their intervals: of a domain, of each class, and by confidence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Literal, NamedTuple

import numpy as np

from pmdg.data import ImageSet
from pmdg.evaluation.predictions import Scored
from pmdg.inference.scores import Score

Kind = Literal["target", "given", "source"]
"""Of another domain than the training images, of unknown relation to them, or of the same domain."""

_Z_FOR_95_PERCENT = 1.96
_CONFIDENCE_BANDS = {
    "below 50%": 0,
    "50 to 70%": 0.5,
    "70 to 90%": 0.7,
    "90 to 99%": 0.9,
    "99% or more": 0.99,
}


class Share(NamedTuple):
    right: int
    images: int

    @property
    def value(self) -> float:
        return self.right / self.images

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which also holds for few images and near 0 and 1."""
        added = _Z_FOR_95_PERCENT**2
        centre = self.right + added / 2
        spread = _Z_FOR_95_PERCENT * sqrt(self.right * (1 - self.value) + added / 4)
        return max((centre - spread) / (self.images + added), 0), min(
            (centre + spread) / (self.images + added), 1
        )


class Band(NamedTuple):
    title: str
    confidence: float
    share: Share


@dataclass(frozen=True)
class ScoredDomain:
    name: str
    split: str
    kind: Kind
    images: ImageSet
    score: Score

    @property
    def is_right(self) -> np.ndarray:
        return self.score.labels == self.score.predictions

    @property
    def share(self) -> Share:
        return Share(int(self.is_right.sum()), self.score.count)

    @property
    def most_confident_first(self) -> np.ndarray:
        return np.argsort(-self.score.confidences, kind="stable")

    def by_class(self, classes: Sequence[str]) -> list[tuple[str, Share]]:
        """The worst first. Classes without an image are left out."""
        counts = np.bincount(self.score.labels).tolist()
        right = np.bincount(self.score.labels[self.is_right], minlength=len(counts)).tolist()
        shares = [(classes[label], Share(right[label], count)) for label, count in enumerate(counts) if count]
        return sorted(shares, key=lambda each: each[1].value)

    def by_confidence(self) -> list[Band]:
        confidences, bands = self.score.confidences, []
        places = np.digitize(confidences, list(_CONFIDENCE_BANDS.values())) - 1
        for place, title in enumerate(_CONFIDENCE_BANDS):
            if (inside := places == place).any():
                share = Share(int(self.is_right[inside].sum()), int(inside.sum()))
                bands.append(Band(title, float(confidences[inside].mean()), share))
        return bands


def scored_domains(splits: Mapping[str, Mapping[str, Scored]]) -> list[ScoredDomain]:
    """The worst first, and those that resemble the training images last."""
    sources = splits.get("validation", {})

    def kind(split: str, name: str) -> Kind:
        if split not in ("validation", "test"):
            return "given"
        # A source's own test split is scored as SOURCE/test.
        return "source" if split == "validation" or name.removesuffix("/test") in sources else "target"

    domains = [
        ScoredDomain(name, split, kind(split, name), images, score)
        for split, by_domain in splits.items()
        for name, (images, score) in by_domain.items()
        if score.count
    ]
    return sorted(domains, key=lambda each: (each.kind == "source", each.score.accuracy))
