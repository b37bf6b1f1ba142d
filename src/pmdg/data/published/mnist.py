"""RotatedMNIST and ColoredMNIST, drawn from MNIST's four files.

DomainBed deals the digits anew for every run. Here they are dealt once, so that runs share a dataset.
"""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from pmdg.data.findings import Findings
from pmdg.data.listing import Annotation, KeysByAnnotation, Listing, assemble
from pmdg.data.published.known import KNOWN_DATASETS
from pmdg.data.stores import file_stamp
from pmdg.errors import PmdgError

MNIST_DATASETS = ("RotatedMNIST", "ColoredMNIST")

_SIDE = 28
_IMAGE_HEADER_BYTES, _LABEL_HEADER_BYTES = 16, 8
_LABEL_NOISE = 0.25
_COLOUR_NOISE = np.array([0.1, 0.2, 0.9])


class _DrawnStore:
    """Keys are places in the shuffled digits."""

    def __init__(self, origin: str, stamp: str, draw: Callable[[int], Image.Image]) -> None:
        self.origin, self._stamp, self._draw = origin, stamp, draw

    def name(self, key: str) -> str:
        return f"{self.origin}, digit {int(key)}"

    def read(self, key: str) -> bytes:
        self._draw(int(key)).save(encoded := BytesIO(), "BMP")
        return encoded.getvalue()

    def stamp(self, keys: Sequence[str]) -> str:
        return self._stamp


def open_mnist(name: str, folder: Path) -> Listing:
    paths = [_find(folder, split, kind) for kind in ("images", "labels") for split in ("train", "t10k")]
    pixels = np.concatenate([_read(path, _IMAGE_HEADER_BYTES) for path in paths[:2]])
    labels = np.concatenate([_read(path, _LABEL_HEADER_BYTES) for path in paths[2:]])
    if len(pixels) != len(labels) * _SIDE**2:
        raise PmdgError(f"The MNIST files in {folder} do not have one image for each label.")

    random = np.random.RandomState(0)  # The legacy generator's draws are the same in every NumPy.
    order = random.permutation(len(labels))
    digits, labels = pixels.reshape(-1, _SIDE, _SIDE)[order], labels[order]
    domains = KNOWN_DATASETS[name].domains
    dealt_to = np.arange(len(labels)) % len(domains)
    if name == "ColoredMNIST":
        labels = ((labels < 5) ^ (random.random_sample(len(labels)) < _LABEL_NOISE)).astype(int)
        channels = labels ^ (random.random_sample(len(labels)) < _COLOUR_NOISE[dealt_to])

    def rotated(place: int) -> Image.Image:
        return Image.fromarray(digits[place]).rotate(int(domains[dealt_to[place]]), Image.Resampling.BILINEAR)

    def coloured(place: int) -> Image.Image:
        image = np.zeros((_SIDE, _SIDE, 3), np.uint8)
        image[..., channels[place]] = digits[place]
        return Image.fromarray(image)

    annotated: KeysByAnnotation = defaultdict(list)
    for place, (domain, label) in enumerate(zip(dealt_to.tolist(), labels.tolist(), strict=True)):
        annotated[Annotation(domains[domain], str(label))].append(f"{place:06}")
    store = _DrawnStore(
        name, " ".join(map(file_stamp, paths)), coloured if name == "ColoredMNIST" else rotated
    )
    return assemble(name, name, store, annotated, Findings())


def _find(folder: Path, split: str, kind: str) -> Path:
    for path in sorted(folder.rglob(f"{split}-{kind}?idx?-ubyte*")):
        if path.is_file():
            return path
    raise PmdgError(f"{folder} lacks MNIST's {split}-{kind} file.")


def _read(path: Path, header_bytes: int) -> np.ndarray:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return np.frombuffer(content, np.uint8, offset=header_bytes)
    except (gzip.BadGzipFile, EOFError, zlib.error, ValueError) as error:
        raise PmdgError(f"{path} is not a whole MNIST file ({error}).") from error
