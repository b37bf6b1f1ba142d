"""One training step's images, in K domains of B images each."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot


@dataclass(frozen=True)
class Batch:
    """The images and labels of one training step: K domains of B images each.

    Parameters
    ----------
    images
        Floats, K×B×3×S×S, from 0 to 1. RandConv and Pro-RandConv can exceed that range.
    labels
        Class indices, K×B. For a mixture of two images, the class with the larger weight.
    second_labels
        K×B: the other class of each mixture. None when no domain mixes labels.
    second_share
        K×B: the weight of `second_labels`, from 0 to 0.5.

    Examples
    --------
    >>> images = torch.zeros(1, 1, 3, 32, 32)
    >>> batch = Batch(images, torch.tensor([[2]]), torch.tensor([[0]]), torch.tensor([[0.25]]))
    >>> batch.soft_labels(num_classes=3)
    tensor([[[0.2500, 0.0000, 0.7500]]])
    """

    images: Tensor
    labels: Tensor
    second_labels: Tensor | None = None
    second_share: Tensor | None = None

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        """The domains of all `batches`, in order."""
        if len(batches) == 1:
            return batches[0]
        # Keep the channels-last memory layout, which the backbone uses.
        images = torch.cat([batch.images.movedim(2, -1) for batch in batches]).movedim(-1, 2)
        labels = torch.cat([batch.labels for batch in batches])
        if all(batch.second_labels is None for batch in batches):
            return Batch(images, labels)
        second_labels, second_shares = zip(*(batch._mixture() for batch in batches), strict=True)
        return Batch(images, labels, torch.cat(second_labels), torch.cat(second_shares))

    def _mixture(self) -> tuple[Tensor, Tensor]:
        if self.second_labels is None or self.second_share is None:
            return self.labels, torch.zeros_like(self.labels, dtype=self.images.dtype)
        return self.second_labels, self.second_share

    def soft_labels(self, num_classes: int) -> Tensor:
        """Class probabilities, K×B×`num_classes`, for `cross_entropy`."""
        second_labels, second_share = self._mixture()
        dtype = self.images.dtype
        first, second = (one_hot(labels, num_classes).to(dtype) for labels in (self.labels, second_labels))
        return torch.lerp(first, second, second_share.unsqueeze(-1).to(dtype))
