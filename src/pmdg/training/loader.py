"""The stream of training batches: sampled, transformed in threads, and finished on the device."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from pmdg.batch import Batch
from pmdg.config import Config
from pmdg.data import ImageSet
from pmdg.errors import PmdgError
from pmdg.runtime.device import Uploader
from pmdg.runtime.prefetch import prefetched
from pmdg.runtime.process import loader_threads
from pmdg.runtime.ranks import Ranks
from pmdg.training.sampling import samplers_for
from pmdg.transforms import PseudoDomains


class Loader:
    """Every source in every pseudo-domain is one training domain. A rank prepares only its own rows."""

    def __init__(
        self,
        config: Config,
        sources: Sequence[ImageSet],
        views: PseudoDomains,
        device: torch.device,
        ranks: Ranks,
        labels: Sequence[np.ndarray] | None = None,
    ) -> None:
        """The batches carry each source's `labels`, if given. Its own still decide which images are drawn."""
        assert config.batch_size
        self._labels = labels or [images.labels for images in sources]
        self.num_domains = len(sources) * len(views)
        self._sources, self._views, self._ranks = sources, views, ranks
        self._batch_size, self._rows = config.batch_size, own_rows(config.batch_size, ranks)
        self._shape = (
            len(sources),
            len(views),
            config.batch_size // ranks.count,
            config.image_size,
            config.image_size,
            3,
        )
        self._threads = config.threads or loader_threads(device.type)
        self._uploader = Uploader(device)
        self._samplers = samplers_for(config, sources, len(views))

    def batches(self, steps: Iterable[int]) -> Generator[Batch]:
        # Buffers are allocated in this thread, where the allocator reuses those of earlier steps.
        jobs = ((step, self._uploader.buffer(self._shape, torch.float32)) for step in steps)
        with closing(prefetched(self._image_stage, jobs, self._threads)) as staged:
            for step, pixels, labels in staged:
                yield self._batch_stage(step, self._uploader.receive(pixels), self._uploader.receive(labels))

    def _image_stage(self, job: tuple[int, Tensor]) -> tuple[int, Tensor, Tensor]:
        step, pixels = job
        labels = np.empty(self._shape[:3], np.int64)
        for source, (images, samplers) in enumerate(zip(self._sources, self._samplers, strict=True)):
            drawn = np.stack([sampler(step, self._batch_size)[self._rows] for sampler in samplers])
            labels[source] = self._labels[source][drawn]
            self._views.image_stage(
                [[images[index] for index in indices] for indices in drawn.tolist()],
                pixels.numpy()[source],
                step=step,
                source=source,
                first_row=self._rows.start,
            )
        return step, self._uploader.send(pixels), self._uploader.send(torch.from_numpy(labels))

    def _batch_stage(self, step: int, pixels: Tensor, labels: Tensor) -> Batch:
        batches = [
            self._views.batch_stage(images, labels[source], step=step, source=source, ranks=self._ranks)
            for source, images in enumerate(pixels.movedim(-1, -3))
        ]
        return Batch.concatenate(batches)


def own_rows(batch_size: int, ranks: Ranks) -> slice:
    if batch_size % ranks.count:
        raise PmdgError(f"A batch size of {batch_size} cannot be shared by {ranks.count} processes.")
    return ranks.own_rows(batch_size)
