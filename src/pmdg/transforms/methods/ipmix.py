"""IPMix (Huang et al., 2023), with the settings that its authors use for ImageNet."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from pmdg.transforms.core.chains import ChainTransform, DrawnChains, Menu, cut_chains, draw_blend
from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.core.levels import HIGHEST_LEVEL, LOWEST_LEVEL, draw_levelled_steps
from pmdg.transforms.core.mixing import draw_crops, draw_mixers
from pmdg.transforms.core.pictures import MixingPictures, open_pictures
from pmdg.transforms.kernels.chains import Mixer, Operation

_PATCH_SIDES = (4, 8, 16, 32, 64)
_MIXERS = [Mixer.ADD, Mixer.MULTIPLY, Mixer.PIXEL_MASK, Mixer.ELEMENT_MASK]


@dataclass
class IPMix(ChainTransform):
    """Blends the image with chains that alter all of it, or mix patches of it with fractals."""

    title = "IPMix"

    severity: float = 1.0
    extra_operations: bool = False
    chains: int = 3
    depth: int = 3
    beta: float = 4.0
    pictures: str | None = None
    """A folder of mixing pictures. Default: generated fractals."""
    overflow: Literal["wrap", "clip"] = "wrap"
    """What happens to mixed values outside 0 to 255. The authors' code wraps them around."""
    flip: bool = True
    """Whether mirroring is among the operations."""

    def __post_init__(self) -> None:
        self.check_range("severity", LOWEST_LEVEL, HIGHEST_LEVEL)
        self.check_range("chains", 1, 32)
        self.check_range("depth", 1, 32)
        self.check_range("beta", 0.1, 100)

    @cached_property
    def _pictures(self) -> MixingPictures:
        return open_pictures(self.pictures)

    def prepare(self) -> None:
        self._pictures.prepare()

    def without_flip(self) -> "IPMix":
        changed = copy(self)
        changed.flip = False
        return changed

    def _own_operations(self, level: np.ndarray) -> Menu:
        invert = (Operation.SOLARIZE, 0)
        extra = [(Operation.AUTOCONTRAST, 10 - level)] if self.extra_operations else []
        # The identity takes the mirror's place, so that the other operations are drawn as before.
        mirror = (Operation.MIRROR if self.flip else Operation.IDENTITY, 0)
        return [mirror, invert, *extra]

    def draw(self, draws: RowDraws, height: int, width: int) -> DrawnChains:
        shape = (self.chains, self.depth)
        steps = draw_levelled_steps(
            draws,
            shape,
            height,
            width,
            severity=self.severity,
            extra=self.extra_operations,
            own_operations=self._own_operations,
        )
        patch_level = draws.coin(shape=(self.chains, 1))
        draw_mixers(draws, steps, patch_level, _MIXERS, self.beta)
        steps["wrap"] = self.overflow == "wrap"
        steps["a"] = np.where(steps["mixer"] >= Mixer.PIXEL_MASK, draws.unit(shape), steps["a"])
        steps["seed"] = draws.integers(0, 2**32 - 1, shape)
        _draw_patches(draws, steps, height, width)
        cut_chains(steps, draws.integers(0, self.depth, (self.chains,)))
        weights = draw_blend(draws, self.chains)
        return DrawnChains(steps, weights, draw_crops(draws, steps, self._pictures, max(height, width)))


def _draw_patches(draws: RowDraws, steps: np.ndarray, height: int, width: int) -> None:
    """A square or, half of the time, a smaller rectangle in that square's top left corner."""
    shape, largest = steps.shape[1:], min(height, width)
    side = draws.choice([*(side for side in _PATCH_SIDES if side < largest), largest], shape)
    square = draws.coin(shape=shape)
    for start, end, length in (("left", "right", width), ("top", "bottom", height)):
        steps[start] = draws.integers(0, length - side, shape)
        steps[end] = steps[start] + np.where(square, side, draws.integers(min(2, largest), side, shape))
