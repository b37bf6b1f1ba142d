"""The pictures that IPMix and PixMix mix into images: generated fractals, or a user's folder."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from zlib import crc32

import numpy as np
from PIL import Image, ImageOps

from pmdg import data
from pmdg.errors import PmdgError
from pmdg.files import atomic_write, cache_folder
from pmdg.progress import progress
from pmdg.transforms.core.fractals import SIDE, fractal
from pmdg.transforms.kernels.pixels import byte_rows

_FRACTAL_COUNT = 1000
_FRACTAL_FOLDER = "fractals-1"  # A change to the generator takes a new number.
_BYTES_KEPT = 500_000_000
_WIDEST = 4


class MixingPictures:
    """Loads each picture when it is first drawn, and keeps as many in memory as a fixed budget allows."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, int], np.ndarray] = {}
        self._room = _BYTES_KEPT

    def __len__(self) -> int:
        raise NotImplementedError

    def read(self, index: int, short_side: int) -> np.ndarray:
        """A uint8 picture of any size. It may be decoded at a reduced size, down to `short_side`."""
        raise NotImplementedError

    def prepare(self) -> None:
        raise NotImplementedError

    def get(self, index: int, crop_side: int) -> np.ndarray:
        """The `byte_rows` of a picture, scaled so that a crop of `crop_side` spans ⅞ of its shorter side."""
        # Threads that ask at the same moment both load the picture, which does no harm.
        if (rows := self._kept.get((index, crop_side))) is None:
            short_side = crop_side * 8 // 7
            rows = byte_rows(_scaled(self.read(index, short_side), short_side))
            if rows.nbytes <= self._room:
                self._kept[index, crop_side] = rows
                self._room -= rows.nbytes
        return rows


class Fractals(MixingPictures):
    """Each is generated once, and cached in a file of its own: its bytes, then their checksum."""

    def __len__(self) -> int:
        return _FRACTAL_COUNT

    def prepare(self) -> None:
        """Generates one fractal of each kind, to compile their kernels."""
        fractal(0), fractal(1)

    def read(self, index: int, short_side: int) -> np.ndarray:
        with suppress(OSError, ValueError):
            content = self._path(index).read_bytes()
            if content[-4:] == _checksum(content[:-4]):
                return np.frombuffer(content[:-4], np.uint8).reshape(SIDE, SIDE, 3)
        picture = fractal(index)
        # A cache that is full or read-only is no error: generating a picture takes milliseconds.
        with suppress(OSError), atomic_write(self._path(index)) as partial:
            content = picture.tobytes()
            partial.write_bytes(content + _checksum(content))
        return picture

    def _path(self, index: int) -> Path:
        return cache_folder(_FRACTAL_FOLDER) / f"{index:03}.rgb"


class PictureFolder(MixingPictures):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self._paths = list(data.find_images([folder]))
        if not self._paths:
            raise PmdgError(f"There are no mixing pictures in {folder}.")

    def __len__(self) -> int:
        return len(self._paths)

    def prepare(self) -> None:
        """Reads every file, so that a bad one is found before training and not during it."""
        with progress("Checking the mixing pictures", len(self)) as checked:
            for index in range(len(self)):
                self.read(index, short_side=16)
                checked.advance()

    def read(self, index: int, short_side: int) -> np.ndarray:
        return data.read_image(self._paths[index], short_side)


@cache
def shared_fractals() -> Fractals:
    return Fractals()


def open_pictures(folder: str | None) -> MixingPictures:
    return PictureFolder(folder) if folder else shared_fractals()


def _checksum(content: bytes) -> bytes:
    return crc32(content).to_bytes(4, "little")


def _scaled(picture: np.ndarray, short_side: int) -> np.ndarray:
    """Resizes a picture. A very long one is cropped to its middle, which bounds the memory."""
    height, width = picture.shape[:2]
    shorter = min(height, width)
    if shorter == short_side and max(height, width) <= _WIDEST * shorter:
        return picture
    width, height = (short_side * min(side, _WIDEST * shorter) // shorter for side in (width, height))
    return np.asarray(ImageOps.fit(Image.fromarray(picture), (width, height), Image.Resampling.BILINEAR))
