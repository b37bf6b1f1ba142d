"""What the student learns from: the source's training images and any unlabelled ones, with soft labels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pmdg.config import Config
from pmdg.data import ImageSet, Splits, load_splits
from pmdg.data.listing import Listing
from pmdg.data.unlabelled import load_unlabelled
from pmdg.distillation.geometry import changes_for_site, changes_for_source
from pmdg.distillation.teacher import Teacher
from pmdg.errors import PmdgError
from pmdg.features.examples import joined
from pmdg.features.extractor import content_digests
from pmdg.progress import say

# In the label of a source image. The rest is the true class, which the teacher may get wrong.
_TEACHERS_SHARE = 0.5
_MOST_MIRRORED_IMAGES = 128


class Readings(NamedTuple):
    """The same images, read for each network's size. The teacher's cached features assume its own."""

    student: ImageSet
    teacher: ImageSet


@dataclass(frozen=True)
class Lessons:
    teacher: Teacher
    train: dict[str, Readings]
    scored: dict[str, Readings]
    """The held-out images of each source, and the targets. They are never taught."""
    unlabelled: Readings | None

    @classmethod
    def read(
        cls, teacher: Teacher, config: Config, splits: Splits, listing: Listing | None, unlabelled: Any
    ) -> Self:
        """`listing` is the data, if it is in memory."""
        if list(splits.classes) != teacher.result["data"]["classes"]:
            raise PmdgError(
                f"The classes of {splits.name} are no longer those of the teacher in {teacher.run.folder}. "
                "Give the teacher's data with --data, or train the teacher again."
            )
        large = load_splits(replace(config, image_size=teacher.config.image_size), listing)
        return cls(
            teacher,
            _paired(splits.train, large.train),
            _paired(splits.validation | splits.test, large.validation | large.test),
            None if unlabelled is None else _read_unlabelled(unlabelled, teacher, splits),
        )

    @property
    def given(self) -> list[Readings]:
        return [*self.train.values(), *filter(None, [self.unlabelled])]

    @property
    def taught(self) -> list[Readings]:
        return [*self.train.values(), *filter(None, [self.site])]

    @cached_property
    def site(self) -> Readings | None:
        """The unlabelled images, and their mirror images where those need labels of their own."""
        if self.unlabelled is None or self.teacher.kept("flip"):
            return self.unlabelled
        images = joined([self.unlabelled.teacher, _sure_mirror_images(self.teacher, self.unlabelled.teacher)])
        return Readings(images, images)

    @cached_property
    def soft_labels(self) -> Tensor:
        """Class probabilities for all the `taught` images, in order."""
        parts = []
        for images in self.taught:
            answers = self.teacher.logits(images.teacher).softmax(1)
            truth = one_hot(torch.from_numpy(images.student.labels), answers.shape[1]).float()
            parts.append(answers if images is self.site else truth.lerp(answers, _TEACHERS_SHARE))
        return torch.cat(parts)

    @cached_property
    def geometry(self) -> dict[str, dict[str, float]]:
        """How often each change of geometry is made to the `source`, and to any `unlabelled` images."""
        teacher = self.teacher
        if teacher.model.depends_on_batch:  # It has no features of one image alone to judge by.
            return {"source": {}, "unlabelled": {}}
        pool = joined([each.teacher for each in self.train.values()])
        source = changes_for_source(teacher.extractor, pool, teacher.model.classes)
        site = changes_for_site(teacher.extractor, self.unlabelled.teacher, source) if self.unlabelled else {}
        return {"source": source, "unlabelled": site}

    @property
    def origin(self) -> str:
        """Changes with the teacher and with the unlabelled images."""
        text = f"distilled from {self.teacher.fingerprint}"
        if self.unlabelled is None:
            return text
        digest = sha256(content_digests(self.unlabelled.student).tobytes()).hexdigest()[:16]
        return f"{text} with the unlabelled images {digest}"

    def count_unlabelled(self, images: ImageSet) -> int:
        """How many of `images` were also given as unlabelled."""
        if self.unlabelled is None:
            return 0
        return int(np.isin(content_digests(images), content_digests(self.unlabelled.student)).sum())


def _paired(small: Mapping[str, ImageSet], large: Mapping[str, ImageSet]) -> dict[str, Readings]:
    """The split may differ with the size, but every set can read any image of its domain."""
    return {
        name: Readings(images, replace(large[name], indices=images.indices, labels=images.labels))
        for name, images in small.items()
    }


def _sure_mirror_images(teacher: Teacher, images: ImageSet) -> ImageSet:
    """A mirrored b is a d, but a mirrored 4 is nothing, so the teacher must be as sure as it usually is."""

    def confidence(of: ImageSet) -> np.ndarray:
        return teacher.logits(of).softmax(1).amax(1).numpy()

    def mirrored(axes: tuple[int, ...]) -> ImageSet:
        return images.sample(_MOST_MIRRORED_IMAGES).mapped(lambda pixels, _: np.flip(pixels, axes).copy())

    mirrors = replace(joined([mirrored(axes) for axes in ((0,), (1,), (0, 1))]), name="their mirror images")
    return mirrors.subset(np.flatnonzero(confidence(mirrors) >= np.median(confidence(images))))


def _read_unlabelled(given: Any, teacher: Teacher, splits: Splits) -> Readings:
    value_range = teacher.model.framing.value_range
    # The student only trains on them, and its random crops do not mind the size that they are cut from.
    images = load_unlabelled(given, teacher.config.image_size, value_range)
    # A held-out image among them would make the student's validation dishonest.
    source = [*splits.train.values(), *splits.validation.values()]
    is_new = ~np.isin(content_digests(images), np.concatenate([content_digests(each) for each in source]))
    if not is_new.any():
        raise PmdgError("Every unlabelled image is in the source. Give other images, or leave them out.")
    if not is_new.all():
        say(f"Left out {(~is_new).sum():,} unlabelled images that are in the source.")
    new = images.subset(np.flatnonzero(is_new))
    return Readings(new, new)
