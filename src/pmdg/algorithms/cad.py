"""The contrastive adversarial domain bottleneck, plain and conditional (Ruan et al. 2022)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pmdg.algorithms import Choice, Hparam, Loss, Objective, Outputs

_BASE_TEMPERATURE = 0.07


class CAD(Objective):
    """Asks that an image's neighbours in feature space do not give away its domain."""

    paper = "Ruan et al. 2022, arXiv 2201.00057"
    useful_domains = 2
    needs_images = "CAD's penalty trains only the backbone, so without that it is plain ERM"

    lmbda = Hparam(0.1, Choice(1e-4, 1e-3, 0.01, 0.1, 1, 10, 100))
    temperature = Hparam(0.1, Choice(0.05, 0.1), above=0)
    is_normalized = Hparam(False)
    is_flipped = Hparam(True)

    def neighbours(self, classmates: Tensor, others: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """For each row, all rows that it is compared with, and those of the `wanted` domains."""
        return others, wanted

    def forward(self, out: Outputs) -> Loss:
        features = normalize(out.features) if self.is_normalized else out.features
        others = ~torch.eye(len(features), dtype=torch.bool, device=features.device)
        similarities = features @ features.T / self.temperature * others
        classmates = (out.labels[:, None] == out.labels) & others
        wanted = (out.domains[:, None] == out.domains) != self.is_flipped
        compared, chosen = self.neighbours(classmates, others, wanted)
        counts = classmates.any(1) & chosen.any(1)

        def log_mass(members: Tensor) -> Tensor:
            # Rows that do not count keep all their entries, since logsumexp over nothing has a NaN gradient.
            return similarities.masked_fill(~members & counts[:, None], -torch.inf).logsumexp(1)

        log_shares = log_mass(chosen) - log_mass(compared)
        scale = (-1 if self.is_flipped else 1) * self.temperature / _BASE_TEMPERATURE
        bottleneck = scale * log_shares.where(counts, 0).sum() / counts.sum().clamp_min(1)
        loss = out.cross_entropy + self.lmbda * bottleneck
        return Loss(loss, total_loss=loss, clf_loss=out.cross_entropy, bn_loss=bottleneck)


class CondCAD(CAD):
    """CAD among the images of each class."""

    needs_images = "CondCAD's penalty trains only the backbone, so without that it is plain ERM"

    def neighbours(self, classmates: Tensor, others: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        return classmates, classmates & wanted
