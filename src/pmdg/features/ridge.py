"""Ridge regression from features to classes."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

# Of the features' total variance. With less, the head leans on faint directions that a shift upsets.
_PENALTY = 1 / 150
_LEAST_MARGIN = 0.1


class LinearHead(NamedTuple):
    weight: Tensor
    """C×F."""
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features, self.weight.T)


def ridge_head(
    features: Tensor, soft_labels: Tensor, weights: Tensor, nuisances: Tensor | None = None
) -> LinearHead:
    """Fits N×F `features` to N×C `soft_labels`, with a weight for each row.

    The squared change that each of `nuisances`, M×F, would make to the logits is penalised.
    The logits are 0 at the mean feature, and are rescaled so that the true class leads by 1 on average.
    """
    weights = weights / weights.sum()
    mean, shares = weights @ features, weights @ soft_labels
    root = weights.sqrt()[:, None]
    rows, wanted = (features - mean).mul_(root), (soft_labels - shares).mul_(root)
    tiny = torch.finfo(torch.float32).eps  # Identical images have no variance.
    penalty = _PENALTY * torch.linalg.vector_norm(rows).square().clamp_min(tiny)
    if nuisances is not None:
        rows, wanted = torch.cat([rows, nuisances]), pad(wanted, (0, 0, 0, len(nuisances)))

    if len(rows) < len(mean):  # The dual form is the smaller system.
        weight = rows.T @ _solve(rows @ rows.T, penalty, wanted)
    else:
        weight = _solve(rows.T @ rows, penalty, rows.T @ wanted)
    margin = (weight * (rows.T @ wanted)).sum() / wanted.square().sum().clamp_min(tiny)
    weight = weight / margin.clamp_min(_LEAST_MARGIN)
    return LinearHead(weight.T.contiguous(), -mean @ weight)


def _solve(gram: Tensor, penalty: Tensor, right_side: Tensor) -> Tensor:
    gram.diagonal().add_(penalty)
    return torch.cholesky_solve(right_side, torch.linalg.cholesky(gram))
