"""`pmdg.evaluate`: scores a model on its run's own splits, or on any labelled data."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pmdg.data.columns import ColumnNames
from pmdg.errors import PmdgError
from pmdg.evaluation.scoring import score_data, score_own_splits
from pmdg.inference.model import Model
from pmdg.inference.scores import Score, measures_by_domain
from pmdg.inference.storage import load
from pmdg.progress import say
from pmdg.runs import Run
from pmdg.runtime.launch import joined_ranks


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` measured."""

    classes: tuple[str, ...]
    splits: dict[str, dict[str, Score]]
    """By split, then by domain. A run's own splits are `validation` and `test`, and other data is `whole`."""

    @property
    def scores(self) -> dict[str, Score]:
        """By domain."""
        return {name: score for by_domain in self.splits.values() for name, score in by_domain.items()}

    @property
    def accuracy(self) -> dict[str, float]:
        """By domain, as fractions."""
        return {name: score.accuracy for name, score in self.scores.items()}

    def to_dict(self) -> dict[str, Any]:
        """What `pmdg eval --json` prints: `{measure: {domain: value}}`."""
        return {
            "accuracy": self.accuracy,
            "split": {name: split for split, by_domain in self.splits.items() for name in by_domain},
            "images": {name: score.count for name, score in self.scores.items()},
            "per_class": {name: score.per_class(self.classes) for name, score in self.scores.items()},
        } | measures_by_domain(self.scores, self.classes)

    def __repr__(self) -> str:
        return f"Evaluation(accuracy={self.accuracy})"


def evaluate(
    model: Model | str | os.PathLike[str],
    data: Any = None,
    *,
    domain_column: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    backbone: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Evaluation:
    """Scores a run on its own splits, or a model on any labelled data.

    Parameters
    ----------
    model
        What `pmdg.load` takes or returns.
    data
        Labelled images, in any form that `pmdg.train` takes. Every domain is scored whole, and classes
        are matched by name. Default: the run's own validation and test images.
    domain_column, image_column, label_column
        The columns of a listing or data frame, where they lack the usual names.
    backbone, device, precision
        As for `pmdg.load`. They have no effect on a model that is already loaded.

    Examples
    --------
    >>> evaluation = pmdg.evaluate("run", "other-photos")
    >>> evaluation.scores["other-photos"].balanced_accuracy
    """
    if isinstance(model, Model):
        loaded, run = model, None
    else:
        loaded, run = load(model, backbone=backbone, device=device, precision=precision), Run(Path(model))
    columns = ColumnNames(domain_column, image_column, label_column)

    with joined_ranks(loaded.device) as ranks:
        if data is not None:
            scores = score_data(loaded, data, columns, ranks)
            sources = run.config.source if run and run.config_path.is_file() else ()
            for source in sorted(set(sources) & set(scores)):
                say(f"The run trained on a domain named {source}: this figure may count its training images.")
            return Evaluation(loaded.classes, {"whole": scores})
        if run is None:
            raise PmdgError("A loaded model does not know its data. Give labelled data, or the run's folder.")
        if columns != ColumnNames():
            raise PmdgError(
                "A run's own splits keep the run's columns. Name the listing to score with others."
            )
        return Evaluation(loaded.classes, score_own_splits(loaded, run, ranks))
