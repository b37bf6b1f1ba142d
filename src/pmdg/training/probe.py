"""Fits the head to the frozen backbone, so that fine-tuning does not begin by distorting good features.

The idea is Kumar et al. 2022, arXiv 2202.10054. The fit is a ridge regression, which needs only sums over
the images: memory does not grow with their number, and the ranks add theirs up.
"""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from pmdg.algorithms import Minibatch
from pmdg.models.classifier import Classifier
from pmdg.runtime.ranks import Ranks

# In units of the features' mean variance. Weaker, the head leans on faint directions that a shift upsets.
_SHRINKAGE = 5.0
# The probability that a typical training image gives its class, which leaves fine-tuning a gradient.
_CONFIDENCE = 0.9


@torch.no_grad()
def fit_head(classifier: Classifier, batches: Iterable[Minibatch], ranks: Ranks) -> None:
    """Replaces the weights of the head's last layer."""
    *_, layer = (each for each in classifier.head.modules() if isinstance(each, nn.Linear))

    def examples() -> Iterator[tuple[Tensor, Tensor]]:
        inputs: list[Tensor] = []
        with layer.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
            for batch in batches:
                classifier(batch.images)
                yield inputs.pop(), batch.targets

    weight, bias = ridge_classifier(examples(), ranks)
    layer.weight.copy_(weight)
    layer.bias.copy_(bias)


def ridge_classifier(examples: Iterable[tuple[Tensor, Tensor]], ranks: Ranks) -> tuple[Tensor, Tensor]:
    """The weight C×F and bias C for batches of features N×F and class probabilities N×C."""
    gram, cross = (ranks.sum(moment).cpu().double() for moment in _moments(examples))
    count = gram[-1, -1]
    mean, shares = gram[-1, :-1] / count, cross[-1] / count
    covariance = gram[:-1, :-1] / count - mean.outer(mean)
    with_classes = cross[:-1] / count - mean.outer(shares)

    tiny = torch.finfo(torch.float32).eps  # Identical images have no variance.
    ridge = _SHRINKAGE * covariance.diagonal().mean().clamp_min(tiny)
    weight = torch.linalg.solve(covariance + ridge * torch.eye(len(mean)), with_classes)
    # The regression aims at a lead of 1 for the true class, and its shrinkage falls short of that.
    lead = (weight * with_classes).sum() / (shares * (1 - shares)).sum().clamp_min(tiny)
    weight *= math.log(_CONFIDENCE / (1 - _CONFIDENCE) * (len(shares) - 1)) / lead.clamp_min(0.1)
    return weight.T.float(), (-mean @ weight).float()


def _moments(examples: Iterable[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """XᵀX and XᵀY, where X is the features with a column of ones."""
    gram = cross = torch.zeros(())
    for features, targets in examples:
        # Taking the means out of these sums cancels digits. Apple's GPUs have no float64.
        precise = torch.float32 if features.is_mps else torch.float64
        rows = nn.functional.pad(features.to(precise), (0, 1), value=1.0)
        gram, cross = gram + rows.T @ rows, cross + rows.T @ targets.to(precise)
    return gram, cross
