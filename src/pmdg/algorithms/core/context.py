"""The device, processes, seed and optimiser settings of a training run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from pmdg.algorithms.core.draws import StepDraws
from pmdg.algorithms.core.optimizer import Optimization
from pmdg.runtime.random import stream
from pmdg.runtime.ranks import Ranks


@dataclass(frozen=True)
class Context:
    device: torch.device = field(default=torch.device("cpu"))
    ranks: Ranks = field(default=Ranks())
    seed: int = 0
    optimization: Optimization = field(default=Optimization())

    def __post_init__(self) -> None:
        object.__setattr__(self, "device", torch.device(self.device))

    def draws(self, step: int) -> StepDraws:
        return StepDraws(self.seed, step)

    @contextmanager
    def seeded_dropout(self, step: int) -> Iterator[None]:
        """Within the block, torch's own random numbers depend on the seed and the step alone."""
        seed = int(stream(self.seed, "dropout", step).integers(2**63))
        accelerators = [] if self.device.type in ("cpu", "meta") else [self.device]
        with torch.random.fork_rng(accelerators, device_type=self.device.type if accelerators else "cpu"):
            torch.default_generator.manual_seed(seed)
            for device in accelerators:
                state = torch.Generator(device).manual_seed(seed).get_state()
                torch.get_device_module(device).set_rng_state(state, device)
            yield

    def memory_bytes(self) -> int | None:
        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory
        if hasattr(os, "sysconf"):
            return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return None
