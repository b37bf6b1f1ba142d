"""Where in an image a classifier finds its evidence, from one forward and one backward pass."""

import numpy as np
import torch
from torch.nn.functional import adaptive_avg_pool2d

from pmdg.inference.model import Model

_CELLS = 14


def evidence(model: Model, pixels: np.ndarray, predicted: int, label: int) -> np.ndarray:
    images = torch.tensor(pixels, device=model.device).permute(2, 0, 1)[None].div(255).requires_grad_()
    with torch.enable_grad():
        logits = model.classifier.eval()(images)[0]
        [gradient] = torch.autograd.grad(logits[predicted] - logits[label], images)
    heat = adaptive_avg_pool2d(gradient[0].abs().sum(0, keepdim=True).float().cpu(), _CELLS)[0]
    heat -= heat.min()
    return (heat / heat.max().clamp_min(1e-30)).numpy()
