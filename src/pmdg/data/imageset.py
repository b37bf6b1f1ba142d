"""Labelled images, as training and evaluation see them."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pmdg.data.decoding.images import read_image
from pmdg.runtime.random import stream


@dataclass(frozen=True, eq=False, repr=False)
class ImageSet:
    """A sequence of uint8 H×W×3 arrays, of any sizes, that any number of threads may read."""

    name: str
    labels: np.ndarray
    indices: np.ndarray
    """Each image's place in its whole domain."""
    _image: Callable[[int], np.ndarray]
    _path: Callable[[int], str]
    _digests: np.ndarray | None = None
    _groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._image(self.indices.item(index))

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self._image, self.indices.tolist())

    def __repr__(self) -> str:
        return f"ImageSet({self.name!r}, {len(self):,} images)"

    def path(self, index: int) -> str:
        return self._path(self.indices.item(index))

    @property
    def digests(self) -> np.ndarray | None:
        """Of each image's content. None for unchecked images, and those changed as they are read."""
        return None if self._digests is None else self._digests[self.indices]

    @property
    def groups(self) -> np.ndarray:
        """Images with the same number, such as near-duplicates, must stay on one side of any split."""
        return self.indices if self._groups is None else self._groups[self.indices]

    def subset(self, indices: Sequence[int] | np.ndarray) -> "ImageSet":
        chosen = np.asarray(indices) if len(indices) else np.empty(0, np.int64)
        return replace(self, labels=self.labels[chosen], indices=self.indices[chosen])

    def sample(self, most: int) -> "ImageSet":
        """A random subset, in a random order that is always the same."""
        return self.subset(stream(0, "sample").permutation(len(self))[:most])

    def mapped(self, change: Callable[[np.ndarray, int], np.ndarray]) -> "ImageSet":
        """Each image is read through `change`, which is also told the image's place in its domain."""
        return replace(self, _image=lambda place: change(self._image(place), place), _digests=None)


def stream_files(
    name: str,
    paths: Sequence[str | os.PathLike[str]],
    labels: Sequence[int] | np.ndarray,
    short_side: int | None = None,
) -> ImageSet:
    """Files that are decoded when they are read, with no check beforehand and no cache."""
    if len(paths) != len(labels):
        raise ValueError(f"There are {len(paths)} paths but {len(labels)} labels.")
    return ImageSet(
        name,
        np.asarray(labels, np.int64),
        np.arange(len(paths)),
        lambda index: read_image(paths[index], short_side),
        lambda index: os.fspath(paths[index]),
    )
