"""Turns, tilings and crops, which show the student more of a few images if they keep the class.

A large pretrained teacher hardly minds scale or orientation. A small network has to be shown.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from pmdg.data import ImageSet
from pmdg.features.choice import (
    CROP,
    LEAST_IMAGES_TO_JUDGE_A_CLASS,
    TILE,
    TURN,
    judge_on_sample,
    relative_distance,
)
from pmdg.features.examples import Examples, embed_rows, images_per_view, sample_rows
from pmdg.features.extractor import Extractor
from pmdg.features.views import Framed

_LEAST_CROPPED_AREA = 0.6  # The default augmentation then crops again.
_MOST_TILES_A_SIDE = 3
_SITE_IMAGES = 32


def turned(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.rot90(pixels, int(rng.integers(1, 4)))


def cropped(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    sides = np.array(pixels.shape[:2])
    height, width = kept = np.ceil(sides * rng.uniform(_LEAST_CROPPED_AREA, 1) ** 0.5).astype(int)
    top, left = rng.integers(sides - kept, endpoint=True)
    return pixels[top : top + height, left : left + width]


def tiled(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A wider view of a plane that is covered with the image."""
    sides = np.array(pixels.shape[:2])
    margins = (sides * (_MOST_TILES_A_SIDE ** rng.random() - 1)).astype(int)
    before = rng.integers(margins, endpoint=True)
    return np.pad(pixels, [*zip(before, margins - before, strict=True), (0, 0)], mode="wrap")


class Change(NamedTuple):
    apply: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    probability: float
    title: str


CHANGES = {
    TURN: Change(turned, 0.75, "quarter turns"),
    TILE: Change(tiled, 0.2, "wider views"),
    CROP: Change(cropped, 0.75, "closer views"),
}


def rearranged(
    pixels: np.ndarray, rng: np.random.Generator, probabilities: Mapping[str, float]
) -> np.ndarray:
    for name, change in CHANGES.items():
        if rng.random() < probabilities.get(name, 0):
            pixels = change.apply(pixels, rng)
    return pixels


def changes_for_source(teacher: Extractor, pool: ImageSet, classes: tuple[str, ...]) -> dict[str, float]:
    """The probability of each change under which the teacher's features still tell the classes apart."""
    rows = sample_rows(pool, images_per_view(len(pool)) // 2, "geometry", LEAST_IMAGES_TO_JUDGE_A_CLASS)
    views = {name: _changed(teacher, pool, rows, name) for name in CHANGES}
    advice = judge_on_sample(teacher, pool, views, classes, seed=0)
    advice.say_what_is_dropped(lambda name: CHANGES[name].title)
    kept = (each for each in advice.candidates if not each.dropped_because)
    return {
        each.name: _probability_of_turns(each.distance)
        if each.name == TURN
        else CHANGES[each.name].probability
        for each in kept
    }


def changes_for_site(teacher: Extractor, site: ImageSet, for_source: Mapping[str, float]) -> dict[str, float]:
    """Of those that the source allows. The site's images already have its scale, and are not tiled."""
    probabilities = {name: value for name, value in for_source.items() if name != TILE}
    if TURN in probabilities and len(site) >= _SITE_IMAGES:
        rows = sample_rows(site, _SITE_IMAGES, "geometry", per_class=0)
        upright, turns = embed_rows(teacher, site, rows), _changed(teacher, site, rows, TURN)
        distance = relative_distance(upright.features, turns.features, site.labels[rows])
        probabilities[TURN] = _probability_of_turns(distance)
    return probabilities


def _changed(teacher: Extractor, pool: ImageSet, rows: np.ndarray, name: str) -> Examples:
    change, framing = CHANGES[name], teacher.framing
    view = Framed(framing, name, lambda pixels, rng: framing(change.apply(pixels, rng)))
    return embed_rows(teacher, pool, rows, view, f"Trying {change.title}")


def _probability_of_turns(distance: float) -> float:
    """Turned cells or aerial views look like the others. Turned dogs do not, and should stay rare."""
    return round(CHANGES[TURN].probability / max(distance, 1) ** 2, 2)
