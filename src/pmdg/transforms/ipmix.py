"""IPMix (Huang et al., 2023), with the settings that its authors use for ImageNet."""

from copy import copy
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pmdg.transforms.augmix import AugMix
from pmdg.transforms.chains import Menu, Plan, cut_chains, draw_blend
from pmdg.transforms.draws import Draws
from pmdg.transforms.kernels.chains import Mixer, Operation
from pmdg.transforms.mixing import MixingTransform

_PATCH_SIDES = (4, 8, 16, 32, 64)
_MIXERS = [Mixer.ADD, Mixer.MULTIPLY, Mixer.PIXEL_MASK, Mixer.ELEMENT_MASK]


@dataclass
class IPMix(MixingTransform, AugMix):
    """Blends the image with chains that alter all of it, or mix patches of it with fractals."""

    title = "IPMix"

    overflow: Literal["wrap", "clip"] = "wrap"
    """What happens to mixed values outside 0 to 255. The authors' code wraps them around."""
    flip: bool = True
    """Whether mirroring is among the operations."""

    def without_flip(self) -> "IPMix":
        changed = copy(self)
        changed.flip = False
        return changed

    def own_operations(self, level: np.ndarray) -> Menu:
        invert = (Operation.SOLARIZE, 0)
        extra = [(Operation.AUTOCONTRAST, 10 - level)] if self.extra_operations else []
        # The identity takes the mirror's place, so that the other operations are drawn as before.
        mirror = (Operation.MIRROR if self.flip else Operation.IDENTITY, 0)
        return [mirror, invert, *extra]

    def draw(self, draws: Draws, height: int, width: int) -> Plan:
        shape = (self.chains, self.depth)
        steps = self.draw_operations(draws, shape, height, width)
        patch_level = draws.coin(shape=(self.chains, 1))
        self.draw_mixing(draws, steps, patch_level, _MIXERS)
        steps["wrap"] = self.overflow == "wrap"
        steps["a"] = np.where(steps["mixer"] >= Mixer.PIXEL_MASK, draws.unit(shape), steps["a"])
        steps["seed"] = draws.integers(0, 2**32 - 1, shape)
        _draw_patches(draws, steps, height, width)
        cut_chains(steps, draws.integers(0, self.depth, (self.chains,)))
        return self.with_pictures(Plan(steps, draw_blend(draws, self.chains)), draws, max(height, width))


def _draw_patches(draws: Draws, steps: np.ndarray, height: int, width: int) -> None:
    """A square or, half of the time, a smaller rectangle in that square's top left corner."""
    shape, largest = steps.shape[1:], min(height, width)
    side = draws.choice([*(side for side in _PATCH_SIDES if side < largest), largest], shape)
    square = draws.coin(shape=shape)
    for start, end, length in (("left", "right", width), ("top", "bottom", height)):
        steps[start] = draws.integers(0, length - side, shape)
        steps[end] = steps[start] + np.where(square, side, draws.integers(min(2, largest), side, shape))
