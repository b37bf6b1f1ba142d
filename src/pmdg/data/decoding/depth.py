"""Which values of a deep image (16 or 32 bits, or floats) become black and white."""

from typing import Literal

import numpy as np

ValueRange = tuple[float, float]
Scaling = ValueRange | Literal["per image"] | None
"""One range for every image; a range from each image's own values; or, for None, that of its number type."""

PER_IMAGE: Literal["per image"] = "per image"

_USUAL_WHITES = (1, *(2**bits - 1 for bits in (8, 9, 10, 11, 12, 13, 14, 16)))
_OVERSHOOT = 1.1  # Resampling and sharpening push floats a little past their nominal white.
_OUTLYING_PIXELS, _OUTLYING_IMAGES = 0.001, 0.01
_PIXELS_FOR_SPAN = 512**2
_LARGEST_MEASUREMENT = 1e30  # Rasters mark missing data with the largest float.
_FEWEST_VISIBLE_LEVELS = 8


def span_of(values: np.ndarray, missing: float | None = None) -> ValueRange:
    """An image's darkest and brightest values, without hot pixels and missing data. NaN if it has none."""
    step = max(int((values.shape[0] * values.shape[1] / _PIXELS_FOR_SPAN) ** 0.5), 1)
    sample = values[::step, ::step].astype(np.float64)
    sample = sample[(np.abs(sample) < _LARGEST_MEASUREMENT) & (sample != missing)]
    if not sample.size:
        return np.nan, np.nan
    low, high = np.quantile(sample, [_OUTLYING_PIXELS, 1 - _OUTLYING_PIXELS], method="nearest").tolist()
    return (low, high) if low < high else (float(sample.min()), float(sample.max()))


def shared_range(spans: np.ndarray) -> ValueRange | None:
    """One range for the images with these N×2 spans, so that their brightness stays comparable."""
    spans = spans[~np.isnan(spans[:, 0])]
    if not len(spans):
        return None
    outliers = int(len(spans) * _OUTLYING_IMAGES)
    low, high = float(np.sort(spans[:, 0])[outliers]), float(np.sort(spans[:, 1])[-1 - outliers])
    if low >= high:
        return min(low, 0.0), max(high, 1.0)
    if not 0 <= low <= high / 2:
        return low, high
    # Prefer a usual bit depth that the data nearly fills, as it stays the same when images are added.
    return 0.0, float(next((white for white in _USUAL_WHITES if 0.8 * white < high <= white), high))


def own_range(values: np.ndarray) -> ValueRange:
    """The smallest usual bit depth that holds one image. examples/run_onnx.py repeats this rule."""
    known = values[np.abs(values) < _LARGEST_MEASUREMENT] if values.dtype.kind == "f" else values
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    if low < 0:
        return low, high if high > low else 0.0
    # An 8-bit picture that was saved with 16 bits is dark only if its scene is.
    if values.dtype.itemsize == 2 and any(not ((values - int(low)) % step).any() for step in (256, 257)):
        return 0.0, 2**16 - 1
    return 0.0, next((white for white in _USUAL_WHITES if high <= white * _OVERSHOOT), high)


def nominal_range(values: np.ndarray, bits: int | None) -> ValueRange:
    """The range of the number type. Floats and 32-bit integers have none, and get the first that fits."""
    if bits:
        return 0, 2**bits - 1
    brightest = float(np.nan_to_num(values, posinf=0, neginf=0).max())
    return 0, next((top for top in (1, 2**8 - 1, 2**16 - 1) if brightest <= top * _OVERSHOOT), brightest)


def to_8_bits(values: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Values outside the range are clipped, and those that are not finite become black."""
    black, white = value_range
    scaled = np.nan_to_num(values.astype(np.float32), copy=False, nan=black, posinf=black, neginf=black)
    scaled.clip(black, white, out=scaled)
    scaled -= black
    scaled *= 255 / (white - black)
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def misfit(span: ValueRange, value_range: ValueRange) -> str | None:
    """Says so if `value_range` leaves an image nearly blank, or clips most of its values."""
    (low, high), (black, white) = span, value_range
    inside = min(high, white) - max(low, black)
    is_black = high < black + (white - black) * _FEWEST_VISIBLE_LEVELS / 255
    if not (is_black or inside < (high - low) / 2):
        return None
    outcome = "nearly black" if is_black else "mostly clipped"
    return f"has values from {low:g} to {high:g}, and is {outcome} in the range {black:g} to {white:g}"
