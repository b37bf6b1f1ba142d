"""Optimisers and learning-rate schedules."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from pmdg.errors import PmdgError

Rule = Literal["adam", "adamw", "sgd", "heavy_ball"]

_SGD_MOMENTUM = 0.9
_DEVICES_WITH_FUSED_STEPS = ("cpu", "cuda", "mps")


@dataclass(frozen=True)
class Optimization:
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    """SGD has Nesterov momentum 0.9."""
    schedule: Literal["constant", "cosine"] = "constant"
    total_steps: int | None = None
    warmup_steps: int = 0
    final_lr: float = 0.0

    def __post_init__(self) -> None:
        if self.schedule == "cosine" and self.total_steps is None:
            raise PmdgError("A cosine schedule needs total_steps.")

    def learning_rate(self, peak: float, step: int) -> float:
        if step < self.warmup_steps:
            return peak * (step + 1) / self.warmup_steps
        if self.schedule == "constant" or self.total_steps is None:
            return peak
        progress = min((step - self.warmup_steps) / max(self.total_steps - self.warmup_steps, 1), 1)
        final = min(self.final_lr, peak)
        return final + (peak - final) * (1 + math.cos(math.pi * progress)) / 2


class Optimizer:
    """A torch optimiser whose learning rate is a function of the step number."""

    def __init__(
        self,
        modules: Iterable[nn.Module],
        optimization: Optimization,
        *,
        lr: float,
        weight_decay: float,
        rule: Rule,
        betas: tuple[float, float],
        device: torch.device,
    ) -> None:
        self.lr, self._optimization = lr, optimization
        self.parameters: list[Tensor] = [p for m in modules for p in m.parameters() if p.requires_grad]
        options: dict[str, Any] = {"lr": lr, "weight_decay": weight_decay}
        options["fused"] = device.type in _DEVICES_WITH_FUSED_STEPS
        self._torch: torch.optim.Optimizer
        if rule in ("adam", "adamw"):
            decoupled = rule == "adamw"
            self._torch = torch.optim.Adam(
                self.parameters, betas=betas, decoupled_weight_decay=decoupled, **options
            )
        else:
            # The fused kernel fails on a weight that gets its first gradient later than the others.
            options["fused"] = None
            self._torch = torch.optim.SGD(
                self.parameters, momentum=_SGD_MOMENTUM, nesterov=rule == "sgd", **options
            )

    def learning_rate(self, step: int) -> float:
        return self._optimization.learning_rate(self.lr, step)

    def apply(self, gradients: Sequence[Tensor | None], step: int) -> None:
        """One step along `gradients`, which follow `parameters`. None leaves a parameter alone."""
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            # A fused step needs the gradient in the same memory layout as the weight.
            if gradient is not None and gradient.stride() != parameter.stride():
                gradient = torch.empty_like(parameter).copy_(gradient)
            parameter.grad = gradient
        self._torch.param_groups[0]["lr"] = self.learning_rate(step)
        self._torch.step()
        self._torch.zero_grad()

    def restart(self) -> None:
        """Resets the optimiser's state, such as Adam's moments."""
        self._torch.state.clear()

    def state_dict(self) -> dict[str, Any]:
        return self._torch.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._torch.load_state_dict(state)
