"""How an image of any size becomes the network's square input, outside training."""

import os
from dataclasses import dataclass

import numpy as np
from PIL import Image

from pmdg.data import read_image, stored_side

_IMAGENET_CROP_SHARE = 224 / 256


@dataclass(frozen=True)
class Framing:
    size: int
    crop_share: float | None = None
    """The share of the shorter side that a centre crop keeps. None squeezes in the whole image."""
    interpolation: str = "bilinear"
    value_range: tuple[float, float] | None = None
    """The values of a deep image that become black and white."""

    @classmethod
    def for_training(
        cls, preprocessing: str, size: int, value_range: tuple[float, float] | None = None
    ) -> "Framing":
        return cls(
            size, _IMAGENET_CROP_SHARE if preprocessing == "imagenet" else None, value_range=value_range
        )

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        height, width = pixels.shape[:2]
        box = self._crop_box(width, height)
        resample = Image.Resampling[self.interpolation.upper()]
        return np.asarray(Image.fromarray(pixels).resize((self.size, self.size), resample, box))

    def read(self, path: str | os.PathLike[str]) -> np.ndarray:
        """An image file, decoded as the training images were."""
        return read_image(path, short_side=stored_side(self.size))

    def _crop_box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """What torchvision's Resize and CenterCrop would keep, so that only that part is resized."""
        if self.crop_share is None:
            return 0, 0, width, height
        short_side = max(int(self.size / self.crop_share), self.size)

        def span(side: int) -> tuple[float, float]:
            resized = side * short_side // min(width, height)
            start = round((resized - self.size) / 2)
            return start * side / resized, (start + self.size) * side / resized

        (left, right), (top, bottom) = span(width), span(height)
        return left, top, right, bottom
