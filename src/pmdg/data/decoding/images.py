"""The one image reader that training, evaluation and prediction share."""

import math
import os
import threading
from contextlib import nullcontext, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from pmdg.data.decoding import colour
from pmdg.data.decoding.depth import Scaling, ValueRange, misfit
from pmdg.errors import PmdgError, import_extra
from pmdg.progress import say

MAX_PIXELS = 300_000_000
MAX_FILE_BYTES = 2_000_000_000

# Pillow's own limit refuses 200-megapixel photos, and can only be set for the whole process.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# Pillow knows more, but some of them start other programs or mistake any bytes for a picture.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_TIFF_SUBFILE_TYPE, _REDUCED_COPY_OR_MASK = 254, 0b101
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Threads take turns with huge images, so that peak memory does not grow with the number of cores.
_HUGE_PIXELS = 30_000_000
_huge_image_turn = threading.Lock()


class UnreadableImage(PmdgError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.name, self.reason = name, reason

    def __str__(self) -> str:
        return f"Cannot read {self.name}: {self.reason}"


class Decoded(NamedTuple):
    pixels: np.ndarray
    truncated: bool
    rotated: bool
    has_more_pages: bool
    span: ValueRange | None
    """The darkest and brightest values of a deep image."""


def stored_side(image_size: int) -> int:
    """The shorter side to which larger images are reduced, for a network input of `image_size`.

    DomainBed's smallest crop spans 0.72 of a side, so it is never enlarged. At 224 pixels this is 384,
    which lets ImageNet's usual 500×375 through without a resize.
    """
    return max(256, math.ceil(image_size * 384 / 224))


def read_image(
    source: str | os.PathLike[str] | bytes | IO[bytes],
    short_side: int | None = None,
    value_range: Scaling = None,
) -> np.ndarray:
    """An image as an upright uint8 H×W×3 array, with transparency laid over white.

    Parameters
    ----------
    source
        A path, the bytes of a file, or a file opened in binary mode.
    short_side
        A larger image is reduced until its shorter side is this long.
    value_range
        The values of a deep image (16 or 32 bits, or floats) that become black and white. "per image" takes
        the smallest usual bit depth that holds the image, and None the range of its number type.

    Examples
    --------
    >>> pixels = pmdg.read_image("scan.tif", value_range=(0, 4095))
    """
    if isinstance(value_range, tuple | list) and not value_range[0] < value_range[1]:
        raise PmdgError(f"value_range must be (black, white), with black below white, not {value_range}.")
    if isinstance(source, str | os.PathLike):
        name, content = os.fspath(source), read_file(os.fspath(source))
    elif isinstance(source, bytes | bytearray | memoryview):
        name, content = "the image", bytes(source)
    else:
        name, content = str(getattr(source, "name", "the image")), source.read()
    decoded = decode(content, name, short_side, value_range)
    if decoded.truncated:
        say(f"{name} is truncated; using the part that is there.")
    if decoded.has_more_pages:
        say(f"{name} has several pages or frames; using the first.")
    if decoded.span and isinstance(value_range, tuple) and (fault := misfit(decoded.span, value_range)):
        say(f"{name} {fault}.")
    return decoded.pixels


def read_file(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path per image is slow)
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise UnreadableImage(path, f"it exceeds the limit of {MAX_FILE_BYTES / 1e9:g} GB per image.")
            return file.read()
    except OSError as error:
        raise UnreadableImage(path, f"{error.strerror}.") from error


def looks_like_image(path: Path) -> bool:
    """Judges by content, for files without a known suffix."""
    try:
        with path.open("rb") as file:
            if file.read(12)[8:] not in _HEIC_BRANDS:
                Image.open(file, formats=_FORMATS)
    except Exception:
        return False
    return True


def decode(content: bytes, name: str, short_side: int | None, scaling: Scaling = None) -> Decoded:
    try:
        try:
            return _decode(content, short_side, scaling)
        except OSError as error:
            if not (content.startswith(_JPEG_START) and _is_truncation(error)):
                raise
            # Given an end marker, libjpeg finishes the picture from the data that it has.
            return _decode(content + _JPEG_END, short_side, scaling)._replace(truncated=True)
    except Exception as error:  # Damaged files make decoders raise nearly every type.
        raise UnreadableImage(name, _reason(error, content)) from error


def _decode(content: bytes, short_side: int | None, scaling: Scaling) -> Decoded:
    image = _open(content)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    shrink = short_side is not None and min(image.size) > short_side
    region = None
    if shrink and image.format in ("JPEG", "MPO"):
        assert short_side is not None
        _, region = image.draft(None, (short_side, short_side)) or (None, None)

    with _huge_image_turn if image.width * image.height > _HUGE_PIXELS else nullcontext():
        # The TIFF and HEIC decoders turn the picture upright themselves.
        turned = _orientation(image) if image.format == "TIFF" else image.info.get("original_orientation")
        low_bytes = _low_bytes(content) if scaling and colour.is_deep_colour(image) else None
        truncated = _load(image)
        transpose = _UPRIGHT.get(_orientation(image))
        if low_bytes or colour.is_deep_grey(image):
            shallow, span = colour.reduce_depth(image, colour.deep_values(image, low_bytes, content), scaling)
        else:
            shallow, span = image, None
        rgb = colour.to_rgb(shallow, content)
        if shrink:
            assert short_side is not None
            rgb = _shrink(rgb, short_side, region or (0, 0, *rgb.size))
        if transpose is not None:
            rgb = rgb.transpose(transpose)
        rotated = transpose is not None or turned in _UPRIGHT
        return Decoded(np.array(rgb), truncated, rotated, _has_more_pages(image), span)


def _low_bytes(content: bytes) -> Image.Image:
    image = _open(content)
    colour.aim_at_low_bytes(image)
    _load(image)
    return image


def _has_more_pages(image: Image.Image) -> bool:
    """Previews do not count: a phone's extra JPEG frames, or a TIFF's smaller copies. May change `image`."""
    with suppress(Exception):  # A damaged second page does not make the first unreadable.
        if image.format == "MPO" or not getattr(image, "is_animated", False):
            return False
        if image.format != "TIFF":
            return True
        image.seek(1)
        return not image.tag_v2.get(_TIFF_SUBFILE_TYPE, 0) & _REDUCED_COPY_OR_MASK  # type: ignore[attr-defined]
    return False


def _open(content: bytes) -> ImageFile:
    if content[8:12] in _HEIC_BRANDS and b"avif" not in content[8:40]:
        _register_heic()
        return Image.open(BytesIO(content), formats=["HEIF"])
    return Image.open(BytesIO(content), formats=_FORMATS)


@cache
def _register_heic() -> None:
    import_extra("pillow_heif", "heic", "HEIC").register_heif_opener()


def _load(image: ImageFile) -> bool:
    """Decodes the pixels, and tells whether the file ended early."""
    keeps_rows = image.format in ("PNG", "GIF", "BMP")
    if keeps_rows:
        # When a load fails, Pillow 13.1 discards the pixel buffer, unless it existed before the load.
        ImageFile.load_prepare(image)
    try:
        image.load()
    except OSError as error:
        if not keeps_rows or not _is_truncation(error):
            raise
        image.tile = []  # Keeps the rows that were decoded.
        return True
    return False


def _is_truncation(error: OSError) -> bool:
    return "truncated" in str(error).lower()


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # Broken metadata does not make the pixels unreadable.
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _shrink(image: Image.Image, short_side: int, region: tuple[float, float, float, float]) -> Image.Image:
    width, height = region[2:]
    scale = short_side / min(width, height)
    size = (round(width * scale), round(height * scale))
    return image.resize(size, Image.Resampling.BICUBIC, box=region, reducing_gap=3.0)


def _reason(error: Exception, content: bytes) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it exceeds the limit of {MAX_PIXELS // 10**6} megapixels."
    if isinstance(error, MemoryError):
        return "there is not enough memory to decode it."
    if isinstance(error, PmdgError):
        return str(error)
    if not isinstance(error, UnidentifiedImageError):
        return f"it is damaged ({error})."
    if not content:
        return "the file is empty."
    if content.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`."
    if content[128:132] == b"DICM":
        return "it is a DICOM file; convert it to 16-bit PNG or TIFF."
    if content.lstrip().startswith(b"<"):
        return "it is a web page or other markup, not an image."
    return "it is damaged, or not in a supported image format."
