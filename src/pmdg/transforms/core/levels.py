"""The operations that AugMix, IPMix and PixMix share, whose strength is a level from 0 to 10."""

from collections.abc import Callable

import numpy as np

from pmdg.transforms.core.chains import Menu, draw_steps
from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.kernels.chains import Operation

LOWEST_LEVEL, HIGHEST_LEVEL = 0.1, 10


def common_operations(level: np.ndarray, sign: np.ndarray, height: int, width: int, extra: bool) -> Menu:
    menu: Menu = [
        (Operation.EQUALIZE, 0),
        (Operation.POSTERIZE, 4 - np.floor(0.4 * level)),
        (Operation.SOLARIZE, 256 - np.floor(25.6 * level)),
        (Operation.ROTATE, sign * np.floor(3 * level)),
        (Operation.SHEAR_X, sign * 0.03 * level),
        (Operation.SHEAR_Y, sign * 0.03 * level),
        (Operation.TRANSLATE_X, sign * np.floor(level * width / 30)),
        (Operation.TRANSLATE_Y, sign * np.floor(level * height / 30)),
    ]
    enhancements = (Operation.BRIGHTNESS, Operation.CONTRAST, Operation.SATURATION, Operation.SHARPNESS)
    factor = 0.1 + 0.18 * level
    return [*menu, *((operation, factor) for operation in enhancements if extra)]


def draw_levelled_steps(
    draws: RowDraws,
    shape: tuple[int, int],
    height: int,
    width: int,
    *,
    severity: float,
    extra: bool,
    own_operations: Callable[[np.ndarray], Menu] = lambda level: [(Operation.AUTOCONTRAST, 0)],
) -> np.ndarray:
    """B × chains × depth steps, each at a level up to `severity`.

    `own_operations` gives those that a method adds to the common ones. The default is AugMix's.
    """
    level, sign = draws.uniform(LOWEST_LEVEL, severity, shape), draws.sign(shape)
    menu = [*common_operations(level, sign, height, width, extra), *own_operations(level)]
    return draw_steps(draws, menu, shape, bilinear=True)
