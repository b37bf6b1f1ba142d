"""How an image of any size becomes the network's square input, outside training."""

import os
from dataclasses import dataclass

import numpy as np
from PIL import Image

from pmdg.data import read_image, stored_side
from pmdg.data.decoding.depth import PER_IMAGE, Scaling

_IMAGENET_CROP_SHARE = 224 / 256


@dataclass(frozen=True)
class Framing:
    size: int
    crop_share: float | None = None
    """The share of the shorter side that a centre crop keeps. None squeezes in the whole image."""
    interpolation: str = "bilinear"
    value_range: Scaling = None
    """How deep images become 8 bits, as `read_image` takes it. Models stored without one have None."""

    def __post_init__(self) -> None:
        if isinstance(self.value_range, list):  # From JSON.
            object.__setattr__(self, "value_range", tuple(self.value_range))

    @classmethod
    def for_training(cls, preprocessing: str, size: int, value_range: Scaling = None) -> "Framing":
        """`value_range` is that of the sources, which have none if all their images have 8 bits."""
        crop_share = _IMAGENET_CROP_SHARE if preprocessing == "imagenet" else None
        return cls(size, crop_share, value_range=value_range or PER_IMAGE)

    @property
    def side_before_crop(self) -> int:
        """The length to which the shorter side is resized, if there is a centre crop."""
        return max(int(self.size / (self.crop_share or 1)), self.size)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        height, width = pixels.shape[:2]
        box = self._crop_box(width, height)
        resample = Image.Resampling[self.interpolation.upper()]
        return np.asarray(Image.fromarray(pixels).resize((self.size, self.size), resample, box))

    def read(self, path: str | os.PathLike[str]) -> np.ndarray:
        """An image file, decoded as the training images were."""
        return read_image(path, stored_side(self.size), self.value_range)

    def _crop_box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """What torchvision's Resize and CenterCrop would keep, so that only that part is resized."""
        if self.crop_share is None:
            return 0, 0, width, height

        def span(side: int) -> tuple[float, float]:
            resized = side * self.side_before_crop // min(width, height)
            start = round((resized - self.size) / 2)
            return start * side / resized, (start + self.size) * side / resized

        (left, right), (top, bottom) = span(width), span(height)
        return left, top, right, bottom
