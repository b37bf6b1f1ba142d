"""Computes and caches each style image's channel means and deviations for AdaIN."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from pmdg.data import UnreadableImage, find_images, read_image
from pmdg.data.stores import file_stamp
from pmdg.errors import PmdgError
from pmdg.files import atomic_write, cache_folder
from pmdg.progress import progress, say
from pmdg.transforms.networks.frozen import FrozenNetwork

_SHAPE = (2, 512)
# A scroll or a panorama is cropped to this, so that the encoder's memory stays bounded.
_LARGEST_ASPECT = 3


def channel_statistics(features: Tensor) -> Tensor:
    """N×2×C: each channel's mean and standard deviation over its positions."""
    variance, mean = torch.var_mean(features, (2, 3))
    return torch.stack([mean, (variance + 1e-5).sqrt()], 1)


class StyleStatistics:
    """The statistics of a folder's images, in a fixed order.

    An image is measured when it is first drawn, so a large folder does not delay the start of training.
    """

    def __init__(self, folder: Path, size: int, encoder: FrozenNetwork, encoder_file: Path) -> None:
        if not folder.exists():
            raise PmdgError(f"There is no folder of style images at {folder}.")
        self._size, self._encoder = size, encoder
        self._cache = cache_folder("style-statistics")
        with encoder_file.open("rb") as file:
            self._encoder_hash = hashlib.file_digest(file, "sha256").hexdigest()
        self._measured: dict[int, Tensor] = {}

        self._files: list[Path] = []
        with progress("Checking styles") as bar:
            for image in find_images([folder]):
                if self._cache_file(image).exists() or _is_readable(image):
                    self._files.append(image)
                bar.advance()
        if not self._files:
            raise PmdgError(f"{folder} holds no readable style image.")

    def __len__(self) -> int:
        return len(self._files)

    def of(self, indices: Sequence[int], device: torch.device) -> Tensor:
        for index in set(indices) - self._measured.keys():
            self._measured[index] = self._load_or_measure(self._files[index], device)
        return torch.stack([self._measured[index] for index in indices]).to(device)

    def _cache_file(self, image: Path) -> Path:
        key = (self._encoder_hash, self._size, str(image.resolve()), file_stamp(image))
        return self._cache / hashlib.sha256(ascii(key).encode()).hexdigest()

    def _load_or_measure(self, image: Path, device: torch.device) -> Tensor:
        entry = self._cache_file(image)
        try:
            return torch.from_numpy(np.fromfile(entry, "<f4").reshape(_SHAPE))
        except (OSError, ValueError):
            statistics = self._measure(image, device)
        entry.parent.mkdir(parents=True, exist_ok=True)  # The cache may be cleared during a run.
        with atomic_write(entry) as partial:
            statistics.numpy().astype("<f4").tofile(partial)
        return statistics

    def _measure(self, image: Path, device: torch.device) -> Tensor:
        picture = Image.fromarray(read_image(image, short_side=self._size))
        width, height = (
            min(side * self._size // min(picture.size), _LARGEST_ASPECT * self._size) for side in picture.size
        )
        pixels = np.array(ImageOps.fit(picture, (width, height), Image.Resampling.BILINEAR))
        with torch.autocast(device.type, enabled=False):
            features = self._encoder(torch.from_numpy(pixels).to(device).permute(2, 0, 1)[None] / 255)
            return channel_statistics(features)[0].cpu()


def _is_readable(image: Path) -> bool:
    try:
        read_image(image, short_side=32)
    except UnreadableImage as error:
        say(f"Leaving out a style image. {error}")
        return False
    return True
