"""Runs a batch stage on a few images at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

# A CPU is fastest on what fits in its cache. A GPU needs more work at once, but its memory is bounded too.
_PIXELS_ON_CPU = 2 * 224 * 224
_PIXELS_ON_GPU = 32 * 224 * 224


def map_chunks(
    function: Callable[..., Tensor], images: Tensor, *extras: Tensor, expansion: float = 1
) -> Tensor:
    """`function(images, *extras)`, where each of the `extras` has one row per image.

    The function gets float32 or float64 images outside autocast, and returns images of the same shape.
    One that multiplies the pixels states the factor as `expansion`, and gets fewer images at a time.
    """
    pixels = _PIXELS_ON_CPU if images.device.type == "cpu" else _PIXELS_ON_GPU
    count = max(1, int(pixels / images.shape[-2:].numel() / expansion))
    dtype = torch.promote_types(images.dtype, torch.float32)
    result = torch.empty_like(images)
    with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
        for start in range(0, len(images), count):
            rows = slice(start, start + count)
            result[rows] = function(images[rows].to(dtype), *(extra[rows] for extra in extras))
    return result
