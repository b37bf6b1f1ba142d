"""What a pseudo-domain transform is: an image stage on the host, then a batch stage on the device."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from pmdg.errors import PmdgError


class Rows(NamedTuple):
    """Where a rank's images lie in the whole batch. Draw for all `total` rows, then keep `own`."""

    own: slice
    total: int


class Mixture(NamedTuple):
    """Mixed images whose labels are mixed too."""

    images: Tensor
    partners: np.ndarray
    """For each image, the row of the image that it was mixed with."""
    partner_share: float | np.ndarray
    """The weight of the partner's label, from 0 to 1, for the whole batch or for each image."""


@dataclass
class Transform:
    """A dataclass whose fields are its settings. It overrides either stage, or both.

    The first line of its docstring is its summary in `pmdg list transforms`. Check settings in
    `__post_init__`, and leave slow work to `prepare`.
    """

    title: ClassVar[str] = ""
    """The name in figures and messages. Default: the class's."""
    mixes_images: ClassVar[bool] = False
    """Whether the batch stage combines different images. It is then given the whole batch on every rank."""

    def prepare(self) -> None:
        """Downloads files and fills caches, once, before the first step."""

    def image_stage(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One uint8 S×S×3 image to another of that shape, uint8 or unit float. Runs in several threads."""
        return image

    def batch_stage(self, images: Tensor, rng: np.random.Generator, rows: Rows) -> Tensor | Mixture:
        """Unit float images, B×3×S×S, to new ones. It must not write into `images`.

        `rng` gives the same numbers on every rank.
        """
        return images

    def without_flip(self) -> "Transform":
        """This transform, or a copy of it that never mirrors the image. Override it if yours can."""
        return self

    @property
    def has_batch_stage(self) -> bool:
        return type(self).batch_stage is not Transform.batch_stage

    def check_range(self, setting: str, least: float, most: float) -> None:
        """Refuses a setting outside `least` to `most`, both included."""
        if not least <= (value := getattr(self, setting)) <= most:
            title = self.title or type(self).__name__
            raise PmdgError(f"{title}'s {setting} must be between {least:,} and {most:,}, not {value:,}.")


@dataclass
class Original(Transform):
    """The source domain, with the default augmentation alone."""

    title = "Original"
