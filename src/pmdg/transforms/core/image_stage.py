"""Runs a transform's image stage on a batch: in kernels if it is built in, otherwise image by image."""

from dataclasses import dataclass

import numpy as np

from pmdg.errors import PmdgError
from pmdg.transforms.base import Transform
from pmdg.transforms.catalogue import title_of
from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.kernels.pixels import pack, unpack, write_unit


@dataclass
class CompiledTransform(Transform):
    """An image stage that draws every image's parameters at once, and applies them in Numba kernels."""

    def render(self, images: np.ndarray, draws: RowDraws, out: np.ndarray) -> None:
        """Fills `out`, float32 B×H×W×3, from packed pixels, B×H×W, which other domains share."""
        raise NotImplementedError

    def image_stage(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        out = np.empty(image.shape, np.float32)
        self.render(pack(image)[None], RowDraws(rng, 1), out[None])
        return out


def runs_in_kernels(transform: Transform) -> bool:
    return type(transform).image_stage in (Transform.image_stage, CompiledTransform.image_stage)


def run_image_stage(transform: Transform, images: np.ndarray, draws: RowDraws, out: np.ndarray) -> None:
    if not runs_in_kernels(transform):
        for pixels, seed, target in zip(images, draws.integers(0, 2**53), out, strict=True):
            result = transform.image_stage(unpack(pixels), np.random.default_rng(seed))
            _write_result(np.asarray(result), target, title_of(transform))
    elif isinstance(transform, CompiledTransform):
        transform.render(images, draws, out)
    else:
        write_unit(images.reshape(-1), out.reshape(-1))


def _write_result(result: np.ndarray, target: np.ndarray, title: str) -> None:
    if result.shape != target.shape or not (result.dtype == np.uint8 or result.dtype.kind == "f"):
        raise PmdgError(
            f"{title} must return a uint8 or float image of shape {target.shape}, "
            f"not {result.dtype} of shape {result.shape}."
        )
    if result.dtype == np.uint8:
        np.divide(result, np.float32(255), out=target)
    # Noise may overshoot the unit range a little, but floats on the scale of bytes are a mistake.
    elif (peak := np.abs(result).max()) <= 8:
        target[...] = result
    else:
        raise PmdgError(f"{title} returned a float image that reaches {peak:g}. Return 0 to 1, or uint8.")
