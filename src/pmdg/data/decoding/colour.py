"""Any colour model, bit depth and transparency as 8-bit RGB."""

import sys
from contextlib import suppress
from io import BytesIO

import numpy as np
from PIL import Image
from PIL.ImageFile import ImageFile

from pmdg.data.decoding.depth import Scaling, ValueRange, nominal_range, own_range, span_of, to_8_bits

_PNG_DEPTH_BYTE = 24
_TIFF_BITS_PER_SAMPLE, _TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0
_TIFF_PLANAR_CONFIGURATION, _SEPARATE_PLANES, _TIFF_GDAL_NO_DATA = 284, 2, 42113
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
# Pillow keeps only the high byte of 16-bit colour. Told the wrong byte order, it keeps the low one.
_LOW_BYTE_MODES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in _OTHER_BYTE_ORDER.items()
}
_GREY_AND_ALPHA = "LA;16B"


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def is_deep_colour(image: ImageFile) -> bool:
    """Whether an image that is not yet loaded has 16-bit channels whose low bytes can be read."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return False
    in_planes = getattr(image, "tag_v2", {}).get(_TIFF_PLANAR_CONFIGURATION) == _SEPARATE_PLANES
    return not in_planes and _raw_mode(image.tile[0].args) in (*_LOW_BYTE_MODES, _GREY_AND_ALPHA)


def aim_at_low_bytes(image: ImageFile) -> None:
    """Makes a deep colour image that is not yet loaded decode the low byte of each value."""
    for place, tile in enumerate(image.tile):
        # Read as ARGB, the four bytes of grey and alpha put grey's low byte into the red channel.
        mode = _LOW_BYTE_MODES.get(_raw_mode(tile.args), "ARGB")
        image.tile[place] = tile._replace(
            args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode
        )


def _raw_mode(arguments: tuple | str | None) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def deep_values(image: Image.Image, low_bytes: Image.Image | None, content: bytes) -> np.ndarray:
    """H×W, or H×W×3 for colour."""
    if low_bytes is None:
        return np.asarray(image)
    is_grey = image.format == "PNG" and not content[_PNG_DEPTH_BYTE + 1] & 2
    channels = 0 if is_grey else slice(3)
    return np.asarray(image)[..., channels].astype(np.uint16) << 8 | np.asarray(low_bytes)[..., channels]


def reduce_depth(image: Image.Image, values: np.ndarray, scaling: Scaling) -> tuple[Image.Image, ValueRange]:
    """A deep image with 8 bits a channel, and the span of its `values`."""
    tags = getattr(image, "tag_v2", {})
    if scaling is None:
        value_range = nominal_range(values, _declared_bits(image))
    else:
        value_range = own_range(values) if isinstance(scaling, str) else scaling
    levels = to_8_bits(values, value_range)
    if tags.get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO:
        levels = 255 - levels
    if "transparency" in image.info:
        levels[(np.atleast_3d(values) == image.info["transparency"]).all(2)] = 255
    reduced = Image.fromarray(levels)
    if image.mode == "RGBA":
        reduced.putalpha(image.getchannel("A"))
    missing = None
    with suppress(KeyError, TypeError, ValueError):
        missing = float(tags[_TIFF_GDAL_NO_DATA])
    return reduced, span_of(values, missing)


def _declared_bits(image: Image.Image) -> int | None:
    if image.mode.startswith("I;16"):
        return getattr(image, "tag_v2", {}).get(_TIFF_BITS_PER_SAMPLE, (16,))[0]
    return 16 if image.format == "PPM" and image.mode == "I" else None


def to_rgb(image: Image.Image, content: bytes) -> Image.Image:
    """An 8-bit `image`, which was opened from `content`, with any transparency laid over white."""
    if image.format == "PNG" and "transparency" in image.info:
        _rescale_transparent_colour(image, depth=content[_PNG_DEPTH_BYTE])
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _apply_profile(image)

    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")


def _rescale_transparent_colour(image: Image.Image, depth: int) -> None:
    """Pillow brings a PNG's pixels to 8 bits, but leaves its transparent colour at the file's depth."""
    colour = image.info["transparency"]
    if image.mode == "RGB" and depth == 16:
        image.info["transparency"] = tuple(channel >> 8 for channel in colour)
    elif image.mode == "L" and colour < 2**depth:
        image.info["transparency"] = colour * 255 // (2**depth - 1)


def _apply_profile(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    with suppress(ImageCms.PyCMSError):  # A broken profile leaves the plain formula.
        profile, srgb = BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
    return image
