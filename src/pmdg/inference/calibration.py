"""Temperature scaling (Guo et al. 2017): one divisor of the logits that makes confidences match accuracy."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pmdg.inference.scores import Score

CALIBRATION_IMAGES = 1024
"""For each source."""
_MOST_IMAGES = 4 * CALIBRATION_IMAGES
_CANDIDATES = torch.logspace(-1.5, 1.5, 121).tolist()


def calibrate(validation: Score) -> float:
    logits, labels = zip(*validation.sample[:: max(len(validation.sample) // _MOST_IMAGES, 1)], strict=True)
    return best_temperature(torch.from_numpy(np.stack(logits)), torch.tensor(labels))


def best_temperature(logits: Tensor, labels: Tensor) -> float:
    # As in Laplace's rule of succession, n right answers out of n do not justify certainty.
    smoothing = 1 / (len(labels) + 2)
    return min(
        _CANDIDATES, key=lambda each: cross_entropy(logits / each, labels, label_smoothing=smoothing).item()
    )
