"""A line drawing that needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.core.outlines import OutlinedTransform, Painter

_WHITE = 0xFFFFFF


@dataclass
class Sketch(OutlinedTransform):
    """Dark outlines on white, of random detail and width."""

    title = "Sketch"
    line_length = (6, 14)

    def draw_painters(self, draws: RowDraws) -> Sequence[Painter]:
        return [_paper] * draws.count


def _paper(planes: np.ndarray, margin: int) -> np.ndarray:
    return np.full([side - 2 * margin for side in planes.shape[1:]], _WHITE, np.uint32)
