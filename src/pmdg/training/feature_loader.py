"""The stream of training batches when the backbone is frozen: cached features in place of images."""

from collections.abc import Generator, Iterable, Sequence

import numpy as np
import torch

from pmdg.batch import Batch
from pmdg.data import ImageSet
from pmdg.features.extractor import Extractor
from pmdg.features.views import View
from pmdg.training.loader import own_rows
from pmdg.training.plan import Plan
from pmdg.training.sampling import samplers_for


class FeatureLoader:
    """Draws the images that `Loader` would. Each has one fixed draw of each pseudo-domain."""

    def __init__(
        self, plan: Plan, sources: Sequence[ImageSet], views: Sequence[View], extractor: Extractor
    ) -> None:
        self.num_domains = len(sources) * len(views)
        self._batch_size, self._rows = plan.batch_size, own_rows(plan.batch_size, extractor.ranks)
        self._device = extractor.device
        self._samplers = samplers_for(plan.config, sources, len(views))
        self._domains = [[_whole_domain(images, view, extractor) for view in views] for images in sources]

    def batches(self, steps: Iterable[int]) -> Generator[Batch]:
        for step in steps:
            parts = []
            for domains, samplers in zip(self._domains, self._samplers, strict=True):
                drawn = [sampler(step, self._batch_size)[self._rows] for sampler in samplers]
                for place, tensors in enumerate(domains):
                    parts.append([tensor[drawn[place % len(drawn)]] for tensor in tensors])
            yield Batch(*(torch.stack(column).to(self._device) for column in zip(*parts, strict=True)))


def _whole_domain(images: ImageSet, view: View, extractor: Extractor) -> list[torch.Tensor]:
    """The fields of a `Batch`, for every image."""
    features, partners, partner_shares = extractor.embed(images, view)
    rows = torch.from_numpy(np.column_stack([np.arange(len(images)), partners, np.arange(len(images))]))
    own_share = 1 - partner_shares.sum(1, keepdim=True)
    shares, places = torch.cat([own_share, partner_shares, torch.zeros_like(own_share)], 1).topk(2)
    labels = torch.from_numpy(images.labels)[rows.gather(1, places)]
    return [features, labels[:, 0], labels[:, 1], shares[:, 1]]
