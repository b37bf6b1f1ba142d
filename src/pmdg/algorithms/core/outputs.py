"""The features, logits and labels from which a loss is computed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from pmdg.algorithms.core.draws import StepDraws
from pmdg.errors import PmdgError


@dataclass(frozen=True)
class Outputs:
    """The input of an objective: features, logits and labels of N images, ordered by domain.

    With several processes it holds the images of all of them. In your own loop, build it with `stacked`.
    """

    features: Tensor
    """N×F."""
    logits: Tensor
    """N×C."""
    soft_labels: Tensor
    """Class probabilities, N×C."""
    sizes: tuple[int, ...]
    """The number of rows of each of the K domains."""
    draws: StepDraws = field(default=StepDraws(seed=0, step=0))
    optional_head: nn.Module | None = None

    @classmethod
    def stacked(
        cls,
        features: Tensor,
        logits: Tensor,
        labels: Tensor,
        *,
        step: int,
        head: nn.Module | None = None,
        seed: int = 0,
    ) -> Self:
        """Builds the outputs of K domains with B images each.

        Parameters
        ----------
        features
            K×B×F.
        logits
            K×B×C.
        labels
            Class indices K×B, or class probabilities K×B×C.
        step
            The number of updates already completed, which warm-ups and random draws depend on.
        head
            The module that made the logits from the features. Fishr, RIDG, RSC and TRM need it.
        seed
            The seed of the objective's random draws.

        Examples
        --------
        >>> labels = torch.tensor([[0, 1, 1], [0, 1, 1]])
        >>> out = Outputs.stacked(torch.zeros(2, 3, 16), torch.zeros(2, 3, 2), labels, step=0)
        >>> out.risks
        tensor([0.6931, 0.6931])
        >>> out.domains
        tensor([0, 0, 0, 1, 1, 1])
        """
        if logits.ndim != 3 or not features.shape[:-1] == labels.shape[:2] == logits.shape[:2]:
            shapes = ", ".join("×".join(map(str, tensor.shape)) for tensor in (features, logits, labels))
            raise PmdgError(f"Expected features K×B×F, logits K×B×C and labels K×B, not {shapes}.")
        num_domains, size, num_classes = logits.shape
        soft_labels = labels if labels.ndim == 3 else one_hot(labels, num_classes)
        dtype = torch.promote_types(logits.dtype, torch.float32)
        features, logits, soft_labels = (
            rows.flatten(0, 1).to(dtype) for rows in (features, logits, soft_labels)
        )
        return cls(features, logits, soft_labels, (size,) * num_domains, StepDraws(seed, step), head)

    @property
    def targets(self) -> Tensor:
        """Another name for `soft_labels`."""
        return self.soft_labels

    @property
    def step(self) -> int:
        """The number of updates already completed."""
        return self.draws.step

    @property
    def head(self) -> nn.Module:
        """The module that made the logits from the features."""
        if self.optional_head is None:
            raise PmdgError("This objective needs the head. Pass it as Outputs.stacked(..., head=head).")
        return self.optional_head

    @cached_property
    def labels(self) -> Tensor:
        """Each row's class; for a mixture, the one with the larger weight."""
        return self.soft_labels.argmax(1)

    @cached_property
    def class_members(self) -> Tensor:
        """N×C, true where the row has that label."""
        return self.labels[:, None] == torch.arange(self.soft_labels.shape[1], device=self.labels.device)

    @cached_property
    def domains(self) -> Tensor:
        """Each row's domain."""
        return torch.cat([self.labels.new_full((size,), index) for index, size in enumerate(self.sizes)])

    @cached_property
    def row_losses(self) -> Tensor:
        """The cross-entropy of each row."""
        return cross_entropy(self.logits, self.soft_labels, reduction="none")

    @cached_property
    def cross_entropy(self) -> Tensor:
        """The mean over all rows."""
        return self.row_losses.mean()

    @cached_property
    def risks(self) -> Tensor:
        """The cross-entropy of each domain."""
        return self.domain_means(self.row_losses)

    def by_domain(self, rows: Tensor) -> tuple[Tensor, ...]:
        """Splits a tensor of N rows into one tensor per domain."""
        return rows.split(list(self.sizes))

    def domain_means(self, rows: Tensor) -> Tensor:
        """Averages a tensor of N rows within each domain, which gives K rows."""
        return torch.stack([domain.mean(0) for domain in self.by_domain(rows)])
