"""Runs the kernels with parameters that a test chooses."""

import numpy as np

from pmdg.transforms.core.chains import DrawnChains
from pmdg.transforms.kernels.chains import STEP
from pmdg.transforms.kernels.pixels import byte_rows, pack


def make_steps(*steps):
    """One image's one chain, from a dictionary for each step."""
    chain = np.zeros((1, 1, len(steps)), STEP)
    for index, step in enumerate(steps):
        for field, value in step.items():
            chain[field][0, 0, index] = value
    return chain


def run_steps(image, *steps, picture=None, corner=(0, 0)):
    pictures = None if picture is None else {0: (byte_rows(picture), np.array(corner))}
    out = np.full((1, *image.shape), np.nan, np.float32)
    DrawnChains(make_steps(*steps), pictures=pictures).run(pack(image)[None], out)
    return as_bytes(out[0])


def whole(image):
    return {"right": image.shape[1], "bottom": image.shape[0]}


def as_bytes(unit):
    return (np.asarray(unit) * 255).round().astype(np.uint8)


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8)


def difference(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int))
