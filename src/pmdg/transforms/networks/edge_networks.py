"""Two edge detectors built from the same blocks. Layer names match the published weight files.

Soria et al., "Dense Extreme Inception Network for Edge Detection", Pattern Recognition 2023.
Soria et al., "Tiny and Efficient Model for the Edge Detection Generalization", ICCV Workshops 2023.

Both map centred BGR bytes to logits: one channel for each side output, then the fused one.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d


class Smish(nn.Module):
    """x·tanh(ln(1 + sigmoid x))."""

    def forward(self, x: Tensor) -> Tensor:
        # tanh(ln u) = 1 − 2/(u² + 1), which spares two slow functions. bfloat16 would lose the digits.
        squared = x.to(torch.float32, copy=True).sigmoid_().add_(1).square_()
        return torch.addcdiv(x, x, squared.add_(1), value=-2).to(x.dtype)


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def _pool(x: Tensor) -> Tensor:
    return max_pool2d(x, 3, stride=2, padding=1)


class _DenseBlock(nn.ModuleDict):
    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        for layer in self.values():
            x = layer(x).add_(skip).mul_(0.5)
        return x


@dataclass(frozen=True)
class _Blocks:
    activation: Callable[[], nn.Module]
    norm: Callable[[int], nn.Module]

    def single(self, inputs: int, outputs: int, stride: int = 1) -> nn.Module:
        return _named(conv=nn.Conv2d(inputs, outputs, 1, stride), bn=self.norm(outputs))

    def double(self, inputs: int, middle: int, outputs: int, stride: int = 1) -> nn.Module:
        return _named(
            conv1=nn.Conv2d(inputs, middle, 3, stride, padding=1),
            bn1=self.norm(middle),
            act=self.activation(),
            conv2=nn.Conv2d(middle, outputs, 3, padding=1),
            bn2=self.norm(outputs),
        )

    def dense(self, depth: int, inputs: int, outputs: int) -> nn.Module:
        block = _DenseBlock()
        for number in range(1, depth + 1):
            block[f"denselayer{number}"] = _named(
                act1=self.activation(),
                conv1=nn.Conv2d(inputs if number == 1 else outputs, outputs, 3, padding=2),
                norm1=self.norm(outputs),
                act2=self.activation(),
                conv2=nn.Conv2d(outputs, outputs, 3),
                norm2=self.norm(outputs),
            )
        return block

    def up(self, inputs: int, doublings: int) -> nn.Module:
        layers: list[nn.Module] = []
        kernel = 2**doublings
        for width in [16] * (doublings - 1) + [1]:
            enlarge = nn.ConvTranspose2d(width, width, kernel, stride=2, padding=kernel // 2 - 1)
            layers += [nn.Conv2d(inputs, width, 1), self.activation(), enlarge]
            inputs = width
        return _named(features=nn.Sequential(*layers))


class _EdgeNetwork(nn.Module):
    """The first three blocks and the side outputs, which the two detectors have in common."""

    block_cat: nn.Module

    def __init__(
        self, blocks: _Blocks, stem: int, widths: Sequence[int], doublings: Sequence[int], dense_depth: int
    ) -> None:
        super().__init__()
        first, second, third = widths[:3]
        self.activation = blocks.activation()
        self.block_1 = blocks.double(3, stem, first, stride=2)
        self.block_2 = blocks.double(first, second, second)
        self.side_1 = blocks.single(first, second, stride=2)
        self.pre_dense_3 = blocks.single(second, third)
        self.dblock_3 = blocks.dense(dense_depth, second, third)
        for number, (width, count) in enumerate(zip(widths, doublings, strict=True), start=1):
            self.add_module(f"up_block_{number}", blocks.up(width, count))

    def forward(self, x: Tensor) -> Tensor:
        block1 = self.activation(self.block_1(x))
        block2 = self.block_2(block1)
        pooled2 = _pool(block2)
        joined2 = pooled2 + self.side_1(block1)
        block3 = self.dblock_3(joined2, self.pre_dense_3(pooled2))

        blocks = [block1, block2, block3, *self.deeper_blocks(pooled2, joined2, block3)]
        sides = [self.get_submodule(f"up_block_{number}")(block) for number, block in enumerate(blocks, 1)]
        return torch.cat([*sides, self.block_cat(torch.cat(sides, 1))], 1)

    def deeper_blocks(self, pooled2: Tensor, joined2: Tensor, block3: Tensor) -> list[Tensor]:
        return []


class DexiNedNetwork(_EdgeNetwork):
    """The input's sides must be multiples of 16."""

    def __init__(self) -> None:
        blocks = _Blocks(nn.ReLU, nn.BatchNorm2d)
        super().__init__(blocks, 32, (64, 128, 256, 512, 512, 256), (1, 1, 2, 3, 4, 4), dense_depth=2)
        self.side_2 = blocks.single(128, 256, stride=2)
        self.side_3 = blocks.single(256, 512, stride=2)
        self.side_4 = blocks.single(512, 512)
        self.pre_dense_2 = blocks.single(128, 256, stride=2)
        self.pre_dense_4 = blocks.single(256, 512)
        self.pre_dense_5 = blocks.single(512, 512)
        self.pre_dense_6 = blocks.single(512, 256)
        self.dblock_4 = blocks.dense(3, 256, 512)
        self.dblock_5 = blocks.dense(3, 512, 512)
        self.dblock_6 = blocks.dense(3, 512, 256)
        self.block_cat = _named(conv=nn.Conv2d(6, 1, 1))

    def deeper_blocks(self, pooled2: Tensor, joined2: Tensor, block3: Tensor) -> list[Tensor]:
        pooled3 = _pool(block3)
        joined3 = pooled3 + self.side_2(joined2)
        block4 = self.dblock_4(joined3, self.pre_dense_4(pooled3 + self.pre_dense_2(pooled2)))
        pooled4 = _pool(block4)
        joined4 = pooled4 + self.side_3(joined3)
        block5 = self.dblock_5(joined4, self.pre_dense_5(pooled4))
        block6 = self.dblock_6(block5 + self.side_4(joined4), self.pre_dense_6(block5))
        return [block4, block5, block6]


class _DoubleFusion(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.DWconv1 = nn.Conv2d(3, 24, 3, padding=1, groups=3)
        self.DWconv2 = nn.Conv2d(24, 24, 3, padding=1, groups=24)
        self.smish = Smish()

    def forward(self, sides: Tensor) -> Tensor:
        first = self.DWconv1(self.smish(sides))
        second = self.DWconv2(self.smish(first))
        return self.smish(second.add_(first).sum(1, keepdim=True))


class TEEDNetwork(_EdgeNetwork):
    """The input's sides must be multiples of 4."""

    def __init__(self) -> None:
        super().__init__(_Blocks(Smish, nn.Identity), 16, (16, 32, 48), (1, 1, 2), dense_depth=1)
        self.block_cat = _DoubleFusion()
