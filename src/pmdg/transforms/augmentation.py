"""The default augmentation, which every pseudo-domain starts from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.kernels import colour
from pmdg.transforms.kernels.pixels import byte_rows
from pmdg.transforms.kernels.resize import resized_crop

_WIDEST_CROP = 4 / 3
_CROP_TRIES = 10
_FLIP_PROBABILITY = 0.5
_HUE_JITTER = 0.3
_GREY_PROBABILITY = 0.1


@dataclass(frozen=True)
class Augmentation:
    """torchvision's RandomResizedCrop, RandomHorizontalFlip, ColorJitter and RandomGrayscale, in turn."""

    least_area: float | None = None
    """The smallest share of the image that a crop covers. None takes the whole image."""
    flip_probability: float = 0.0
    jitter: float = 0.0
    """The largest relative change of brightness, contrast and saturation."""
    hue_jitter: float = 0.0
    """The largest change of hue, in turns of the colour wheel."""
    grey_probability: float = 0.0

    def switched(self, *, flip: bool | None, hue: bool | None, grey: bool | None) -> "Augmentation":
        """A copy with these steps turned on or off. None leaves a step as it is."""

        def amount(switch: bool | None, current: float, when_on: float) -> float:
            return current if switch is None else when_on if switch else 0.0

        return replace(
            self,
            flip_probability=amount(flip, self.flip_probability, _FLIP_PROBABILITY),
            hue_jitter=amount(hue, self.hue_jitter, _HUE_JITTER),
            grey_probability=amount(grey, self.grey_probability, _GREY_PROBABILITY),
        )

    def __call__(self, images: Sequence[np.ndarray], size: int, draws: RowDraws) -> np.ndarray:
        """Packed pixels, B×S×S."""
        boxes = self.draw_boxes(np.array([image.shape[1::-1] for image in images]), draws)
        flips = draws.coin(self.flip_probability).tolist()
        pixels = np.empty((len(images), size, size), np.uint32)
        for image, box, flip, target in zip(images, boxes, flips, pixels, strict=True):
            resized_crop(byte_rows(image), box, flip, target)
        if self.jitter or self.hue_jitter or self.grey_probability:
            # A step that is off still draws, so that the other steps get the same random numbers.
            ranges = np.array([self.jitter, self.jitter, self.jitter, self.hue_jitter])
            amounts = draws.uniform(1 - ranges, 1 + ranges, (4,))
            amounts[:, colour.HUE] -= 1
            to_grey = draws.coin(self.grey_probability)
            colour.jitter(pixels.reshape(len(images), -1), draws.permutation(4), amounts, to_grey)
        return pixels

    def draw_boxes(self, sizes: np.ndarray, draws: RowDraws) -> np.ndarray:
        """Left, top, width and height for images whose `sizes` are B×2: width and height."""
        boxes = np.zeros((len(sizes), 4), np.int64)
        if self.least_area is None:
            boxes[:, 2:] = sizes
            return boxes
        areas = sizes.prod(axis=1, keepdims=True) * draws.uniform(self.least_area, 1, (_CROP_TRIES,))
        aspects = np.exp(draws.uniform(-1, 1, (_CROP_TRIES,)) * math.log(_WIDEST_CROP))
        tries = np.sqrt(np.stack([areas * aspects, areas / aspects], axis=-1)).round()
        fits = ((tries > 0) & (tries <= sizes[:, None])).all(axis=-1)
        found = fits.any(axis=1, keepdims=True)

        first_fit = tries[np.arange(len(sizes)), fits.argmax(axis=1)]
        largest_allowed = np.minimum(sizes, (sizes[:, ::-1] * _WIDEST_CROP).round())
        boxes[:, 2:] = np.where(found, first_fit, largest_allowed)
        room = sizes - boxes[:, 2:]
        boxes[:, :2] = np.where(found, draws.integers(0, room, (2,)), room // 2)
        return boxes


AUGMENTATIONS = {
    "domainbed": Augmentation(
        least_area=0.7,
        flip_probability=_FLIP_PROBABILITY,
        jitter=0.3,
        hue_jitter=_HUE_JITTER,
        grey_probability=_GREY_PROBABILITY,
    ),
    "imagenet": Augmentation(least_area=0.08, flip_probability=_FLIP_PROBABILITY),
    "none": Augmentation(),
}
