"""AugMix (Hendrycks et al., 2020), with the settings that its authors use for ImageNet."""

from dataclasses import dataclass

from pmdg.transforms.core.chains import ChainTransform, DrawnChains, cut_chains, draw_blend
from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.core.levels import HIGHEST_LEVEL, LOWEST_LEVEL, draw_levelled_steps


@dataclass
class AugMix(ChainTransform):
    """Blends the image with short chains of mild operations."""

    title = "AugMix"

    severity: float = 1.0
    extra_operations: bool = False
    chains: int = 3
    depth: int = 3

    def __post_init__(self) -> None:
        self.check_range("severity", LOWEST_LEVEL, HIGHEST_LEVEL)
        self.check_range("chains", 1, 32)
        self.check_range("depth", 1, 32)

    def draw(self, draws: RowDraws, height: int, width: int) -> DrawnChains:
        steps = draw_levelled_steps(
            draws,
            (self.chains, self.depth),
            height,
            width,
            severity=self.severity,
            extra=self.extra_operations,
        )
        cut_chains(steps, draws.integers(1, self.depth, (self.chains,)))
        return DrawnChains(steps, draw_blend(draws, self.chains))
