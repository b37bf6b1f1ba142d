"""Made-up datasets, so that the benchmarks need no download."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

_DISTINCT_PICTURES = 4


def jpegs(width: int, height: int, seed: int = 0) -> Callable[[int], bytes]:
    """Smooth colours with a sensor's noise, which compress as photos do."""
    rng, encoded = np.random.default_rng(seed), []
    for _ in range(_DISTINCT_PICTURES):
        coarse = Image.fromarray(rng.integers(0, 256, (24, 32, 3), np.uint8))
        pixels = np.asarray(coarse.resize((width, height))) + rng.integers(
            -6, 7, (height, width, 1), np.int16
        )
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
        encoded.append(file.getvalue())
    # Bytes after the end marker keep the files from being duplicates.
    return lambda number: encoded[number % len(encoded)] + str(number).encode()


def write_classes(root: Path, count: int, content: Callable[[int], bytes], classes: int = 10) -> Path:
    for label in range(classes):
        (root / f"c{label}").mkdir(parents=True)
    for number in range(count):
        (root / f"c{number % classes}" / f"{number:07}.jpg").write_bytes(content(number))
    return root
