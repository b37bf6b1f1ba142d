"""What the network transforms share: moving a network to a device, and padding images for it."""

from abc import ABC, abstractmethod
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pmdg.config import Precision
from pmdg.runtime.device import uses_bfloat16
from pmdg.transforms.base import Transform


class FrozenNetwork:
    """Runs a network on its input's device. Not a module, so no optimiser or checkpoint picks it up."""

    def __init__(self, network: nn.Module, precision: Precision) -> None:
        self._network, self._precision = network, precision
        self._placed: dict[torch.device, tuple[nn.Module, torch.dtype]] = {}

    def __call__(self, inputs: Tensor) -> Tensor:
        """The output in float32."""
        if inputs.device not in self._placed:
            self._placed[inputs.device] = self._place(inputs.device)
        network, dtype = self._placed[inputs.device]
        return network(inputs.to(dtype, memory_format=torch.channels_last)).float()

    def _place(self, device: torch.device) -> tuple[nn.Module, torch.dtype]:
        dtype = torch.bfloat16 if uses_bfloat16(self._precision, device) else torch.float32
        network = deepcopy(self._network).to(device)
        # Autocast would convert the weights anew for every chunk. Normalisation layers stay in float32.
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return network, dtype


@dataclass
class NetworkTransform(Transform, ABC):
    """A transform that needs published files, which `prepare` gets and loads."""

    precision: Precision = "auto"
    """auto is bfloat16 where the hardware has it."""

    @abstractmethod
    def is_at_hand(self) -> bool:
        """Whether `prepare` needs no download."""


def pad_to_fit(images: Tensor, *, least: int = 1, multiple: int = 1) -> Tensor:
    """Repeats the last row and column until each side is a `multiple` and at least `least`."""
    below, right = (max(least - side, -side % multiple) for side in images.shape[-2:])
    return pad(images, (0, right, 0, below), mode="replicate") if below or right else images


def crop_like(outputs: Tensor, images: Tensor) -> Tensor:
    return outputs[..., : images.shape[-2], : images.shape[-1]]
