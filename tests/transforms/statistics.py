"""The distribution test of tests/oracles/transforms/README.md."""

from functools import cache
from pathlib import Path

import numpy as np
from outside_data import outside_data

ORACLES = Path(__file__).parents[1] / "oracles" / "transforms"
IMAGE_NAMES = ("photo", "art_painting", "sketch", "synthetic")
FEATURE_NAMES = (
    *("mad", "mean_r", "mean_g", "mean_b", "std", "peak", "chroma", "rough"),
    *("r_rough", "r_peak", "r_chroma", "r_border", "r_sign", "r_flip"),
)
DRAWS = 250


@cache
def oracle_images():
    """All four uint8 images if the outside data has PACS's three, else the synthetic one."""
    with_pacs = outside_data() / "oracles" / "transforms" / "inputs.npz"
    return dict(np.load(with_pacs if with_pacs.exists() else ORACLES / "inputs.npz"))


def features(x, y):
    """The 14 features of the output y for the input x, both unit float32 3×H×W."""
    change = y - x
    size = np.abs(change)
    matters = size >= 1e-5
    change *= matters
    size *= matters
    mad, peak = size.mean(), size.max()
    rough = np.abs(np.diff(change, axis=2)).mean()
    border = np.mean([edge.mean() for edge in (size[:, 0], size[:, -1], size[..., 0], size[..., -1])])
    relative = [rough, peak, _spread(change), border, change.mean(), (change * (x[..., ::-1] - x)).mean()]
    absolute = [mad, *y.mean((1, 2)), y.std(), peak, _spread(y), rough]
    values = np.array([*absolute, *(value / (mad + 0.001) for value in relative)], np.float64)
    return values.round(4).astype(np.float32)


def _spread(planes):
    return (planes.max(0) - planes.min(0)).mean()


def failing_features(key, draw):
    """The features whose distribution differs from the oracle's `key`, with their distances.

    `draw(image, count)` yields `count` unit float outputs, each 3×H×W, for one uint8 H×W×3 image.
    """
    references = np.load(ORACLES / "statistics.npz")[key]
    reference_ranks, new_ranks = [], []
    for name, image in oracle_images().items():
        x = np.ascontiguousarray(image.transpose(2, 0, 1), np.float32) / np.float32(255)
        new = np.stack([features(x, np.ascontiguousarray(y, np.float32)) for y in draw(image, DRAWS)])
        assert len(new) == DRAWS
        reference = references[IMAGE_NAMES.index(name)]
        reference_ranks.append(_ranks(reference, reference))
        new_ranks.append(_ranks(new, reference))

    reference, new = np.concatenate(reference_ranks), np.concatenate(new_ranks)
    limit = 2.3 * np.sqrt(1 / len(reference) + 1 / len(new))
    distances = map(_kolmogorov_smirnov, reference.T, new.T)
    return {
        name: distance for name, distance in zip(FEATURE_NAMES, distances, strict=True) if distance > limit
    }


def _ranks(values, reference):
    return (reference < values[:, None]).sum(1) + (reference <= values[:, None]).sum(1)


def _kolmogorov_smirnov(first, second):
    points = np.union1d(first, second)[:, None]
    return float(np.abs((first <= points).mean(1) - (second <= points).mean(1)).max())
