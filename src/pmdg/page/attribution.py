"""Where in an image a classifier finds its evidence, from one forward and one short backward pass.

This is a class activation map in its element-wise form: gradient times activation, in a late layer.
The pixels serve only where no layer does, because a pretrained ViT's gradients there are mostly noise.
"""

from contextlib import suppress
from math import isqrt

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from pmdg.errors import PmdgError
from pmdg.inference.model import Model
from pmdg.models.backbone import Backbone
from pmdg.models.featurizer import Tap, recorded_outputs

_LEAST_SIDE, _SIDE_OF_A_MAP_OF_PIXELS = 4, 14


class Attribution:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._taps: list[Tap] = []
        backbone = next((each for each in model.classifier.modules() if isinstance(each, Backbone)), None)
        if backbone:
            with suppress(PmdgError):  # A user's network need not name its layers.
                self._taps = _taps(backbone)

    @torch.enable_grad()
    def evidence(self, pixels: np.ndarray, predicted: int, label: int) -> np.ndarray:
        """For `predicted` over `label` in a framed image, as a coarse square map from 0 to 1."""
        images = torch.tensor(pixels, device=self._model.device).permute(2, 0, 1)[None].div(255)
        with recorded_outputs([tap.module for tap in self._taps]) as outputs:
            logits = self._model.classifier.eval()(images.requires_grad_())[0]
        lead = logits[predicted] - logits[label]

        for tap, output in reversed(list(zip(self._taps, outputs, strict=True))):
            if len(_by_place(output, tap.axis)) < _LEAST_SIDE:
                continue
            heat = _contributions(lead, output, tap.axis)
            if heat.max() > 0:  # The last patches do not reach a head on the class token.
                return _scaled(heat)
        return _scaled(
            adaptive_avg_pool2d(_contributions(lead, images, 1)[None], _SIDE_OF_A_MAP_OF_PIXELS)[0]
        )


def _contributions(lead: Tensor, layer: Tensor, channel_axis: int) -> Tensor:
    """To first order, what `lead` would lose if a place of `layer` had the image's mean activation."""
    activations = _by_place(layer, channel_axis)
    gradient = _by_place(torch.autograd.grad(lead, layer, retain_graph=True)[0], channel_axis)
    return (gradient * (activations - activations.mean((0, 1)))).sum(2)


def _taps(backbone: Backbone) -> list[Tap]:
    """The layers that may be used, in the order in which they run."""
    *earlier, last = backbone.taps()
    if backbone.is_transformer and hasattr(last.module, "norm1"):
        # What the last attention reads.
        return [*earlier, last._replace(module=last.module.get_submodule("norm1")), last]
    return [*earlier, last]


def _by_place(values: Tensor, channel_axis: int) -> Tensor:
    """One image's map or tokens as H×W×C."""
    values = values.detach().float().cpu().movedim(channel_axis, -1)[0]
    if values.ndim == 3:
        return values
    side = isqrt(len(values))
    return values[-side * side :].unflatten(0, (side, side))  # Class and register tokens come first.


def _scaled(heat: Tensor) -> np.ndarray:
    return (heat.relu() / heat.max()).nan_to_num().numpy()
