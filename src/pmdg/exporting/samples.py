"""The pictures on which an export is calibrated and checked."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from pmdg.data import ImageSet, load_labelled
from pmdg.errors import PmdgError
from pmdg.evaluation.scoring import own_splits
from pmdg.evaluation.shifts import SHIFTS
from pmdg.inference.exported import as_float_input
from pmdg.inference.framing import Framing
from pmdg.inference.model import Model
from pmdg.progress import say
from pmdg.runs import Run
from pmdg.runtime.random import stream

_CALIBRATION_IMAGES = 24
_FEWEST_GIVEN_IMAGES = 4


@dataclass(frozen=True)
class Pictures:
    pixels: list[np.ndarray]
    """uint8 H×W×3, of any sizes."""
    labels: np.ndarray


@dataclass(frozen=True)
class Samples:
    training: Sequence[ImageSet]
    validation: Sequence[ImageSet]
    run: Run

    def real(self, most: int) -> Pictures:
        return _drawn(self.validation, most)

    def shifted(self, count: int, framing: Framing) -> Pictures:
        """Framed validation images, each under one synthetic shift. Few images get several shifts each."""
        real, shifts = self.real(count), list(SHIFTS.values())
        rows = list(islice(cycle(range(len(real.labels))), min(count, len(real.labels) * len(shifts))))
        pixels = []
        for place, row in enumerate(rows):
            shift = shifts[(row + place // len(real.labels)) % len(shifts)]
            pixels.append(shift(framing(real.pixels[row]), stream(0, "shift", place)))
        return Pictures(pixels, real.labels[rows])

    def calibration(self, framing: Framing) -> np.ndarray:
        """Training images as they are, and each in one of the run's pseudo-domains: N×3×S×S floats."""
        real = _drawn(self.training, _CALIBRATION_IMAGES)
        framed = as_float_input([framing(picture) for picture in real.pixels])
        try:
            return np.concatenate([framed, self._views(real, framing.size)])
        except PmdgError as error:  # A transform of the user's, or its weights, may be gone.
            say(f"Calibrating without pseudo-domains. {error}")
            return framed

    def _views(self, real: Pictures, size: int) -> np.ndarray:
        from pmdg.transforms import PseudoDomains  # Slow to import, and only int8 needs it.

        if not self.run.config_path.is_file():
            raise PmdgError("Only a run folder knows them.")
        config = self.run.config
        names = self.run.result.get("pseudo_domains") or "Org"
        views = PseudoDomains(names, size, settings=config.transforms, augmentation=config.preprocessing)
        rows = np.arange(len(real.labels))
        return views(real.pixels, real.labels).images.numpy()[rows % len(views), rows]


def own_samples(model: Model, run: Run, may_download: bool) -> Samples:
    """The run's own images. Raises a PmdgError that says why, if they are not at hand."""
    if not run.config_path.is_file():
        raise PmdgError("Only a run folder knows its images.")
    if not may_download and not Path(run.config.data).exists():
        raise PmdgError(f"There is no file or folder {run.config.data}.")
    splits = own_splits(model, run)
    return Samples(list(splits.train.values()), list(splits.validation.values()), run)


def given_samples(model: Model, run: Run, data: str | os.PathLike[str]) -> Samples:
    """A few of these labelled images calibrate, and the others check."""
    framing = model.framing
    labelled = load_labelled(
        data, classes=model.classes, image_size=framing.size, value_range=framing.value_range
    )
    training, validation = [], []
    for images in labelled.sets.values():
        order = stream(0, "export").permutation(len(images))
        count = min(math.ceil(_CALIBRATION_IMAGES / len(labelled.sets)), len(images) // 2)
        training.append(images.subset(order[:count]))
        validation.append(images.subset(order[count:]))
    if sum(map(len, training)) < _FEWEST_GIVEN_IMAGES // 2:
        raise PmdgError(f"{data} has too few images. Give at least {_FEWEST_GIVEN_IMAGES} in one domain.")
    return Samples(training, validation, run)


def random_colours(count: int, size: int) -> list[np.ndarray]:
    """Smooth ones, because plain noise gives much the same logits for every image."""
    coarse = stream(0, "export").integers(0, 256, (count, 6, 6, 3), np.uint8)
    return [
        np.asarray(Image.fromarray(each).resize((size, size), Image.Resampling.BILINEAR)) for each in coarse
    ]


def _drawn(sets: Sequence[ImageSet], most: int) -> Pictures:
    """At most `most` images, taken at random from all the sets together."""
    ends = np.cumsum([len(images) for images in sets])
    places = stream(0, "sample").permutation(ends[-1])[:most]
    owners = np.searchsorted(ends, places, side="right")
    chosen = [(sets[owner], ends[owner] - 1 - place) for owner, place in zip(owners, places, strict=True)]
    return Pictures(
        [images[row] for images, row in chosen], np.array([images.labels[row] for images, row in chosen])
    )
