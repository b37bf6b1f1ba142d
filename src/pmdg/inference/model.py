"""A classifier together with what it takes to use it: class names and preprocessing."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from pmdg.data import ImageSet, UnreadableImage, find_images, read_image
from pmdg.data.objects import as_file_content, as_pixels
from pmdg.errors import PmdgError
from pmdg.inference.framing import Framing
from pmdg.inference.scores import Score
from pmdg.progress import progress, say
from pmdg.runtime.device import Uploader, explaining_memory_errors
from pmdg.runtime.prefetch import prefetched
from pmdg.runtime.process import keeping_freed_memory, loader_threads
from pmdg.runtime.random import stream
from pmdg.runtime.ranks import Ranks

# DomainBed's. It is part of the protocol for ARM and MTL, whose predictions depend on the batch.
BATCH_SIZE = 64

Item = TypeVar("Item")
ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray | Tensor
FileOrPixels = Path | np.ndarray
OnUnreadable = Callable[[UnreadableImage], None]


class Prediction(NamedTuple):
    path: str | None
    """None for an image that was not given as a file."""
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
        """Each image's likeliest classes, in the order of the images.

        Parameters
        ----------
        images
            One or many of: a file, a folder, a Pillow image, an H×W×C array or a C×H×W tensor.
            Values are whole numbers from 0 to 255, or floats from 0 to 1. Any size will do.
        top_k
            Predictions for each image, the likeliest first.

        Examples
        --------
        >>> for path, label, confidence in pmdg.load("run").predict("new-photos"):
        ...     print(path, label, confidence)
        """
        return list(self.stream(images, top_k))

    def embed(self, images: ImageSource | Iterable[ImageSource]) -> np.ndarray:
        """The features that the head classifies, as a float32 N×F array in the order of the images.

        Parameters
        ----------
        images
            What `predict` takes.

        Examples
        --------
        >>> pmdg.load("run").embed(["cat.jpg", "dog.jpg"]).shape
        (2, 384)
        """
        headless = replace(self, classifier=_Features(self.classifier))
        places, features = [], []
        for batch, outputs in headless.logits(self._numbered_batches(images), self._framed):
            places += [place for place, _ in batch]
            features.append(outputs.numpy())
        if not places:
            raise PmdgError("There is no image to embed.")
        return np.concatenate(features)[np.argsort(places)]

    def stream(
        self,
        images: ImageSource | Iterable[ImageSource],
        top_k: int = 1,
        on_unreadable: OnUnreadable | None = None,
    ) -> Iterator[Prediction]:
        """`predict` for any number of images, one prediction at a time.

        Parameters
        ----------
        images, top_k
            As for `predict`.
        on_unreadable
            Called with the error of each damaged image, which is then skipped. Without it, that is raised.

        Examples
        --------
        >>> for prediction in pmdg.load("run").stream("new-photos", on_unreadable=print):
        ...     print(prediction.label)
        """
        if top_k < 1:
            raise PmdgError(f"top_k must be 1 or more, not {top_k}.")
        numbered = self._predict(self._numbered_batches(images), top_k, on_unreadable)
        in_order = sorted(numbered, key=itemgetter(0)) if self.depends_on_batch else numbered
        return (prediction for _, prediction in in_order)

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
        self,
        batches: Iterable[list[tuple[int, FileOrPixels]]],
        top_k: int,
        on_unreadable: OnUnreadable | None,
    ) -> Iterator[tuple[int, Prediction]]:
        for batch, logits in self.logits(batches, self._framed, on_unreadable):
            best = (logits / self.temperature).softmax(1).topk(min(top_k, len(self.classes)))
            rows = zip(batch, best.indices.tolist(), best.values.tolist(), strict=True)
            for (number, source), indices, confidences in rows:
                path = None if isinstance(source, np.ndarray) else os.fspath(source)
                for index, confidence in zip(indices, confidences, strict=True):
                    yield number, Prediction(path, self.classes[index], confidence)

    def _numbered_batches(
        self, images: ImageSource | Iterable[ImageSource]
    ) -> Iterator[list[tuple[int, FileOrPixels]]]:
        numbered = enumerate(_expand(images, self.framing))
        if not self.depends_on_batch:
            return _in_batches(numbered)
        listed = list(numbered)
        return ([listed[row] for row in rows] for rows in self.batches(len(listed)))

    def _framed(self, numbered: tuple[int, FileOrPixels]) -> np.ndarray:
        _, image = numbered
        return self.framing(image if isinstance(image, np.ndarray) else self.framing.read(image))


class _Features(nn.Module):
    def __init__(self, classifier: Any) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier.features(images)


def _expand(images: Any, framing: Framing) -> Iterator[FileOrPixels]:
    """Objects are converted at once, because a caller's generator may close or reuse them."""
    if isinstance(images, str | os.PathLike):
        yield from find_images([images], on_skipped=_name_skipped_file)
    elif isinstance(images, np.ndarray | Tensor) and _is_one_image(images):
        yield _pixels(images, framing)
    elif isinstance(images, Iterable) and not isinstance(images, bytes):
        for image in images:
            yield from _expand(image, framing)
    else:
        yield _pixels(images, framing)


def _pixels(image: Any, framing: Framing) -> np.ndarray:
    """A deep image is scaled by the model's range, as its file would be."""
    is_deep_picture = isinstance(image, Image.Image) and image.mode.startswith(("I", "F"))
    if is_deep_picture or (isinstance(image, np.ndarray) and image.dtype == np.uint16):
        return read_image(as_file_content(image), value_range=framing.value_range)
    return as_pixels(image)


def _is_one_image(array: np.ndarray | Tensor) -> bool:
    holds_paths_or_images = isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype.kind in "OU"
    return array.ndim <= 3 and not holds_paths_or_images


def _name_skipped_file(path: Path) -> None:
    say(f"Skipped {path}: it is not in an image format that pmdg reads.")


def _in_batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, BATCH_SIZE)):
        yield batch
