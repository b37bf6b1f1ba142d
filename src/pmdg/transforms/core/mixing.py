"""The mixing of IPMix and PixMix: of an image with a picture, or with an altered copy of itself."""

import numpy as np

from pmdg.transforms.core.chains import PictureCrops
from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.core.pictures import MixingPictures
from pmdg.transforms.kernels.chains import Mixer, Operation


def draw_mixers(
    draws: RowDraws, steps: np.ndarray, mixes: np.ndarray, mixers: list[Mixer], beta: float
) -> None:
    """Gives each step where `mixes` is true a mixer and two weights. Half of them mix with the picture."""
    shape = steps.shape[1:]
    steps["mixer"] = draws.choice(mixers, shape) * mixes
    steps["operation"][mixes & draws.coin(shape=shape)] = Operation.PICTURE
    a, b = draws.beta_near_one(beta, shape), 1 - draws.beta_near_one(beta, shape)
    extrapolates = draws.coin(shape=shape)
    steps["a"], steps["b"] = np.where(extrapolates, 2 - a, a), np.where(extrapolates, -b, b)


def draw_crops(draws: RowDraws, steps: np.ndarray, pictures: MixingPictures, side: int) -> PictureCrops:
    """A crop of a random picture, `side` pixels square, for each image whose steps use one."""
    indices, places = draws.integers(0, len(pictures) - 1), draws.unit((2,))
    rows = np.flatnonzero((steps["operation"] == Operation.PICTURE).any(axis=(1, 2)))
    chosen = [pictures.get(index, side) for index in indices[rows].tolist()]
    sizes = np.array([(picture.shape[1] // 3, len(picture)) for picture in chosen]).reshape(-1, 2)
    corners = (places[rows] * (sizes - side + 1)).astype(np.int64)
    return dict(zip(rows.tolist(), zip(chosen, corners, strict=True), strict=True))
