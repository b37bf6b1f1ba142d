"""A classifier together with what it takes to use it: class names and preprocessing."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from pmdg.data import ImageSet, UnreadableImage, find_images
from pmdg.errors import PmdgError
from pmdg.inference.framing import Framing
from pmdg.inference.scores import Score
from pmdg.progress import progress
from pmdg.runtime.device import Uploader, explaining_memory_errors
from pmdg.runtime.prefetch import prefetched
from pmdg.runtime.process import keeping_freed_memory, loader_threads
from pmdg.runtime.random import stream
from pmdg.runtime.ranks import Ranks

# DomainBed's. It is part of the protocol for ARM and MTL, whose predictions depend on the batch.
BATCH_SIZE = 64

Item = TypeVar("Item")
ImageSource = str | os.PathLike[str] | np.ndarray
OnUnreadable = Callable[[UnreadableImage], None]


class Prediction(NamedTuple):
    path: str | None
    """None for an image that was given as an array."""
    label: str
    confidence: float


@dataclass
class Model:
    classifier: nn.Module
    """From float RGB images in [0, 1], N×3×S×S, to logits."""
    classes: tuple[str, ...]
    framing: Framing
    device: torch.device
    temperature: float = 1.0
    """Divides the logits, so that confidences match the accuracy on source validation."""

    @property
    def depends_on_batch(self) -> bool:
        return getattr(self.classifier, "depends_on_batch", False)

    def predict(self, images: ImageSource | Iterable[ImageSource], top_k: int = 1) -> list[Prediction]:
        """Each image's `top_k` likeliest classes, in order, for files, folders and uint8 H×W×3 arrays."""
        return list(self.stream(images, top_k))

    def stream(
        self,
        images: ImageSource | Iterable[ImageSource],
        top_k: int = 1,
        on_unreadable: OnUnreadable | None = None,
    ) -> Iterator[Prediction]:
        """`predict` for any number of images. With `on_unreadable`, a bad file is reported and skipped."""
        if top_k < 1:
            raise PmdgError(f"top_k must be 1 or more, not {top_k}.")
        numbered: Iterable[tuple[int, ImageSource]] = enumerate(_expand(images))
        if not self.depends_on_batch:
            return (answer for _, answer in self._predict(_in_batches(numbered), top_k, on_unreadable))
        listed = list(numbered)
        shuffled = ([listed[row] for row in rows] for rows in self.batches(len(listed)))
        return (
            answer for _, answer in sorted(self._predict(shuffled, top_k, on_unreadable), key=itemgetter(0))
        )

    def score(
        self,
        sets: Mapping[str, ImageSet],
        title: str = "Scoring",
        ranks: Ranks | None = None,
        sample_size: int = 0,
    ) -> dict[str, Score]:
        """Each rank takes whole batches, so the result is that of one process.

        The logits of at most `sample_size` images of each set are kept, evenly spread.
        """
        ranks = ranks or Ranks()
        batches = [(images, rows) for images in sets.values() for rows in self.batches(len(images))]
        own = batches[ranks.index :: ranks.count]
        places = ([(images, row) for row in rows] for images, rows in own)
        all_logits = self.logits(places, lambda place: self.framing(place[0][place[1]]))

        scores = []
        with progress(title, sum(len(rows) for _, rows in own)) as bar:
            for (images, rows), (_, logits) in zip(own, all_logits, strict=True):
                sampled = np.flatnonzero(np.array(rows) * sample_size % len(images) < sample_size)
                labels = torch.from_numpy(images.labels[rows])
                scores.append(Score.of(logits, labels, sampled, self.temperature))
                bar.advance(len(rows))

        by_set: dict[ImageSet, list[Score]] = {images: [] for images in sets.values()}
        by_rank = ranks.collect(scores)
        for index, (images, _) in enumerate(batches):
            by_set[images].append(by_rank[index % ranks.count][index // ranks.count])
        return {name: Score.joined(by_set[images]) for name, images in sets.items()}

    def batches(self, count: int) -> list[list[int]]:
        """The rows of each batch in which `count` images are classified."""
        # Files lie sorted by class, which would tell a model that looks at its whole batch the label.
        rows = stream(0, "evaluation").permutation(count).tolist() if self.depends_on_batch else range(count)
        return list(_in_batches(rows))

    def logits(
        self,
        batches: Iterable[Sequence[Item]],
        read: Callable[[Item], np.ndarray],
        on_unreadable: OnUnreadable | None = None,
    ) -> Iterator[tuple[list[Item], Tensor]]:
        """Each batch's readable items, and their logits on the host. `read` gives an item's framed image."""
        uploader = Uploader(self.device)

        def prepare(batch: Sequence[Item]) -> tuple[list[Item], list[UnreadableImage], Tensor]:
            pixels = uploader.buffer((len(batch), self.framing.size, self.framing.size, 3), torch.uint8)
            readable: list[Item] = []
            errors = []
            for item in batch:
                try:
                    pixels.numpy()[len(readable)] = read(item)
                    readable.append(item)
                except UnreadableImage as error:
                    errors.append(error)
            return readable, errors, uploader.send(pixels[: len(readable)])

        self.classifier.eval()
        prepared = prefetched(prepare, batches, loader_threads(self.device.type))
        with ExitStack() as tuning:
            for number, (items, errors, pixels) in enumerate(prepared):
                if number == 1:  # For a single batch, giving the memory back would cost more than it saves.
                    tuning.enter_context(keeping_freed_memory())
                for error in errors:
                    if on_unreadable is None:
                        raise error
                    on_unreadable(error)
                if items:
                    yield items, self._forward(uploader.receive(pixels))

    @torch.no_grad()
    def _forward(self, pixels: Tensor) -> Tensor:
        with explaining_memory_errors("Close other programs that use the device, or try --device cpu."):
            return self.classifier(pixels.permute(0, 3, 1, 2).float().div_(255)).cpu()

    def _predict(
        self, batches: Iterable[list[tuple[int, ImageSource]]], top_k: int, on_unreadable: OnUnreadable | None
    ) -> Iterator[tuple[int, Prediction]]:
        for batch, logits in self.logits(
            batches, lambda item: self.framing(self._pixels(item[1])), on_unreadable
        ):
            best = (logits / self.temperature).softmax(1).topk(min(top_k, len(self.classes)))
            rows = zip(batch, best.indices.tolist(), best.values.tolist(), strict=True)
            for (number, source), indices, confidences in rows:
                path = None if isinstance(source, np.ndarray) else os.fspath(source)
                for index, confidence in zip(indices, confidences, strict=True):
                    yield number, Prediction(path, self.classes[index], confidence)

    def _pixels(self, source: ImageSource) -> np.ndarray:
        if not isinstance(source, np.ndarray):
            return self.framing.read(source)
        if source.dtype != np.uint8 or source.ndim != 3 or source.shape[2] != 3 or not source.size:
            raise PmdgError(f"An image must be a uint8 H×W×3 array, not {source.dtype} {source.shape}.")
        return source


def _expand(images: ImageSource | Iterable[ImageSource]) -> Iterator[ImageSource]:
    if isinstance(images, str | os.PathLike):
        yield from find_images([images])
    elif isinstance(images, np.ndarray) and images.ndim <= 3:
        yield images
    elif isinstance(images, Iterable):
        for image in images:
            yield from _expand(image)
    else:
        raise PmdgError(f"An image must be a path or a uint8 H×W×3 array, not {type(images).__name__}.")


def _in_batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, BATCH_SIZE)):
        yield batch
