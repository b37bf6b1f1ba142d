"""Compares an exported file with the model that it came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pmdg.errors import PmdgError
from pmdg.exporting.samples import Pictures
from pmdg.inference.exported import ExportedModel
from pmdg.inference.predictor import softmax
from pmdg.progress import progress

Runner = Callable[[Sequence[np.ndarray]], Mapping[str, np.ndarray]]
"""From one batch of uint8 pictures to each output, by name."""

FLOAT_TOLERANCE = 1e-3  # Of the largest value. Float32 runtimes differ by about a thousandth of this.
_LARGEST_LOSS = 0.01 + 1e-9


def check_same_outputs(expected: Runner, exported: Runner, pictures: Sequence[np.ndarray]) -> None:
    """At two batch sizes, neither of which was traced."""
    for batch in (pictures[:1], pictures[1:]):
        found = exported(batch)
        for name, values in expected(batch).items():
            difference = np.abs(found[name] - values).max()
            if not difference <= FLOAT_TOLERANCE * np.abs(values).max():
                raise PmdgError(f"The exported {name} are off by {difference:.2g}, so nothing was written.")


@dataclass(frozen=True)
class Answers:
    """What a file says about some labelled pictures."""

    predictions: np.ndarray
    is_right: np.ndarray
    belief: np.ndarray
    """The probability that it gives to the true class."""

    @classmethod
    def of(cls, model: ExportedModel, pictures: Pictures, title: str) -> Self:
        count = len(pictures.labels)
        logits = np.empty((count, len(model.classes)), np.float32)
        with progress(title, count) as bar:
            for rows in model.batches(count):
                logits[rows] = model.outputs([pictures.pixels[row] for row in rows])["logits"]
                bar.advance(len(rows))
        predictions = logits.argmax(1)
        return cls(
            predictions, predictions == pictures.labels, softmax(logits)[range(count), pictures.labels]
        )


@dataclass(frozen=True)
class Comparison:
    """The float32 and the int8 file on the same pictures, of which the first `real` are not shifted."""

    exact: Answers
    quantised: Answers
    real: int

    @property
    def loses_at_most_a_point(self) -> bool:
        """Among under a hundred real images one is more than a point, so a single close call may flip."""
        lost = self.exact.is_right.astype(int) - self.quantised.is_right
        lost_belief = self.exact.belief - self.quantised.belief
        return bool(
            lost.mean() <= _LARGEST_LOSS
            and lost[: self.real].sum() <= max(_LARGEST_LOSS * self.real, 1)
            and lost_belief.mean() <= _LARGEST_LOSS
        )

    def __str__(self) -> str:
        parts = []
        for kind, rows in (("real", slice(self.real)), ("shifted", slice(self.real, None))):
            before, after = self.exact.is_right[rows], self.quantised.is_right[rows]
            parts.append(f"{after.mean():.1%} on {len(after)} {kind} images (float32: {before.mean():.1%})")
        agreement = (self.exact.predictions == self.quantised.predictions).mean()
        return f"{' and '.join(parts)}, with the same label for {agreement:.1%}"
