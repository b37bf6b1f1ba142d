"""Chains of image operations, as in AugMix, IPMix, PixMix, RandAugment and TrivialAugment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.core.image_stage import CompiledTransform
from pmdg.transforms.kernels.chains import STEP, Operation, run_chains
from pmdg.transforms.kernels.pixels import byte_rows

Menu = Sequence[tuple[Operation, np.ndarray | float]]
"""Operations to choose from, each with the amount that it would have at every step."""
PictureCrops = Mapping[int, tuple[np.ndarray, np.ndarray]]
"""For each row of the batch that uses a mixing picture: its `byte_rows`, and the corner of the crop."""

_NO_PICTURE = byte_rows(np.zeros((1, 1, 3), np.uint8)), np.zeros(2, np.int64)


@dataclass
class DrawnChains:
    """The random parameters of a batch. `run` applies them."""

    steps: np.ndarray
    """B × chains × depth, of the type STEP."""
    weights: np.ndarray | None = None
    """B × (chains + 1): the share of each chain, then of the unchanged image. None for one chain alone."""
    pictures: PictureCrops | None = None

    def run(self, images: np.ndarray, out: np.ndarray) -> None:
        count, height, width = images.shape
        weights = np.tile([1.0, 0.0], (count, 1)) if self.weights is None else self.weights
        pictures = self.pictures or {}
        scratch = np.empty((weights.shape[1], height, width), np.uint32)
        for row, target in enumerate(out.reshape(count, height, 3 * width)):
            picture, corner = pictures.get(row, _NO_PICTURE)
            run_chains(images[row], self.steps[row], weights[row], picture, corner, scratch, target)


@dataclass
class ChainTransform(CompiledTransform):
    """A subclass only draws the chains. One kernel applies them."""

    def draw(self, draws: RowDraws, height: int, width: int) -> DrawnChains:
        raise NotImplementedError

    def render(self, images: np.ndarray, draws: RowDraws, out: np.ndarray) -> None:
        self.draw(draws, *images.shape[1:]).run(images, out)


def draw_steps(draws: RowDraws, menu: Menu, shape: tuple[int, int], *, bilinear: bool) -> np.ndarray:
    """B × chains × depth steps, each with an operation chosen uniformly from the menu."""
    operations, amounts = zip(*menu, strict=True)
    chosen = draws.integers(0, len(menu) - 1, shape)
    steps = np.zeros(chosen.shape, STEP)
    steps["operation"] = np.array(operations)[chosen]
    steps["amount"] = np.choose(chosen, amounts)
    steps["bilinear"] = bilinear
    return steps


def cut_chains(steps: np.ndarray, lengths: np.ndarray) -> None:
    """Empties the steps that lie beyond each chain's length. `lengths` is B × chains."""
    beyond = np.arange(steps.shape[-1]) >= lengths[..., None]
    steps["operation"][beyond] = steps["mixer"][beyond] = 0


def draw_blend(draws: RowDraws, chains: int) -> np.ndarray:
    """AugMix's weights: the chains divide a uniformly drawn share, and the image has the rest."""
    shares, strength = draws.shares(chains), draws.unit((1,))
    return np.concatenate([shares * strength, 1 - strength], axis=1)
