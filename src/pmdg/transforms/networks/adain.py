"""Huang and Belongie, "Arbitrary Style Transfer in Real-time with Adaptive Instance Normalization", 2017."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pmdg.transforms.base import Rows
from pmdg.transforms.core.chunks import map_chunks
from pmdg.transforms.networks.frozen import FrozenNetwork, NetworkTransform, crop_like, pad_to_fit
from pmdg.transforms.networks.style_statistics import StyleStatistics, channel_statistics
from pmdg.transforms.networks.styles import download_styles, styles_folder
from pmdg.transforms.networks.weights import PublishedNetwork

_RELEASE = "https://github.com/naoto0804/pytorch-AdaIN/releases/download/v0.0.0"
_SMALLEST_SIDE = 16  # Reflection and a variance need two pixels at an eighth of the size.


def _convolutions(*widths: int) -> list[nn.Module]:
    """Three modules for each step between `widths`, to match the layer numbers in the weight files."""
    return [
        module
        for inputs, outputs in pairwise(widths)
        for module in (nn.ReflectionPad2d(1), nn.Conv2d(inputs, outputs, 3), nn.ReLU(inplace=True))
    ]


def _encoder() -> nn.Module:
    """VGG-19 up to relu4_1. Its first layer does the normalising, so it takes unit RGB."""
    pool = nn.MaxPool2d(2, ceil_mode=True)
    return nn.Sequential(
        nn.Conv2d(3, 3, 1),
        *(*_convolutions(3, 64, 64), pool),
        *(*_convolutions(64, 128, 128), pool),
        *(*_convolutions(128, 256, 256, 256, 256), pool),
        *_convolutions(256, 512),
    )


def _decoder() -> nn.Module:
    enlarge = nn.Upsample(scale_factor=2)
    return nn.Sequential(
        *(*_convolutions(512, 256), enlarge),
        *(*_convolutions(256, 256, 256, 256, 128), enlarge),
        *(*_convolutions(128, 128, 64), enlarge),
        *_convolutions(64, 64, 3)[:-1],
    )


ENCODER = PublishedNetwork(
    "AdaIN's encoder",
    _encoder,
    "vgg_normalised.pth",
    (f"{_RELEASE}/vgg_normalised.pth",),
    sha256="804ca2835ecf7539f0cd2a7ac3c18ce81e6f8468969ae7117ac0c148d286bb4a",
    terms="It has no stated licence, and derives from Oxford's VGG-19.",
    unused=("32", "35", "38", "42", "45", "48", "51"),
)
DECODER = PublishedNetwork(
    "AdaIN's decoder",
    _decoder,
    "decoder.pth",
    (f"{_RELEASE}/decoder.pth",),
    sha256="379ca41d59f3a37eed3599bbbc2560c19da5c458870a5ffd3a9dd41aa88f9472",
    terms="It has no stated licence.",
)


def restyle(features: Tensor, style: Tensor, alpha: float) -> Tensor:
    """`features` moved by `alpha` towards the channel statistics `style`."""
    mean, deviation = channel_statistics(features)[..., None, None].unbind(1)
    style_mean, style_deviation = style[..., None, None].unbind(1)
    return torch.lerp(features, (features - mean) * (style_deviation / deviation) + style_mean, alpha)


@dataclass
class StyleTransfer(NetworkTransform):
    """The style of a random painting, by AdaIN (downloads 94 MB, and paintings unless given some)."""

    title = "Style transfer"

    styles: str | None = None
    """A folder of style images. Default: the paintings of `pmdg data get styles`."""
    alpha: float = 1.0
    """The strength of the style."""
    style_size: int = 512
    """The short side at which a style image is measured."""
    encoder: str | None = None
    """A .pth or .safetensors file, in place of the published vgg_normalised.pth."""
    decoder: str | None = None
    """Likewise for decoder.pth."""

    def __post_init__(self) -> None:
        self.check_range("alpha", 0, 1)
        self.check_range("style_size", _SMALLEST_SIDE, 1024)

    def is_at_hand(self) -> bool:
        has_styles = self.styles is not None or styles_folder().is_dir()
        return has_styles and ENCODER.is_at_hand(self.encoder) and DECODER.is_at_hand(self.decoder)

    def prepare(self) -> None:
        encoder_file = ENCODER.file(self.encoder)
        encoder = ENCODER.load(encoder_file)
        self._encoder = FrozenNetwork(encoder, self.precision)
        self._decoder = FrozenNetwork(DECODER.load(DECODER.file(self.decoder)), self.precision)
        folder = download_styles() if self.styles is None else Path(self.styles).expanduser()
        self._styles = StyleStatistics(folder, self.style_size, FrozenNetwork(encoder, "fp32"), encoder_file)

    def batch_stage(self, images: Tensor, rng: np.random.Generator, rows: Rows) -> Tensor:
        chosen = rng.integers(len(self._styles), size=rows.total)[rows.own]
        return map_chunks(self._stylise, images, self._styles.of(chosen.tolist(), images.device))

    def _stylise(self, images: Tensor, styles: Tensor) -> Tensor:
        features = self._encoder(pad_to_fit(images, least=_SMALLEST_SIDE))
        return crop_like(self._decoder(restyle(features, styles, self.alpha)), images).clamp(0, 1)
