"""The closed-form head: ridge regression on the source and its pseudo-domains, plus the class names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pmdg.data.splitting.folds import stratified_folds
from pmdg.features.examples import Examples
from pmdg.features.names import NamePrior, name_prior
from pmdg.features.ridge import LinearHead, ridge_head

FOLDS = 5


class Fit(NamedTuple):
    head: LinearHead
    prior: NamePrior | None


@dataclass(frozen=True)
class HeadProblem:
    labels: np.ndarray
    """Of the pool's images."""
    num_classes: int
    domains: Sequence[Examples]
    """The source as it is, then its pseudo-domains, whose images must be among the source's."""
    names: Tensor | None = None
    class_balanced: bool = True
    consistency: float = 0.3
    """The weight of the squared difference between an image's logits in the source and in a pseudo-domain."""

    def fit(self, allowed: np.ndarray | None = None) -> Fit:
        """On the `allowed` images, a mask over the pool, or on all."""
        domains = [each if allowed is None else each.among(allowed) for each in self.domains]
        source = domains[0]
        # Pseudo-domains are sampled. Together they count at least as much as the source.
        boost = max(len(source) / max(sum(map(len, domains[1:])), 1), 1)
        weights = torch.cat([self._weights(each) * (1 if each is source else boost) for each in domains])
        features = torch.cat([each.features for each in domains])
        soft_labels = torch.cat([each.soft_labels(self.labels, self.num_classes) for each in domains])
        head = ridge_head(features, soft_labels, weights, self._nuisances(domains))
        if self.names is None:
            return Fit(head, None)
        centre = weights @ features / weights.sum()
        prior = name_prior(self.names, source.features, self.labels[source.rows], centre)
        return Fit(LinearHead(head.weight + prior.head.weight, head.bias + prior.head.bias), prior)

    def _nuisances(self, domains: Sequence[Examples]) -> Tensor | None:
        source, *views = domains
        if not (views and self.consistency):
            return None
        unmixed = [view.subset((view.shares[:, 0] == 1).numpy()) for view in views]
        moves = torch.cat([view.features - source.features_of(view.rows) for view in unmixed])
        return moves * (self.consistency / max(len(moves), 1)) ** 0.5

    def _weights(self, examples: Examples) -> Tensor:
        """Balanced within each domain, or a domain's look would stand for its commonest class."""
        if not self.class_balanced:
            return torch.ones(len(examples))
        _, places, counts = np.unique(self.labels[examples.rows], return_inverse=True, return_counts=True)
        return torch.from_numpy(len(examples) / max(len(counts), 1) / counts[places]).float()


class HeldOutHeads:
    """Gives each image the logits of a head that has seen neither it nor its group."""

    def __init__(self, problem: HeadProblem, folds: np.ndarray) -> None:
        """`folds` has a number for each image of the pool. Those with -1 are never held out."""
        self.folds, self._num_classes = folds, problem.num_classes
        self._heads = {
            fold: problem.fit(folds != fold).head for fold in np.unique(folds[folds >= 0]).tolist()
        }

    def logits(self, examples: Examples) -> Tensor:
        logits = torch.zeros(len(examples), self._num_classes)
        for fold, head in self._heads.items():
            held_out = self.folds[examples.rows] == fold
            logits[held_out] = head(examples.features[held_out])
        return logits


def cross_validation_folds(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Groups stay whole, unless that would leave a class with nothing to learn from."""
    folds = stratified_folds(labels, groups, FOLDS, seed)
    classes, spread = np.unique(np.unique(np.stack([labels, folds]), axis=1)[0], return_counts=True)
    in_one_fold = np.isin(labels, classes[spread == 1])
    if not in_one_fold.any():
        return folds
    return stratified_folds(labels, np.where(in_one_fold, -1 - np.arange(len(labels)), groups), FOLDS, seed)
