"""The interface of a transform: an image stage on the host, then a batch stage on the device."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor

from pmdg.errors import PmdgError


class Rows(NamedTuple):
    """Where one process's images lie in the whole batch. Draw for all `total` rows, then keep `own`.

    Examples
    --------
    >>> rows = Rows(own=slice(4, 8), total=8)
    >>> np.random.default_rng(0).uniform(0.3, 1, rows.total)[rows.own].shape
    (4,)
    """

    own: slice
    total: int


class Mixture(NamedTuple):
    """What a batch stage returns if it mixes labels as well as images.

    Examples
    --------
    >>> class Halves(Transform):
    ...     mixes_images = True
    ...
    ...     def batch_stage(self, images, rng, rows):
    ...         partners = rng.permutation(len(images))
    ...         return Mixture((images + images[partners]) / 2, partners, partner_share=0.5)
    """

    images: Tensor
    partners: np.ndarray
    """For each image, the row of the image that it was mixed with."""
    partner_share: float | np.ndarray
    """The weight of the partner's label, from 0 to 1, for the whole batch or for each image."""


@dataclass
class Transform:
    """The base class of transforms. A subclass is a dataclass whose fields are its settings.

    Override `image_stage`, `batch_stage` or both. Check settings in `__post_init__`, and leave slow work to
    `prepare`. The first line of the docstring is the summary in `pmdg list transforms`.

    Examples
    --------
    >>> @dataclass
    ... class Fog(Transform):
    ...     density: float = 0.7
    ...
    ...     def image_stage(self, image, rng):
    ...         fog = rng.uniform(0, self.density)
    ...         return image / 255 * (1 - fog) + fog
    >>> from pmdg import PseudoDomains
    >>> PseudoDomains(["Org", Fog(density=0.5)], image_size=32).names
    ['Org', 'Fog']
    """

    title: ClassVar[str] = ""
    """The name in figures and messages. Default: the class's."""
    mixes_images: ClassVar[bool] = False
    """Whether the batch stage combines different images. It is then given the whole batch on every rank."""

    def prepare(self) -> None:
        """Downloads files and fills caches, once, before the first step."""

    def image_stage(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Returns an image of the same shape, as uint8 or floats from 0 to 1. It runs in several threads.

        Parameters
        ----------
        image
            A copy of one augmented image: uint8, S×S×3.
        rng
            This image's random numbers. Use no others, or the run cannot be repeated.
        """
        return image

    def batch_stage(self, images: Tensor, rng: np.random.Generator, rows: Rows) -> Tensor | Mixture:
        """Returns new images of the same shape, or a `Mixture` if their labels are mixed too.

        Parameters
        ----------
        images
            Floats from 0 to 1, B×3×S×S, on the training device. Do not write into them.
        rng
            Random numbers that are the same in every process.
        rows
            Where `images` lie in the batch of all processes.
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
