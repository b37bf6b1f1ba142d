"""Likely wrong labels: those that a model contradicts without having seen the image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pmdg.data import ImageSet
from pmdg.features.head import HeadProblem, HeldOutHeads, cross_validation_folds
from pmdg.files import write_csv
from pmdg.inference.calibration import CALIBRATION_IMAGES, best_temperature
from pmdg.inference.scores import Score

_COLUMNS = ("path", "label", "predicted", "confidence", "label_probability")


@dataclass(frozen=True)
class Suspects:
    images: ImageSet
    """Those whose label is contradicted, the likeliest to be wrong first."""
    predictions: np.ndarray
    confidences: np.ndarray
    label_probabilities: np.ndarray | None
    """None unless they come from cross-validation."""
    checked: int
    """The number of images that had a prediction."""

    def __len__(self) -> int:
        return len(self.images)


def cross_validated_suspects(problem: HeadProblem, pool: ImageSet, seed: int) -> Suspects:
    """Among the images of `pool` whose features `problem` has, ranked by the probability of their label."""
    rows = problem.domains[0].rows
    labels = torch.from_numpy(pool.labels[rows])
    folds = cross_validation_folds(pool.labels, pool.groups, seed)
    logits = HeldOutHeads(problem, folds).logits(problem.domains[0])
    log_probabilities = _calibrated(logits, labels).log_softmax(1)
    of_label = log_probabilities.gather(1, labels[:, None])[:, 0]
    highest, predictions = log_probabilities.max(1)

    # No head can predict a class whose only image it has not seen.
    can_be_checked = labels.bincount()[labels] > 1
    order = of_label.argsort(stable=True)
    order = order[((predictions != labels) & can_be_checked)[order]]
    return Suspects(
        pool.subset(rows[order.numpy()]),
        predictions[order].numpy(),
        highest[order].exp().numpy(),
        of_label[order].exp().numpy(),
        int(can_be_checked.sum()),
    )


def held_out_suspects(images: ImageSet, score: Score) -> Suspects:
    """A model's mistakes on `images`, which it was not trained on, the most confident first."""
    wrong = np.flatnonzero(score.labels != score.predictions)
    order = wrong[np.argsort(-score.confidences[wrong], kind="stable")]
    return Suspects(
        images.subset(order), score.predictions[order], score.confidences[order], None, score.count
    )


def write_suspects(path: Path, suspects: Suspects, classes: Sequence[str]) -> None:
    rows = (
        (
            suspects.images.path(row),
            classes[suspects.images.labels[row]],
            classes[suspects.predictions[row]],
            float(suspects.confidences[row]),
            "" if suspects.label_probabilities is None else float(suspects.label_probabilities[row]),
        )
        for row in range(len(suspects))
    )
    write_csv(path, _COLUMNS, rows)


def _calibrated(logits: Tensor, labels: Tensor) -> Tensor:
    stride = max(len(labels) // CALIBRATION_IMAGES, 1)
    return logits / best_temperature(logits[::stride], labels[::stride])
