"""What Sketch and Toon share: an image is simplified, painted, and outlined in ink."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.core.image_stage import CompiledTransform
from pmdg.transforms.kernels.contours import contours
from pmdg.transforms.kernels.planes import blur, smoothed_planes, write_inked

Painter = Callable[[np.ndarray, int], np.ndarray]
"""From the simplified image's planes and margin to the packed pixels that lie under the ink."""

# Lengths are given for this side, and grow with the image.
_USUAL_SIDE = 224
_SHORTEST_LINE = 14


@dataclass
class OutlinedTransform(CompiledTransform):
    line_length: ClassVar[tuple[float, float]]
    """The range of the total length of the strongest edges, in sides of the image."""

    detail: float = 1.0
    """Scales the number of lines."""
    line_width: float = 1.0
    """Scales their width."""

    def __post_init__(self) -> None:
        self.check_range("detail", 0.1, 10)
        self.check_range("line_width", 0.25, 4)

    def draw_painters(self, draws: RowDraws) -> Sequence[Painter]:
        raise NotImplementedError

    def render(self, images: np.ndarray, draws: RowDraws, out: np.ndarray) -> None:
        side = math.sqrt(images[0].size)
        scale = side / _USUAL_SIDE
        rounds = max(round(3 + math.log2(scale)), 1)
        softening = max(round(2 * scale**2), 1)
        margin = 2**rounds + 4

        lifts, tolerances = draws.uniform(0.4, 1), draws.uniform(45, 100)
        lengths = draws.uniform(*self.line_length) * self.detail * side
        widths = np.maximum(draws.uniform(1.2, 2.8) * self.line_width * scale, 1)
        darknesses, painters = draws.uniform(0.8, 1), self.draw_painters(draws)

        for row, target in enumerate(out.reshape(*images.shape[:2], -1)):
            planes = smoothed_planes(images[row], lifts[row], rounds, tolerances[row], margin)
            colours = painters[row](planes, margin)
            for plane in planes:
                blur(plane, softening)
            ink = contours(planes, margin, int(lengths[row]), round(_SHORTEST_LINE * scale))
            write_inked(colours, ink, _widen(ink, widths[row]), darknesses[row], target)


def _widen(ink: np.ndarray, width: float) -> float:
    """Blurs thin lines, and returns the gain that brings them to 1 at half of `width` from their middle."""
    spread = math.ceil(width**2 / 5)
    blur(ink, spread)
    return math.sqrt(math.pi * spread) * math.exp(width**2 / (4 * spread))
