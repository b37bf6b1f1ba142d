"""A linear correction of the logits for one site, which assumes nothing about the site's class shares.

A shift adds an offset to each logit, and moves whole clusters of images across the boundaries. The offsets
are read from each logit's low values, which belong to other classes whether or not the class is there.
Then each image takes on what a ridge regression on all the other images says of it, a few times over.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from pmdg.features.ridge import LinearHead

_LOW_QUANTILE = 0.3
_CLEAR_LEAD = 7.0
"""Of a clear case, in calibrated logits."""
_GAIN, _PENALTY, _ROUNDS = 2 * _CLEAR_LEAD, 15.0, 3
_IMAGES_PER_CLASS_FOR_HALF_STRENGTH = 5
_LABEL_WEIGHT, _LABEL_PENALTY, _LABEL_INTERCEPT, _FEW_LABELS_PER_CLASS = 10.0, 0.5, 0.3, 2
# Where the model sees only a class or two, a real lack of classes cannot be told from an offset. There the
# offsets are left alone, and the observed shares are believed instead.
_NARROW_AND_BROAD_SITE = (1.5, 4.0)
_BELIEF_IN_SHARES = (0.7, 0.15)


@dataclass(frozen=True)
class Labels:
    rows: np.ndarray
    classes: np.ndarray


def strength_for(images: int, classes: int) -> float:
    return images / (images + _IMAGES_PER_CLASS_FOR_HALF_STRENGTH * classes)


def site_space(features: Tensor) -> tuple[Tensor, Tensor]:
    """The mean, and a scale that evens out the features' variances without raising the faintest too far."""
    variance = features.var(0, correction=0)
    return features.mean(0), (variance + variance.mean() / 2 + torch.finfo().eps).rsqrt()


def site_correction(features: Tensor, logits: Tensor, strength: float, labels: Labels) -> LinearHead:
    """What to add to the calibrated `logits`. `strength` runs from 0, for nothing, to 1."""
    count, classes = logits.shape
    mean, scale = site_space(features)
    rows = (features - mean) * scale
    kernel = rows @ rows.T
    typical = kernel.diagonal().mean().clamp_min(torch.finfo().eps)

    breadth = _effective_classes(logits)
    offsets = (
        logits.quantile(_LOW_QUANTILE, dim=0) * strength * np.interp(breadth, _NARROW_AND_BROAD_SITE, (0, 1))
    )
    bias = offsets.mean() - offsets
    belief = np.interp(breadth, _NARROW_AND_BROAD_SITE, _BELIEF_IN_SHARES)

    known, given = torch.from_numpy(labels.rows), one_hot(torch.from_numpy(labels.classes), classes).float()
    from_labels = _fit_to_labels(kernel[known][:, known] / typical, (logits + bias)[known], given)
    bias = bias + _LABEL_INTERCEPT * from_labels.sum(0)
    start = logits + bias + kernel[:, known] / typical @ from_labels

    penalties = torch.full([count], _PENALTY * count / features.shape[1]) * typical
    penalties[known] /= _LABEL_WEIGHT
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel + penalties.diag()))
    gain, present = _GAIN * strength, start
    for _ in range(_ROUNDS):
        probabilities = present.softmax(1).index_copy(0, known, given)
        shares = probabilities.mean(0)
        duals = inverse @ (probabilities - shares)
        # The closed form of leaving each image out, without which it would only confirm its own guess.
        from_others = probabilities - shares - duals / inverse.diagonal()[:, None]
        prior = belief * (shares - 1 / classes)
        present = start + gain * (from_others + prior)

    weight = (gain * duals.T @ rows + from_labels.T @ rows[known] / typical) * scale
    return LinearHead(weight, bias + gain * prior - weight @ mean)


def _fit_to_labels(kernel: Tensor, logits: Tensor, given: Tensor) -> Tensor:
    """The dual weights of a ridge regression, with an intercept, on what the `logits` miss of the labels."""
    count, classes = given.shape
    misses = _CLEAR_LEAD * (given - 1 / classes) - (logits - logits.mean(1, keepdim=True))
    duals = torch.linalg.solve(kernel + _LABEL_INTERCEPT + _LABEL_PENALTY * torch.eye(count), misses)
    # The first few labels are of atypical images, and fitting them outright costs accuracy on the rest.
    return duals * max(1 - _FEW_LABELS_PER_CLASS * classes / max(count, 1), 0)


def _effective_classes(logits: Tensor) -> float:
    """The perplexity of the predicted classes' shares."""
    shares = logits.argmax(1).bincount() / len(logits)
    return float(torch.special.entr(shares).sum().exp())
