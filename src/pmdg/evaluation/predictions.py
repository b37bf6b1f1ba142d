"""A run's `predictions.csv`: which images were scored, and what the model said of each."""

import csv
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pmdg.data import ImageSet
from pmdg.errors import PmdgError
from pmdg.files import spreadsheet_text, write_csv
from pmdg.inference.predictor import Predictor
from pmdg.inference.scores import Score

_COLUMNS = ("path", "label", "predicted", "confidence", "split", "domain")


class Scored(NamedTuple):
    """Images, and their score in the same order."""

    images: ImageSet
    score: Score

    @classmethod
    def of(cls, model: Predictor, images: ImageSet, score: Score) -> "Scored":
        """For a `score` in the order in which `model` takes the images."""
        return cls(images.subset(np.concatenate(model.batches(len(images)))), score)


def write_predictions(path: Path, splits: Mapping[str, Mapping[str, Scored]], classes: Sequence[str]) -> None:
    def rows() -> Iterator[tuple[object, ...]]:
        for split, by_domain in splits.items():
            for domain, (images, score) in by_domain.items():
                for row, (label, predicted) in enumerate(zip(score.labels, score.predictions, strict=True)):
                    confidence = float(score.confidences[row])
                    yield images.path(row), classes[label], classes[predicted], confidence, split, domain

    write_csv(path, _COLUMNS, rows())


def read_validation(path: Path, classes: Sequence[str], sources: Sequence[str]) -> dict[str, Score]:
    """The scores that a run recorded on its held-out images. Their loss is not recorded."""
    places = {spreadsheet_text(name): place for place, name in enumerate(classes)}
    rows = defaultdict(list)
    try:
        with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
            for row in csv.DictReader(file):
                if row["split"] == "validation":
                    rows[row["domain"]].append(
                        (places[row["label"]], places[row["predicted"]], float(row["confidence"]))
                    )
        return {name: _score(rows[spreadsheet_text(name)], len(classes)) for name in sources}
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise PmdgError(
            f"{path} is missing or has been edited. result.json has the run's figures."
        ) from error


def _score(rows: list[tuple[int, int, float]], num_classes: int) -> Score:
    labels, predictions, confidences = map(np.array, zip(*rows, strict=True))
    margins = np.where(predictions == 1, confidences, 1 - confidences) if num_classes == 2 else np.empty(0)
    return Score(labels, predictions, float("nan"), confidences=confidences, margins=margins)
