"""RandAugment (Cubuk et al., 2020) and TrivialAugment (Müller and Hutter, 2021), as in torchvision."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pmdg.transforms.core.chains import ChainTransform, DrawnChains, Menu, draw_steps
from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.kernels.chains import Operation

_STRONGEST = 30


class Limits(NamedTuple):
    """The amounts of the operations at the greatest magnitude."""

    shear: float
    across: float
    down: float
    degrees: float
    enhancement: float
    bits_dropped: int

    def menu(self, magnitude: np.ndarray | int, sign: np.ndarray) -> Menu:
        strength = magnitude / _STRONGEST
        signed = sign * strength
        factor = 1 + self.enhancement * signed
        return [
            (Operation.IDENTITY, 0),
            (Operation.SHEAR_X, self.shear * signed),
            (Operation.SHEAR_Y, self.shear * signed),
            (Operation.TRANSLATE_X, np.trunc(self.across * signed)),
            (Operation.TRANSLATE_Y, np.trunc(self.down * signed)),
            (Operation.ROTATE, self.degrees * signed),
            (Operation.BRIGHTNESS, factor),
            (Operation.SATURATION, factor),
            (Operation.CONTRAST, factor),
            (Operation.SHARPNESS, factor),
            (Operation.POSTERIZE, 8 - np.round(self.bits_dropped * strength)),
            (Operation.SOLARIZE, 255 - 255 * magnitude / _STRONGEST),
            (Operation.AUTOCONTRAST, 0),
            (Operation.EQUALIZE, 0),
        ]


@dataclass
class RandAugment(ChainTransform):
    """Applies a few random operations of one fixed magnitude."""

    title = "RandAugment"

    operations: int = 2
    magnitude: int = 9

    def __post_init__(self) -> None:
        self.check_range("operations", 1, 32)
        self.check_range("magnitude", 0, _STRONGEST)

    def limits(self, height: int, width: int) -> Limits:
        return Limits(0.3, width * 150 / 331, height * 150 / 331, degrees=30, enhancement=0.9, bits_dropped=4)

    def draw(self, draws: RowDraws, height: int, width: int) -> DrawnChains:
        shape = (1, self.operations)
        menu = self.limits(height, width).menu(self.magnitude, draws.sign(shape))
        return DrawnChains(draw_steps(draws, menu, shape, bilinear=False))


@dataclass
class TrivialAugment(ChainTransform):
    """Applies one random operation of a random magnitude, from a wide range."""

    title = "TrivialAugment"

    def limits(self, height: int, width: int) -> Limits:
        return Limits(0.99, 32, 32, degrees=135, enhancement=0.99, bits_dropped=6)

    def draw(self, draws: RowDraws, height: int, width: int) -> DrawnChains:
        shape = (1, 1)
        menu = self.limits(height, width).menu(draws.integers(0, _STRONGEST, shape), draws.sign(shape))
        return DrawnChains(draw_steps(draws, menu, shape, bilinear=False))
