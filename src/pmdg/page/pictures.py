"""Small pictures that are embedded in the page."""

from base64 import b64encode
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image

from pmdg.data import ImageSet, UnreadableImage

SMALL, LARGE = 96, 160
_QUALITY = 75
_GLOW = np.array([255, 190, 40])


class Picture(NamedTuple):
    address: str | None
    """None if the image can no longer be read."""
    path: str


def picture(images: ImageSet, row: int, side: int = SMALL) -> Picture:
    try:
        return Picture(data_address(images[row], side), images.path(row))
    except UnreadableImage:
        return Picture(None, images.path(row))


def data_address(pixels: np.ndarray, side: int) -> str:
    image, file = Image.fromarray(np.ascontiguousarray(pixels)), BytesIO()
    image.thumbnail((side, side))
    image.save(file, "JPEG", quality=_QUALITY, optimize=True)
    return f"data:image/jpeg;base64,{b64encode(file.getvalue()).decode()}"


def highlighted(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The picture in dim grey, glowing where `heat`, a coarse map from 0 to 1, is high."""
    enlarged = Image.fromarray(heat).resize(pixels.shape[1::-1], Image.Resampling.BICUBIC)
    strength = np.asarray(enlarged).clip(0, 1)[..., None]
    grey = pixels.mean(2, keepdims=True)
    return ((1 - strength) * 0.5 * grey + strength * (0.25 * grey + 0.75 * _GLOW)).astype(np.uint8)
