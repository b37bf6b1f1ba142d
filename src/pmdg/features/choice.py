"""Judges candidates for pseudo-domains from the source alone: is it a new domain, and is the label kept?"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pmdg.data import ImageSet
from pmdg.features.examples import Examples, embed_rows, sample_rows
from pmdg.features.extractor import Extractor
from pmdg.features.head import HeadProblem, HeldOutHeads, cross_validation_folds
from pmdg.progress import say
from pmdg.results import beats_chance

FLIP, HUE = "Flip", "Hue"
TURN, TILE, CROP = "Turn", "Tile", "Crop"
_DAMAGE = {
    FLIP: "mirroring changes the class",
    HUE: "changing the hue changes the class",
    TURN: "turning changes the class",
    TILE: "a wider view changes the class",
    CROP: "a closer view changes the class",
}

# These changes reach every domain of a step, the source too, so they must be nearly harmless.
# A transform is one domain of several, and may be hard.
_LEAST_KEPT_BY_AUGMENTATION, _LEAST_KEPT_BY_TRANSFORM = 0.8, 0.6
_CONTEXT_IMAGES, LEAST_IMAGES_TO_JUDGE_A_CLASS = 512, 4
HIDES_THE_CLASS = "too much of what tells the classes apart is lost"
# It blends each image with its own altered copies, and so is the safest choice where nothing can be measured.
_MILDEST = "IM"


@dataclass(frozen=True)
class Candidate:
    name: str
    distance: float
    """From the source, in units of the distance between two halves of the source."""
    label_kept: float
    """The share of the source's lead over chance that a head still reaches in this pseudo-domain."""
    overlap: dict[str, float]
    """With each other candidate: the cosine between the directions in which they move the features."""
    dropped_because: str | None = None

    @property
    def score(self) -> float:
        """Above 0 for a new domain in which the classes survive."""
        return 0.0 if self.dropped_because else math.log2(max(self.distance, 1)) * self.label_kept**2


@dataclass(frozen=True)
class Advice:
    candidates: tuple[Candidate, ...]
    """The best first. Among them are `Flip` and `Hue`, the steps of the default augmentation."""
    source_accuracy: float
    images: int
    most_transforms: int | None = None
    """Training by steps pays for every pseudo-domain at every step, and so takes only a few."""

    def keeps(self, name: str) -> bool:
        return any(each.name == name and not each.dropped_because for each in self.candidates)

    def say_what_is_dropped(self, title_of: Callable[[str], str]) -> None:
        for reason in dict.fromkeys(filter(None, (each.dropped_because for each in self.candidates))):
            titles = [title_of(each.name) for each in self.candidates if each.dropped_because == reason]
            say(f"Not training with {' or '.join(titles)}: {reason}.")

    @property
    def pseudo_domains(self) -> str:
        """Org, then each time the best candidate after a discount for repeating those already taken."""
        left = [each for each in self.candidates if self.keeps(each.name) and each.name not in _DAMAGE]
        chosen: list[str] = []

        def worth(candidate: Candidate) -> float:
            return candidate.score * (1 - max((candidate.overlap[name] for name in chosen), default=0))

        for _ in left[: self.most_transforms]:
            chosen.append(max((each for each in left if each.name not in chosen), key=worth).name)
        return "+".join(["Org", *chosen])


def judge_on_sample(
    extractor: Extractor, pool: ImageSet, views: Mapping[str, Examples], classes: tuple[str, ...], seed: int
) -> Advice:
    """`judge`, with a sample of the pool as the source."""
    context = sample_rows(pool, _CONTEXT_IMAGES, "source", LEAST_IMAGES_TO_JUDGE_A_CLASS)
    rows = np.unique(np.concatenate([context, *(view.rows for view in views.values())]))
    folds = cross_validation_folds(pool.labels, pool.groups, seed)
    return judge(embed_rows(extractor, pool, rows), views, pool.labels, folds, classes)


def judge(
    source: Examples,
    views: Mapping[str, Examples],
    labels: np.ndarray,
    folds: np.ndarray,
    classes: tuple[str, ...],
) -> Advice:
    """`source` must hold every image of the `views`. `labels` and `folds` are those of the pool."""

    def is_right(examples: Examples, *domains: Examples) -> np.ndarray:
        heads = HeldOutHeads(HeadProblem(labels, len(classes), domains, consistency=0), folds)
        wanted = examples.soft_labels(labels, len(classes)).argmax(1)
        return (heads.logits(examples).argmax(1) == wanted).numpy()

    right_as_it_is = np.zeros(len(labels), bool)
    right_as_it_is[source.rows] = is_right(source, source)
    accuracy, chance = _balanced(right_as_it_is[source.rows], labels[source.rows]), 1 / len(classes)
    can_judge = beats_chance(accuracy, len(classes), len(source))

    originals = {name: source.features_of(view.rows) for name, view in views.items()}
    moves = normalize(
        torch.stack([(view.features - originals[name]).mean(0) for name, view in views.items()])
    )
    candidates = []
    for (name, view), overlaps in zip(views.items(), (moves @ moves.T).tolist(), strict=True):
        own_labels, before = labels[view.rows], right_as_it_is[view.rows]
        after = is_right(view, source, view)
        lead = _balanced(before, own_labels) - chance
        candidate = Candidate(
            name,
            relative_distance(originals[name], view.features, own_labels),
            float(np.clip((_balanced(after, own_labels) - chance) / lead, 0, 1)) if lead > 0 else 0.0,
            {other: value for other, value in zip(views, overlaps, strict=True) if other != name},
        )
        if can_judge:
            reason = _reason_to_drop(candidate, _classes_lost(before, after, own_labels, classes))
        else:
            reason = None if name == _MILDEST else "the backbone cannot show that the class is kept"
        candidates.append(replace(candidate, dropped_because=reason))
    candidates.sort(key=lambda each: (bool(each.dropped_because), -each.score))
    return Advice(tuple(candidates), accuracy, len(source))


def energy_distance(first: Tensor, second: Tensor) -> float:
    """How far apart two samples are. It is above 0 even for two of one domain, which gives a yardstick."""

    def mean_distance(these: Tensor, those: Tensor) -> float:
        return torch.cdist(these.double(), those.double()).mean().item()

    return 2 * mean_distance(first, second) - mean_distance(first, first) - mean_distance(second, second)


def _reason_to_drop(candidate: Candidate, lost: list[str]) -> str | None:
    if candidate.name in _DAMAGE:
        if candidate.label_kept < _LEAST_KEPT_BY_AUGMENTATION:
            return _DAMAGE[candidate.name]
        return f"{_DAMAGE[candidate.name]} for many images of {lost[0]}" if lost else None
    if candidate.label_kept < _LEAST_KEPT_BY_TRANSFORM:
        return HIDES_THE_CLASS
    return "the images stay too like the source" if candidate.distance <= 1 else None


def _classes_lost(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, classes: tuple[str, ...]
) -> list[str]:
    """Two classes that become alike are guessed at, which hardly shows in the mean over many."""
    right = np.bincount(labels[before], minlength=len(classes))
    still_right = np.bincount(labels[before & after], minlength=len(classes))
    lost = (right >= LEAST_IMAGES_TO_JUDGE_A_CLASS) & (2 * still_right <= right)
    return [classes[label] for label in np.flatnonzero(lost)]


def relative_distance(originals: Tensor, transformed: Tensor, labels: np.ndarray) -> float:
    """In units of the distance between two halves of the `originals`."""
    by_class = np.argsort(labels, kind="stable")
    half, other_half = by_class[::2], by_class[1::2]
    yardstick = energy_distance(originals[half], originals[other_half])
    return energy_distance(transformed[half], originals[other_half]) / yardstick if yardstick > 0 else 1.0


def _balanced(is_right: np.ndarray, labels: np.ndarray) -> float:
    _, places = np.unique(labels, return_inverse=True)
    return float((np.bincount(places, is_right) / np.bincount(places)).mean())
