"""Which class is taken for which, with pictures of each case."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pmdg.page.figures import ScoredDomain
from pmdg.page.pictures import Picture, picture

_MOST_CLASSES_IN_A_MATRIX, _LISTED_PAIRS, _PICTURES_PER_PAIR = 20, 20, 12


class Pair(NamedTuple):
    """The images of one class that got one prediction."""

    label: str
    predicted: str
    images: int
    share_of_class: float
    pictures: list[Picture]


class Confusion(NamedTuple):
    pairs: dict[tuple[int, int], Pair]
    """By true and predicted class, the commonest mistakes first."""
    axis: list[int]
    """The classes of the matrix. Empty if they are too many, and `pairs` has only the commonest mistakes."""


def confusion(domain: ScoredDomain, classes: Sequence[str], most_pictures: int) -> Confusion:
    labels, predictions = domain.score.labels.tolist(), domain.score.predictions.tolist()
    rows = defaultdict(list)
    for row in domain.most_confident_first.tolist():
        rows[labels[row], predictions[row]].append(row)
    keys = sorted(rows, key=lambda key: (key[0] == key[1], -len(rows[key]), key))
    axis = sorted({*labels, *predictions})
    if len(axis) > _MOST_CLASSES_IN_A_MATRIX:
        keys, axis = [key for key in keys[:_LISTED_PAIRS] if key[0] != key[1]], []

    # Every pair gets a first picture before any gets a second.
    turns = [
        (key, rows[key][turn]) for turn in range(_PICTURES_PER_PAIR) for key in keys if turn < len(rows[key])
    ]
    pictures = defaultdict(list)
    for key, row in turns[:most_pictures]:
        pictures[key].append(picture(domain.images, row))
    sizes = np.bincount(domain.score.labels).tolist()
    pairs = {
        key: Pair(
            classes[key[0]], classes[key[1]], len(rows[key]), len(rows[key]) / sizes[key[0]], pictures[key]
        )
        for key in keys
    }
    return Confusion(pairs, axis)
