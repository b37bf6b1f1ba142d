"""The processes that train one model together. With one process every operation here does nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    index: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def own_rows(self, total: int) -> slice:
        """This rank's consecutive share of `total` rows."""
        return slice(total * self.index // self.count, total * (self.index + 1) // self.count)

    def gather(self, rows: Tensor) -> Tensor:
        """Every rank's `rows` (equally many), in rank order. Gradients come back summed over the ranks."""
        return rows if self.count == 1 else _Gather.apply(rows, self)

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum over the ranks, differentiable any number of times."""
        return tensor if self.count == 1 else _Sum.apply(tensor)

    @torch.no_grad()
    def average_in_place(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each tensor by its mean over the ranks, in one message."""
        if self.count == 1 or not tensors:
            return
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        dist.all_reduce(flat)
        means = flat.div_(self.count).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view(tensor.shape))

    def wait(self) -> None:
        """A barrier: returns once every rank has called it."""
        if self.count > 1:
            dist.barrier()

    def collect(self, value: T) -> list[T]:
        """Every rank's picklable `value`, in rank order."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _Sum.apply(gradient)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, ranks: Ranks) -> Tensor:
        ctx.ranks = ranks
        rows = rows.contiguous()
        parts = [torch.empty_like(rows) for _ in range(ranks.count)]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(gradient)[ctx.ranks.own_rows(len(gradient))], None
