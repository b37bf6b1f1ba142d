"""Puts the closed-form head into a classifier.

Fine-tuning from it does not begin by distorting good features (Kumar et al. 2022, arXiv 2202.10054).
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from pmdg.features.head import Fit, HeadProblem
from pmdg.features.ridge import LinearHead
from pmdg.models.classifier import Classifier

# The probability that a typical training image gives its class, which leaves fine-tuning a gradient.
_CONFIDENCE = 0.9


@torch.no_grad()
def start_from_closed_form(classifier: Classifier, problem: HeadProblem, allowed: np.ndarray) -> Fit:
    """Fits the head's last layer to the `allowed` images, whatever lies between it and the backbone."""
    if between := layers_before_head(classifier):
        device = _last_layer(classifier).weight.device
        domains = [
            replace(each, features=between(each.features.to(device)).cpu()) for each in problem.domains
        ]
        problem = replace(problem, domains=domains, names=None)
    fit = problem.fit(allowed)
    scale = math.log(_CONFIDENCE / (1 - _CONFIDENCE) * (problem.num_classes - 1))
    set_head(classifier, LinearHead(scale * fit.head.weight, scale * fit.head.bias))
    return fit


def layers_before_head(classifier: Classifier) -> nn.Sequential:
    """Between the backbone and the last layer. It is empty for most algorithms."""
    hidden = list(classifier.head)[:-1] if isinstance(classifier.head, nn.Sequential) else []
    layers = [classifier.activation, *hidden]
    return nn.Sequential(*(layer for layer in layers if not isinstance(layer, nn.Identity)))


@torch.no_grad()
def set_head(classifier: Classifier, head: LinearHead) -> None:
    layer = _last_layer(classifier)
    # MTL's head also takes the batch's mean features, which start with no weight.
    layer.weight.copy_(nn.functional.pad(head.weight, (0, layer.in_features - head.weight.shape[1])))
    layer.bias.copy_(head.bias)


def _last_layer(classifier: Classifier) -> nn.Linear:
    *_, layer = (each for each in classifier.head.modules() if isinstance(each, nn.Linear))
    return layer
