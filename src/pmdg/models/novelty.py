"""The score `known`: how much an image is like one of the trained classes. Below 0 it gets no label."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pmdg.models.classifier import Classifier

_SCORE_OF_JUNK = -10.0


class Novelty(nn.Module):
    """The largest logit, plus the best match with a class's name.

    Neither measures the distance to the source's images, which would take a shift for a new class.
    """

    names: Tensor
    junk: Tensor
    junk_similarity: Tensor
    threshold: Tensor

    def __init__(self, names: Tensor, junk: Tensor, junk_similarity: Tensor, threshold: Tensor) -> None:
        """`names` is C×D, already weighted, for the first D features. `junk` is J×F, of unit length: the
        features of blank frames and noise. An image whose cosine to one exceeds `junk_similarity` is junk."""
        super().__init__()
        for name, tensor in {
            "names": names,
            "junk": junk,
            "junk_similarity": junk_similarity,
            "threshold": threshold,
        }.items():
            self.register_buffer(name, tensor)

    def forward(self, features: Tensor, calibrated_logits: Tensor) -> Tensor:
        known = self.familiarity(features, calibrated_logits) - self.threshold
        is_junk = self.likeness_to_junk(features) > self.junk_similarity
        return torch.where(is_junk, known.clamp(max=0) + _SCORE_OF_JUNK, known)

    def familiarity(self, features: Tensor, calibrated_logits: Tensor) -> Tensor:
        best_name = (features[:, : self.names.shape[1]] @ self.names.T).amax(1)
        return calibrated_logits.amax(1) - calibrated_logits.mean(1) + best_name

    def likeness_to_junk(self, features: Tensor) -> Tensor:
        return (normalize(features) @ self.junk.T).amax(1)


class WithKnown(nn.Module):
    """Maps images to N×(C + 1): the calibrated logits, then `known`."""

    def __init__(self, classifier: Classifier, novelty: Novelty, temperature: float) -> None:
        super().__init__()
        self.classifier, self.novelty, self.temperature = classifier, novelty, temperature

    def forward(self, images: Tensor) -> Tensor:
        features = self.classifier.features(images)
        logits = self.classifier.head(features) / self.temperature
        return torch.cat([logits, self.novelty(features, logits)[:, None]], 1)
