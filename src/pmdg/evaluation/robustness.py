"""A stand-in for target data: the accuracy on shifted copies of the validation images."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from pmdg.data import ImageSet
from pmdg.evaluation.shifts import SHIFTS, Shift
from pmdg.inference.framing import Framing
from pmdg.inference.model import Model
from pmdg.inference.scores import Score
from pmdg.runtime.random import stream
from pmdg.runtime.ranks import Ranks

_IMAGES, _IMAGES_PER_CLASS = 200, 5


def measure_robustness(
    model: Model, validation: Collection[ImageSet], ranks: Ranks | None = None
) -> dict[str, Any]:
    """As docs/run-folder.md describes under `robustness`."""
    per_source = max(_IMAGES, _IMAGES_PER_CLASS * len(model.classes)) // len(validation) or 1
    samples = [images.sample(per_source) for images in validation]
    shifts: dict[str, Shift] = {"none": lambda pixels, _: pixels, **SHIFTS}
    sets = {
        f"{name}/{sample.name}": _shifted(sample, model.framing, shift)
        for name, shift in shifts.items()
        for sample in samples
    }
    already_framed = replace(model, framing=Framing(model.framing.size))
    by_set = already_framed.score(sets, "Scoring under shifts", ranks)
    scores = {name: Score.joined(by_set[f"{name}/{sample.name}"] for sample in samples) for name in shifts}
    return summarise_shifts(scores, model.classes)


def summarise_shifts(scores: Mapping[str, Score], classes: Sequence[str]) -> dict[str, Any]:
    """`scores` has one for each shift, and one for `none`."""
    unshifted, pooled = scores["none"], Score.joined(scores[name] for name in SHIFTS)
    accuracy = {name: scores[name].accuracy for name in SHIFTS}
    per_class = pooled.per_class(classes)
    return {
        "images": unshifted.count,
        "unshifted": unshifted.accuracy,
        "accuracy": accuracy,
        "mean": fmean(accuracy.values()),
        "worst_shift": min(accuracy, key=accuracy.__getitem__),
        "per_class": per_class,
        "worst_class": min(per_class, key=per_class.__getitem__),
        "confusion": pooled.confusion(classes),
    }


def _shifted(images: ImageSet, framing: Framing, shift: Shift) -> ImageSet:
    def change(pixels: np.ndarray, place: int) -> np.ndarray:
        return shift(framing(pixels), stream(0, "shift", place))

    return images.mapped(change)
