"""The model that training leaves behind. It needs no algorithm to load or to predict."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from pmdg import settings
from pmdg.models.context_net import ContextNet
from pmdg.models.featurizer import MakeFeaturizer
from pmdg.models.heads import make_head

_ACTIVATIONS = {"none": nn.Identity, "tanh": nn.Tanh, "relu": nn.ReLU, "sigmoid": nn.Sigmoid}


@dataclass(frozen=True)
class Layout:
    num_classes: int
    deep_head: bool = False
    activation: Literal["none", "tanh", "relu", "sigmoid"] = "none"
    """Applied to the features (URM)."""
    context_group: int = 0
    """Above 0, groups of so many images share a context map, which is one more input channel (ARM)."""
    append_batch_mean: bool = False
    """The head also sees the mean features of the batch (MTL)."""


class Classifier(nn.Module):
    """Maps unit-range images to float logits."""

    def __init__(self, layout: Layout, make_featurizer: MakeFeaturizer) -> None:
        super().__init__()
        self._layout = layout
        self.context = ContextNet(layout.context_group) if layout.context_group else None
        self.featurizer = make_featurizer(extra_channels=1) if layout.context_group else make_featurizer()
        self.activation: nn.Module = _ACTIVATIONS[layout.activation]()
        head_inputs = self.featurizer.num_features * (2 if layout.append_batch_mean else 1)
        self.head = make_head(head_inputs, layout.num_classes, layout.deep_head)

    @classmethod
    def from_layout(cls, layout: Mapping[str, Any], make_featurizer: MakeFeaturizer) -> Self:
        return cls(settings.build(Layout, layout, "part of a model"), make_featurizer)

    @property
    def layout(self) -> dict[str, Any]:
        return asdict(self._layout)

    @property
    def depends_on_batch(self) -> bool:
        """Whether an image's logits depend on the other images of its batch, even in evaluation mode."""
        return self.context is not None or self._layout.append_batch_mean

    def features(self, images: Tensor) -> Tensor:
        if self.context is not None:
            with self.featurizer.precision():
                maps = self.context(images)
            images = torch.cat([images, self.context.group_means(maps)], dim=1)
        return self.activation(self.featurizer(images))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.with_batch_mean(self.features(images)))

    def with_batch_mean(self, features: Tensor) -> Tensor:
        """What the head takes: the features, and for MTL their mean too."""
        if not self._layout.append_batch_mean:
            return features
        return torch.cat([features, features.mean(0).expand_as(features)], dim=1)

    def on(self, make_featurizer: MakeFeaturizer) -> Self:
        """This classifier's head behind another featurizer."""
        with torch.random.fork_rng(devices=[]):
            other = type(self)(self._layout, make_featurizer)
        other.head = self.head
        return other.eval()
