"""PixMix (Hendrycks et al., 2022), with the settings that its authors use for ImageNet."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pmdg.transforms.core.chains import ChainTransform, DrawnChains, cut_chains
from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.core.levels import HIGHEST_LEVEL, LOWEST_LEVEL, draw_levelled_steps
from pmdg.transforms.core.mixing import draw_crops, draw_mixers
from pmdg.transforms.core.pictures import MixingPictures, open_pictures
from pmdg.transforms.kernels.chains import Mixer, Operation


@dataclass
class PixMix(ChainTransform):
    """Adds or multiplies the whole image with fractals and with altered copies of itself."""

    title = "PixMix"

    severity: float = 1.0
    extra_operations: bool = True
    beta: float = 4.0
    pictures: str | None = None
    """A folder of mixing pictures. Default: generated fractals."""
    rounds: int = 4

    def __post_init__(self) -> None:
        self.check_range("severity", LOWEST_LEVEL, HIGHEST_LEVEL)
        self.check_range("beta", 0.1, 100)
        self.check_range("rounds", 1, 32)

    @cached_property
    def _pictures(self) -> MixingPictures:
        return open_pictures(self.pictures)

    def prepare(self) -> None:
        self._pictures.prepare()

    def draw(self, draws: RowDraws, height: int, width: int) -> DrawnChains:
        # One chain: an operation half of the time, then the rounds of mixing.
        steps = draw_levelled_steps(
            draws, (1, 1 + self.rounds), height, width, severity=self.severity, extra=self.extra_operations
        )
        steps["operation"][draws.coin(), 0, 0] = Operation.IDENTITY
        draw_mixers(draws, steps, np.arange(1 + self.rounds) > 0, [Mixer.ADD, Mixer.MULTIPLY], self.beta)
        steps["right"], steps["bottom"] = width, height
        cut_chains(steps, 1 + draws.integers(0, self.rounds, (1,)))
        return DrawnChains(steps, pictures=draw_crops(draws, steps, self._pictures, max(height, width)))
