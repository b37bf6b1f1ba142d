"""A cartoon that needs no network."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.core.outlines import OutlinedTransform, Painter
from pmdg.transforms.kernels.palette import flat_colours


@dataclass
class Toon(OutlinedTransform):
    """A few flat, vivid colours inside dark outlines."""

    title = "Toon"
    line_length = (3, 7)

    min_colours: int = 4
    max_colours: int = 9

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_range("min_colours", 2, 64)
        self.check_range("max_colours", self.min_colours, 64)

    def draw_painters(self, draws: RowDraws) -> Sequence[Painter]:
        counts, saturations = draws.integers(self.min_colours, self.max_colours), draws.uniform(1.6, 3)
        return [
            partial(flat_colours, count=count, saturation=saturation)
            for count, saturation in zip(counts.tolist(), saturations.tolist(), strict=True)
        ]
