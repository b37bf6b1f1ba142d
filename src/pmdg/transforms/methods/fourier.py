"""Fourier amplitude mixing: the phase carries an image's shapes, and the amplitude much of its style.

Xu et al., "A Fourier-based Framework for Domain Generalization", CVPR 2021.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pmdg.transforms.base import Rows, Transform
from pmdg.transforms.core.chunks import map_chunks

# Below this an amplitude is rounding noise, and its phase is arbitrary. The unit is that of the pixels.
_SMALLEST_AMPLITUDE = 1e-7


@dataclass
class AmplitudeMix(Transform):
    """The image's own Fourier phase, with its amplitude blended with another image's."""

    title = "Amplitude mix"
    mixes_images = True

    max_share: float = 1.0
    """The partner's share of the amplitude is uniform up to this, for each image."""

    def __post_init__(self) -> None:
        self.check_range("max_share", 0, 1)

    def batch_stage(self, images: Tensor, rng: np.random.Generator, rows: Rows) -> Tensor:
        # One random cycle through the batch, so that no image is its own partner.
        cycle = rng.permutation(len(images))
        partners = np.roll(cycle, 1)[cycle.argsort()]
        shares = torch.from_numpy(rng.uniform(0, self.max_share, len(images)))
        return map_chunks(
            lambda chunk, others, share: mix_amplitudes(chunk, images[others].to(chunk), share.to(chunk)),
            images,
            torch.from_numpy(partners),
            shares,
        )


def mix_amplitudes(images: Tensor, partners: Tensor, partner_shares: Tensor) -> Tensor:
    spectrum, partner_spectrum = (
        torch.fft.rfft2(each.contiguous(), norm="forward") for each in (images, partners)
    )
    own, other = _amplitude(spectrum), _amplitude(partner_spectrum)
    gain = torch.lerp(own, other, partner_shares.view(-1, 1, 1, 1)) / own
    gain.masked_fill_(own < _SMALLEST_AMPLITUDE, 0)
    return torch.fft.irfft2(spectrum * gain, images.shape[-2:], norm="forward").clamp_(0, 1)


def _amplitude(spectrum: Tensor) -> Tensor:
    # `abs` guards against an overflow that cannot happen here, and takes twice as long.
    return spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag).sqrt_()
