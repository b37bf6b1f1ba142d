"""Any timm network as a map from unit-range images to float features."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import timm
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from timm.layers import PatchEmbed
from timm.models import ResNet
from torch import Tensor, nn

from pmdg.errors import PmdgError, match_name
from pmdg.models.batch_norm import live_batch_norms
from pmdg.models.featurizer import Featurizer, Tap, recorded_outputs


@dataclass(frozen=True)
class BackboneSpec:
    name: str
    image_size: int
    pretrained: bool = True
    freeze_bn: bool = False
    bfloat16: bool = False


class Backbone(Featurizer):
    """Normalises with the network's own statistics, and confines bfloat16 to the network.

    `extra_channels` follow red, green and blue, and are not normalised. With `keep_head` the output is
    that of the published classifier: logits instead of features.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: BackboneSpec, extra_channels: int = 0, keep_head: bool = False) -> None:
        super().__init__()
        self.spec, self.freeze_bn = spec, spec.freeze_bn
        self._compiled: Callable[[Tensor], Tensor] | None = None
        channels = 3 + extra_channels
        with _refusing_image_size(spec):
            network = create_network(spec, num_classes=None if keep_head else 0, in_chans=channels)
        self.network = network.to(memory_format=torch.channels_last)
        self.is_transformer = _cuts_patches(network)
        for name, neutral in (("mean", 0.0), ("std", 1.0)):
            values = [*network.pretrained_cfg[name], *[neutral] * extra_channels]
            self.register_buffer(name, torch.tensor(values).view(1, -1, 1, 1))
        if extra_channels and spec.pretrained:
            # timm repeats the colour filters, and scales all of them down.
            _scale_stem(network, channels / 3)
        with _refusing_image_size(spec), _dropping_idle_strides(network):
            self.num_features = self._probe().shape[1]

    def forward(self, images: Tensor) -> Tensor:
        # Evaluation has batches of many sizes, each of which would be compiled anew.
        network = (
            self._compiled if self._compiled and self.training and torch.is_grad_enabled() else self.network
        )
        try:
            with self.precision():
                return network(self._normalised(images)).to(images.dtype)
        except ValueError as error:
            if len(images) > 1 or not live_batch_norms(self):
                raise
            raise PmdgError(
                f"BatchNorm in {self.spec.name} cannot train on one image at a time. "
                "Raise --batch-size or --image-size, or add --freeze-bn."
            ) from error

    def compile_for_training(self) -> None:
        self._compiled = torch.compile(self.network.forward, dynamic=False)

    def precision(self) -> torch.autocast:
        if not self.spec.bfloat16:
            return torch.autocast("cpu", enabled=False)
        return torch.autocast(self.mean.device.type, torch.bfloat16)

    def taps(self) -> list[Tap]:
        """The stem and each stage; for a plain transformer, the patches and each quarter of its blocks."""
        network = self.network
        is_plain_transformer = self.is_transformer and hasattr(network, "blocks")
        if is_plain_transformer:
            ends = sorted({math.ceil(len(network.blocks) * quarter / 4) for quarter in (1, 2, 3, 4)})
            modules = [network.patch_embed, *(network.blocks[end - 1] for end in ends)]
        elif isinstance(network, ResNet):
            modules = [network.maxpool, network.layer1, network.layer2, network.layer3, network.layer4]
        else:
            stages = getattr(network, "feature_info", [])
            modules = [network.get_submodule(stage["module"]) for stage in stages]

        with recorded_outputs(modules) as maps:
            self._probe()
        if not maps or len(maps) != len(modules) or not all(isinstance(each, Tensor) for each in maps):
            raise PmdgError(
                f"{self.spec.name} does not expose its inner feature maps. Try a ResNet or a ViT."
            )
        channels_last = is_plain_transformer or getattr(network, "output_fmt", "NCHW") == "NHWC"
        axes = [1 if each.ndim == 4 and not channels_last else each.ndim - 1 for each in maps]
        return [Tap(m, each.shape[axis], axis) for m, each, axis in zip(modules, maps, axes, strict=True)]

    def remarks(self) -> Iterator[str]:
        patches = getattr(self.network, "patch_embed", None)
        if isinstance(patches, PatchEmbed) and not patches.dynamic_img_pad:
            side = patches.patch_size[0]
            if unseen := self.spec.image_size % side:
                yield (
                    f"{self.spec.name} cuts images into patches of {side} pixels, so it never sees the last "
                    f"{unseen} rows and columns. An image size of {self.spec.image_size - unseen} fits."
                )

    def _normalised(self, images: Tensor) -> Tensor:
        dtype = torch.bfloat16 if self.spec.bfloat16 else images.dtype
        normalised = torch.addcmul(-self.mean / self.std, images, 1 / self.std)
        return normalised.to(dtype, memory_format=torch.channels_last)

    @torch.no_grad()
    def _probe(self) -> Tensor:
        """Runs one blank image, because timm's declared widths do not hold for every family."""
        was_training = self.training
        self.eval()
        features = self.network(self.mean.expand(-1, -1, self.spec.image_size, self.spec.image_size))
        self.train(was_training)
        return features


@cache
def full_backbone_name(name: str, pretrained: bool) -> str:
    """`name` with the tag of its weights, because a bare name changes meaning between timm releases."""
    architecture, _, tag = name.lower().partition(".")
    architecture = match_name(architecture, timm.list_models(), "backbone")
    published = timm.list_models(f"{architecture}.*", pretrained=True)
    if tag:
        return match_name(f"{architecture}.{tag}", published, "backbone")
    if not pretrained:
        return architecture
    default = timm.get_pretrained_cfg(architecture)
    if not published or default is None:
        raise PmdgError(f"timm has no published weights for {architecture}. Add --no-pretrained.")
    return f"{architecture}.{default.tag}"


@cache
def is_transformer(name: str) -> bool:
    with torch.device("meta"):
        return _cuts_patches(timm.create_model(name.partition(".")[0]))


def _cuts_patches(network: nn.Module) -> bool:
    return hasattr(network, "patch_embed")


def create_network(spec: BackboneSpec, **options: Any) -> Any:
    published = timm.get_pretrained_cfg(spec.name)
    if published is not None and published.fixed_input_size:
        options["img_size"] = spec.image_size  # timm then resamples a transformer's position embeddings.
    try:
        return timm.create_model(spec.name, pretrained=spec.pretrained, **options)
    except LocalEntryNotFoundError as error:
        raise PmdgError(
            f"The weights of {spec.name} are not in the cache, and Hugging Face cannot be reached. "
            "Connect, point HF_HOME at a cache that holds them, or add --no-pretrained."
        ) from error
    except OSError as error:
        reason = inspect.cleandoc(str(error)).partition("\n")[0]
        raise PmdgError(f"Cannot get the weights of {spec.name} from Hugging Face: {reason}") from error


@contextmanager
def _refusing_image_size(spec: BackboneSpec) -> Iterator[None]:
    try:
        yield
    except (AssertionError, RuntimeError, ValueError, ZeroDivisionError) as error:
        published = timm.get_pretrained_cfg(spec.name)
        if published and published.input_size[-1] == spec.image_size:
            raise
        advice = f" It was made for {published.input_size[-1]}." if published else ""
        if isinstance(error, AssertionError) and str(error):  # timm's own checks say what would fit.
            advice += f" timm says: {error}"
        raise PmdgError(f"{spec.name} cannot take images of {spec.image_size} pixels.{advice}") from error


@contextmanager
def _dropping_idle_strides(network: nn.Module) -> Iterator[None]:
    """Gives stride 1 to each convolution that meets a single pixel in the block, which changes no result.

    With a larger stride there, oneDNN leaves garbage in the bfloat16 gradient of the weights.
    """

    def drop(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        if inputs[0].shape[-2:] == (1, 1) and 2 * layer.padding[0] < layer.kernel_size[0]:
            layer.stride = (1, 1)

    strided = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.stride[0] > 1]
    with ExitStack() as hooks:
        for layer in strided:
            hooks.enter_context(layer.register_forward_pre_hook(drop))
        yield


@torch.no_grad()
def _scale_stem(network: Any, factor: float) -> None:
    names = network.pretrained_cfg["first_conv"]
    for name in [names] if isinstance(names, str) else names:
        network.get_submodule(name).weight.mul_(factor)
