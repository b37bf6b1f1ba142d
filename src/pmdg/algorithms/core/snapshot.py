"""Saves and restores a network's weights, so that inner steps need no second network."""

import torch
from torch import Tensor, nn


def floating_state(network: nn.Module) -> list[Tensor]:
    """Detached views of the weights and running statistics."""
    tensors = (*network.parameters(), *network.buffers())
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]


class Snapshot:
    """A copy of a network's weights and running statistics. Each `take` reuses the same memory."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._saved: list[Tensor] = []

    def take(self) -> None:
        state = floating_state(self._network)
        self._saved = self._saved or [torch.empty_like(tensor) for tensor in state]
        torch._foreach_copy_(self._saved, state)

    def restore(self) -> None:
        torch._foreach_copy_(floating_state(self._network), self._saved)

    def move_back(self, share: float) -> None:
        torch._foreach_lerp_(floating_state(self._network), self._saved, share)
