"""Where in an image a classifier finds its evidence, from one forward and one short backward pass.

This is a class activation map in its element-wise form: gradient times activation, in a late layer. Gradients
at the pixels would suit any network, but those of a pretrained ViT are mostly noise.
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
            activations = _by_place(output, tap.axis)
            if len(activations) < _LEAST_SIDE:
                continue
            gradient = _by_place(torch.autograd.grad(lead, output, retain_graph=True)[0], tap.axis)
            # To first order, what the lead would lose if a place had the image's mean activation.
            heat = (gradient * (activations - activations.mean((0, 1)))).sum(2)
            if heat.max() > 0:  # The last patches do not reach a head on the class token.
                return _scaled(heat.relu())

        sensitivity = torch.autograd.grad(lead, images)[0].abs().sum(1).cpu()
        heat = adaptive_avg_pool2d(sensitivity, _SIDE_OF_A_MAP_OF_PIXELS)[0]
        return _scaled(heat - heat.min())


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
    return (heat / heat.max()).nan_to_num().numpy()
