"""Chen et al., "CartoonGAN: Generative Adversarial Networks for Photo Cartoonization", CVPR 2018."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from pmdg.transforms.base import Rows
from pmdg.transforms.core.chunks import map_chunks
from pmdg.transforms.networks.frozen import FrozenNetwork, NetworkTransform, crop_like, pad_to_fit
from pmdg.transforms.networks.weights import PublishedNetwork

_RESIDUAL_BLOCKS = [f"{number:02}" for number in range(4, 12)]
_SMALLEST_SIDE = 8  # Reflection needs two pixels at a quarter of the size.


class _InstanceNorm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(channels))
        self.shift = nn.Parameter(torch.zeros(channels))

    def forward(self, features: Tensor) -> Tensor:
        # With so small an epsilon, the variance must come from centred float32 values.
        centred = features.to(torch.float32, copy=True)
        centred -= centred.mean((2, 3), keepdim=True)
        variance = centred.square().mean((2, 3), keepdim=True)
        gain = self.scale.view(-1, 1, 1) * (variance + 1e-9).rsqrt()
        return centred.mul_(gain).add_(self.shift.view(-1, 1, 1)).to(features.dtype)


def _reflecting(inputs: int, outputs: int, size: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, padding_mode="reflect")


class Generator(nn.ModuleDict):
    """Input and output are BGR in [−1, 1]. Layer names match the published weight files."""

    def __init__(self) -> None:
        super().__init__()
        self["conv01_1"], self["in01_1"] = _reflecting(3, 64, 7), _InstanceNorm(64)
        for stage, width in (("02", 128), ("03", 256)):
            self[f"conv{stage}_1"] = nn.Conv2d(width // 2, width, 3, stride=2, padding=1)
            self[f"conv{stage}_2"] = nn.Conv2d(width, width, 3, padding=1)
            self[f"in{stage}_1"] = _InstanceNorm(width)
        for block in _RESIDUAL_BLOCKS:
            for layer in (f"{block}_1", f"{block}_2"):
                self[f"conv{layer}"], self[f"in{layer}"] = _reflecting(256, 256, 3), _InstanceNorm(256)
        for stage, norm, width in (("01", "in12_1", 128), ("02", "in13_1", 64)):
            self[f"deconv{stage}_1"] = nn.ConvTranspose2d(2 * width, width, 3, 2, padding=1, output_padding=1)
            self[f"deconv{stage}_2"] = nn.Conv2d(width, width, 3, padding=1)
            self[norm] = _InstanceNorm(width)
        self["deconv03_1"] = _reflecting(64, 3, 7)

    def forward(self, x: Tensor) -> Tensor:
        x = self._through(x, "conv01_1", "in01_1").relu_()
        x = self._through(x, "conv02_1", "conv02_2", "in02_1").relu_()
        x = self._through(x, "conv03_1", "conv03_2", "in03_1").relu_()
        for block in _RESIDUAL_BLOCKS:
            inner = self._through(x, f"conv{block}_1", f"in{block}_1").relu_()
            x = self._through(inner, f"conv{block}_2", f"in{block}_2").add_(x)
        x = self._through(x, "deconv01_1", "deconv01_2", "in12_1").relu_()
        x = self._through(x, "deconv02_1", "deconv02_2", "in13_1").relu_()
        return self["deconv03_1"](x).float().tanh_()

    def _through(self, x: Tensor, *layers: str) -> Tensor:
        for layer in layers:
            x = self[layer](x)
        return x


_SHA256_OF_STYLE = {
    "Hayao": "8ab0e492efb3b705487db38679e363dc8b1f016692913bbe100587d695a9e2b5",
    "Hosoda": "c666eea7700864d5972765cc43e926d900174648297bfef494006dc230fd1bf0",
    "Paprika": "0629352a54838e56a2ad7fca3e6e51e6889d4338c37469f9ddb43e5929ef9475",
    "Shinkai": "c3547f611e780e79aebde7f7bc2b6c278555d701620f125583d666351044c486",
}
GENERATORS = {
    style: PublishedNetwork(
        "CartoonGAN",
        Generator,
        f"{style}_net_G_float.pth",
        (
            f"http://vllab1.ucmerced.edu/~yli62/CartoonGAN/pytorch_pth/{style}_net_G_float.pth",
            "https://github.com/clibdev/CartoonGAN-Test-Pytorch-Torch/releases/latest/download/"
            f"cartoongan-{style.lower()}.pth",
        ),
        sha256,
        terms="It has no stated licence, and is reported to be trained on frames of commercial films.",
    )
    for style, sha256 in _SHA256_OF_STYLE.items()
}


@dataclass
class CartoonGAN(NetworkTransform):
    """The look of an animated film, by CartoonGAN (downloads 45 MB)."""

    title = "CartoonGAN"

    style: Literal["Hayao", "Hosoda", "Paprika", "Shinkai"] = "Hayao"
    weights: str | None = None
    """A .pth or .safetensors file, in place of the style's published one."""

    def is_at_hand(self) -> bool:
        return GENERATORS[self.style].is_at_hand(self.weights)

    def prepare(self) -> None:
        published = GENERATORS[self.style]
        self._generator = FrozenNetwork(published.load(published.file(self.weights)), self.precision)

    def batch_stage(self, images: Tensor, rng: np.random.Generator, rows: Rows) -> Tensor:
        return map_chunks(self._cartoonise, images)

    def _cartoonise(self, images: Tensor) -> Tensor:
        bgr = pad_to_fit(images, least=_SMALLEST_SIDE).flip(1)
        return crop_like((self._generator(2 * bgr - 1).flip(1) + 1) / 2, images)
