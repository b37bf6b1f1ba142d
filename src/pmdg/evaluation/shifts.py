"""Faults of cameras, weather and storage, for scoring only. No built-in transform trains on them.

Each takes a framed uint8 S×S×3 image. Sizes are shares of S, so a shift looks the same at any resolution.
"""

from collections.abc import Callable
from io import BytesIO

import numpy as np
from PIL import Image, ImageFilter

Shift = Callable[[np.ndarray, np.random.Generator], np.ndarray]

_REFERENCE_SIDE = 224


def blur(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(len(pixels) / 56)))


def motion_blur(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    radius = len(pixels) / 20
    radii = (radius, 0.0) if rng.integers(2) else (0.0, radius)
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.BoxBlur(radii)))


def noise(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    # Shrinking a noisy photo averages its noise away in this proportion.
    return _bytes(rng.normal(pixels, 50 * len(pixels) / _REFERENCE_SIDE))


def low_light(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Few photons: dark, and grainy where there is light."""
    return _bytes(rng.poisson(40 * (pixels / 255) ** 1.5))


def haze(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    patches = Image.fromarray(rng.uniform(0.6, 0.9, (4, 4)).astype(np.float32))
    density = np.asarray(patches.resize(pixels.shape[:2], Image.Resampling.BICUBIC))[..., None]
    return _bytes(pixels * (1 - density) + 215 * density)


def compression(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    file = BytesIO()
    Image.fromarray(pixels).resize((_REFERENCE_SIDE, _REFERENCE_SIDE)).save(file, "JPEG", quality=4)
    return np.asarray(Image.open(file).resize(pixels.shape[:2]))


def low_resolution(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    side = len(pixels) // 6
    small = Image.fromarray(pixels).resize((side, side), Image.Resampling.BOX)
    return np.asarray(small.resize(pixels.shape[:2], Image.Resampling.NEAREST))


def glare(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A spot of light that burns out part of the picture."""
    places = np.linspace(0, 1, len(pixels))
    down, across = (np.exp(-(((places - centre) / 0.35) ** 2)) for centre in rng.uniform(0.2, 0.8, 2))
    return _bytes(pixels + 300 * np.outer(down, across)[..., None])


SHIFTS: dict[str, Shift] = {
    shift.__name__.replace("_", " "): shift
    for shift in (blur, motion_blur, noise, low_light, haze, glare, compression, low_resolution)
}


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.clip(0, 255).round().astype(np.uint8)
