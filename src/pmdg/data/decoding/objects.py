"""Images that a program holds: Pillow images, arrays and tensors."""

from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from pmdg.data.decoding.images import read_image
from pmdg.errors import PmdgError

_CHANNEL_COUNTS = (1, 3, 4)
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
# Resizing a float image can overshoot its range by a rounding error.
_TOLERANCE = 1e-3


def as_pixels(image: Any) -> np.ndarray:
    """A Pillow image, array or tensor as an upright uint8 H×W×3 array, as `read_image` gives for a file.

    Parameters
    ----------
    image
        A Pillow image, an H×W×C array or a C×H×W tensor, with 1, 3 or 4 channels or without that axis.
        Values are whole numbers from 0 to 255, or floats from 0 to 1.

    Examples
    --------
    >>> as_pixels(np.ones((4, 6))).shape
    (4, 6, 3)
    """
    picture = _as_picture(image)
    if _is_plain(picture):
        return np.array(picture.convert("RGB"))
    return read_image(_encode(picture))


def as_file_content(image: Any) -> bytes:
    """What `as_pixels` takes, as the bytes of a lossless image file."""
    return _encode(_as_picture(image))


def _is_plain(picture: Image.Image) -> bool:
    return picture.mode in ("RGB", "L") and not picture.has_transparency_data


def _encode(picture: Image.Image) -> bytes:
    file = BytesIO()
    if _is_plain(picture):
        picture.save(file, "PPM")  # Uncompressed, so it is quick and the same from every Pillow.
    elif picture.mode in _PNG_MODES:
        picture.save(file, "PNG", compress_level=1)
    elif picture.mode in ("CMYK", "F") or picture.mode.startswith("I"):
        picture.save(file, "TIFF")
    else:
        return _encode(picture.convert("RGBA" if picture.has_transparency_data else "RGB"))
    return file.getvalue()


def _as_picture(image: Any) -> Image.Image:
    if isinstance(image, Image.Image):
        try:
            picture = ImageOps.exif_transpose(image)
        except (OSError, ValueError) as error:
            raise PmdgError(f"The Pillow image is damaged, or its file is closed ({error}).") from error
    else:
        array = _channels_last(image)
        is_deep_grey = array.ndim == 2 and array.dtype == np.uint16
        picture = Image.fromarray(array if is_deep_grey else _as_uint8(array))
    if 0 in picture.size:
        raise PmdgError(f"The image is empty: it has {picture.width}×{picture.height} pixels.")
    return picture


def _channels_last(image: Any) -> np.ndarray:
    is_tensor = hasattr(image, "detach")
    if is_tensor:
        image = image.detach().cpu()
        image = image.float() if image.is_floating_point() else image  # NumPy has no bfloat16.
    elif not hasattr(image, "__array__"):
        raise PmdgError(
            f"An object of type {type(image).__name__} is not an image. "
            "Give a path, a file's bytes, a Pillow image, an array or a tensor."
        )
    array = np.asarray(image.numpy() if is_tensor else image)
    if array.ndim == 3:
        first, last = array.shape[0] in _CHANNEL_COUNTS, array.shape[2] in _CHANNEL_COUNTS
        if first and (is_tensor or not last):
            array = array.transpose(1, 2, 0)
        if first or last:
            return array[..., 0] if array.shape[2] == 1 else array
    if array.ndim != 2:
        raise PmdgError(
            f"An image has the shape H×W, H×W×C or C×H×W, with 1, 3 or 4 channels, not {array.shape}."
        )
    return array


def _as_uint8(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "buif":
        raise PmdgError(f"An image holds numbers, not values of type {array.dtype}.")
    if array.dtype == np.uint8 or not array.size:
        return array.astype(np.uint8, copy=False)
    low, high = float(array.min()), float(array.max())
    white = 1 if array.dtype.kind in "bf" else 255
    if not -_TOLERANCE <= low <= high <= white + _TOLERANCE:
        raise PmdgError(
            f"The image's {array.dtype} values run from {low:.3g} to {high:.3g}, not from 0 to {white}. "
            "Give images without Normalize or other scaling: pmdg normalises them itself."
        )
    return np.rint(array.astype(np.float32).clip(0, white) * (255 / white)).astype(np.uint8)
