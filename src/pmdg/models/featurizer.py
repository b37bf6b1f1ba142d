"""What algorithms ask of the network that turns images into features."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, Protocol, Self

from torch import Tensor, nn

from pmdg.errors import PmdgError
from pmdg.models.batch_norm import batch_norms


class Tap(NamedTuple):
    """An inner feature map: the output of `module`, with `channels` entries along `axis`."""

    module: nn.Module
    channels: int
    axis: int


class Featurizer(nn.Module):
    """Maps N images to N×`num_features` features of the same floating type."""

    num_features: int
    is_transformer = False
    freeze_bn = False

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze_bn:
            for layer in batch_norms(self):
                layer.eval()
        return self

    def precision(self) -> AbstractContextManager[Any]:
        """The precision in which this network runs, for layers that are put in front of it."""
        return nullcontext()

    def taps(self) -> list[Tap]:
        raise PmdgError(f"{type(self).__name__} does not name its inner feature maps.")

    def remarks(self) -> Iterator[str]:
        """What somebody who trains this network should know."""
        yield from ()


class MakeFeaturizer(Protocol):
    def __call__(self, extra_channels: int = 0) -> Featurizer: ...


class PassThrough(Featurizer):
    """Stands in for a frozen backbone whose features were computed beforehand."""

    def __init__(self, num_features: int, is_transformer: bool) -> None:
        super().__init__()
        self.num_features, self.is_transformer = num_features, is_transformer

    @classmethod
    def in_place_of(cls, backbone: Featurizer) -> MakeFeaturizer:
        return lambda extra_channels=0: cls(backbone.num_features, backbone.is_transformer)

    def forward(self, features: Tensor) -> Tensor:
        return features


@contextmanager
def recorded_outputs(modules: Sequence[nn.Module]) -> Iterator[list[Tensor]]:
    """Yields a list that receives the outputs of `modules`, in the order in which they run."""
    outputs: list[Tensor] = []
    hooks = [module.register_forward_hook(lambda _, __, output: outputs.append(output)) for module in modules]
    try:
        yield outputs
    finally:
        for hook in hooks:
            hook.remove()
