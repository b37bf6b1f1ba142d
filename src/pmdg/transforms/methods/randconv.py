"""Random convolutions, which change colour and texture and keep shapes.

Xu et al., "Robust and Generalizable Visual Representation Learning via Random Convolutions", ICLR 2021.
Choi et al., "Progressive Random Convolutions for Single Domain Generalization", CVPR 2023.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, interpolate, pad

from pmdg.errors import PmdgError
from pmdg.transforms.base import Rows, Transform
from pmdg.transforms.core.chunks import map_chunks

# Both methods are defined on images normalised with ImageNet's statistics, whatever the backbone's are.
_MEAN = np.array([0.485, 0.456, 0.406]).reshape(3, 1, 1)
_STD = np.array([0.229, 0.224, 0.225]).reshape(3, 1, 1)

_LARGEST_KERNEL = 31
_OFFSET_KNOTS = 8


@dataclass
class RandConv(Transform):
    """One random convolution per batch, blended with the image."""

    title = "RandConv"

    kernel_sizes: tuple[int, ...] = (1, 3, 5, 7)
    mode: Literal["mix", "img"] = "mix"
    """mix blends by a uniform share; img keeps half of the batches and replaces the others."""

    def __post_init__(self) -> None:
        sizes = self.kernel_sizes
        if not sizes or any(size not in range(1, _LARGEST_KERNEL + 1, 2) for size in sizes):
            raise PmdgError(
                f"RandConv's kernel_sizes must be odd numbers up to {_LARGEST_KERNEL}, not {list(sizes)}."
            )

    def batch_stage(self, images: Tensor, rng: np.random.Generator, rows: Rows) -> Tensor:
        size = int(rng.choice(self.kernel_sizes))
        kernel = _random_kernel(size, rng)
        share = rng.random() if self.mode == "mix" else rng.integers(2)
        if share == 0:
            return images

        # The blend, the division by the deviations and its undoing are linear: fold them into the kernel.
        kernel *= share
        kernel[:, :, size // 2, size // 2] += (1 - share) * np.eye(3)
        weight, mean = _on_device_of(images, kernel * _STD[:, None] / _STD, _MEAN)
        return map_chunks(
            lambda chunk: conv2d(chunk - mean, weight, mean.flatten(), padding=size // 2), images
        )


@dataclass
class ProRandConv(Transform):
    """One random 3×3 convolution with a slight warp and a change of contrast, applied up to ten times."""

    title = "Pro-RandConv"

    max_repeats: int = 10
    max_offset: float = 0.5
    """The largest spread of the sampling offsets, in pixels."""

    def __post_init__(self) -> None:
        self.check_range("max_repeats", 1, 100)
        self.check_range("max_offset", 0, 1)

    def batch_stage(self, images: Tensor, rng: np.random.Generator, rows: Rows) -> Tensor:
        squared_distances = np.add.outer([1, 0, 1], [1, 0, 1])
        kernel = _random_kernel(3, rng) * np.exp(-squared_distances / (2 * (1 - rng.random()) ** 2))
        kernel = kernel.round(9)  # A narrow Gaussian leaves subnormal numbers, on which CPUs are slow.
        knots = rng.normal(size=(1, 2, _OFFSET_KNOTS, _OFFSET_KNOTS))
        spread = rng.uniform(0, self.max_offset)
        contrast = rng.normal(0, 0.5, (2, 3))
        repeats = rng.integers(1, self.max_repeats, endpoint=True)

        weight, offsets, (gain, bias), mean, std = _on_device_of(
            images, kernel, knots * spread / knots.std(), contrast, _MEAN, _STD
        )
        offsets = interpolate(offsets, images.shape[-2:], mode="bilinear", align_corners=True)[0]
        forward, backward = offsets.clamp(0, 1), offsets.clamp(-1, 0)

        def repeat_block(chunk: Tensor) -> Tensor:
            chunk = (chunk.contiguous() - mean).div_(std)
            for _ in range(repeats):
                chunk = _convolve_3x3(chunk, weight)
                _warp_in_place(chunk, forward, backward)
                # tanh(x) = 2·(sigmoid(2x) − ½), and on a CPU the sigmoid is several times as fast.
                # The outer 2 can wait until the end, since each standardisation would undo it.
                chunk = torch.group_norm(chunk, 3, 2 * gain, 2 * bias).sigmoid_().sub_(0.5)
            return chunk.mul_(2 * std).add_(mean)

        return map_chunks(repeat_block, images, expansion=3)


def _random_kernel(size: int, rng: np.random.Generator) -> np.ndarray:
    """Keeps the variance of white noise: Kaiming's initialiser with a gain of 1."""
    return rng.normal(0, (3 * size**2) ** -0.5, (3, 3, size, size))


def _on_device_of(images: Tensor, *arrays: np.ndarray) -> list[Tensor]:
    dtype = torch.promote_types(images.dtype, torch.float32)
    return [torch.as_tensor(array, dtype=dtype, device=images.device) for array in arrays]


def _convolve_3x3(images: Tensor, weight: Tensor) -> Tensor:
    """Zero-padded `conv2d` as one matrix product: CPU convolutions are slow on three channels."""
    count, _, height, width = images.shape
    rows = pad(images, (0, 0, 1, 1)).flatten(2).unfold(2, height * width, width).flatten(1, 2)
    by_column = (weight.permute(3, 0, 1, 2).reshape(9, 9) @ rows).view(count, 3, 3, height, width)
    left, centre, right = by_column.unbind(1)
    centre[..., 1:].add_(left[..., :-1])
    centre[..., :-1].add_(right[..., 1:])
    return centre


def _warp_in_place(images: Tensor, forward: Tensor, backward: Tensor) -> None:
    """Moves each pixel's value towards the next or previous pixel's, down the columns and along the rows.

    For offsets of up to a pixel this is linear interpolation, in half the time of `grid_sample`.
    """
    for axis in (-2, -1):
        steps = images.diff(dim=axis)
        length = steps.shape[axis]
        images.narrow(axis, 0, length).addcmul_(steps, forward[axis].narrow(axis, 0, length))
        images.narrow(axis, 1, length).addcmul_(steps, backward[axis].narrow(axis, 1, length))
