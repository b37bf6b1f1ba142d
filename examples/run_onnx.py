"""Classifies an image with an exported model, without pmdg or torch: run_onnx.py MODEL.onnx IMAGE"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def own_range(values: np.ndarray) -> tuple[float, float]:
    """The smallest usual bit depth that holds the image."""
    known = values[np.abs(values.astype(float)) < 1e30]
    low, high = float(known.min()), float(known.max())
    if low < 0:
        return low, high if high > low else 0
    if values.itemsize == 2 and any(not ((values - int(low)) % step).any() for step in (256, 257)):
        return 0, 65535  # An 8-bit picture that was saved with 16 bits.
    whites = (1, 255, 511, 1023, 2047, 4095, 8191, 16383, 65535)
    return 0, next((white for white in whites if high <= 1.1 * white), high)


def to_8_bits(values: np.ndarray, value_range: list[float] | str | None) -> Image.Image:
    """For 16-bit, 32-bit and float values, of which a model may know the range."""
    if value_range is None:  # The range of the number type.
        whites = (65535,) if values.itemsize == 2 else (1, 255, 65535)
        high = np.nan_to_num(values, posinf=0).max()
        value_range = [0, next((white for white in whites if high <= 1.1 * white), high)]
    black, white = own_range(values) if value_range == "per image" else value_range
    values = np.nan_to_num(values.astype(float), nan=black, posinf=black, neginf=black)
    return Image.fromarray(np.rint((values - black) * 255 / (white - black)).clip(0, 255).astype(np.uint8))


def read(path: str, value_range: list[float] | str | None) -> Image.Image:
    """Upright 8-bit RGB, with transparency laid over white."""
    image = Image.open(path)
    is_deep_colour = image.mode == "RGB" and any(";16" in str(tile.args) for tile in image.tile)
    if is_deep_colour and value_range:
        import cv2  # Pillow would keep only the high byte of each value.

        image = to_8_bits(cv2.imread(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH), value_range)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        image = to_8_bits(np.asarray(image), value_range)
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def frame(image: Image.Image, size: int, crop_share: float | None, interpolation: str) -> Image.Image:
    """The whole image, or its centre, as a square."""
    resample = Image.Resampling[interpolation.upper()]
    if crop_share is None:
        return image.resize((size, size), resample)
    short_side = max(int(size / crop_share), size)
    width, height = (side * short_side // min(image.size) for side in image.size)
    left, top = round((width - size) / 2), round((height - size) / 2)
    return image.resize((width, height), resample).crop((left, top, left + size, top + size))


def logits_of(session: onnxruntime.InferenceSession, path: str) -> np.ndarray:
    framing = json.loads(session.get_modelmeta().custom_metadata_map["framing"])
    image = read(path, framing.get("value_range"))
    if session.get_inputs()[0].name == "picture":  # Exported with --any-size, so it resizes for itself.
        return session.run(["logits"], {"picture": np.asarray(image)})[0][0]
    square = frame(image, framing["size"], framing["crop_share"], framing["interpolation"])
    images = np.asarray(square, np.float32).transpose(2, 0, 1)[None] / 255
    return session.run(["logits"], {"images": images})[0][0]


if __name__ == "__main__":
    options = onnxruntime.SessionOptions()
    # int8 needs this on x86 processors without VNNI. On others, it is faster without.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(sys.argv[1], options)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    print(classes[logits_of(session, sys.argv[2]).argmax()])
