"""Changes a model's last layer for a site."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pmdg.adaptation.correction import Labels, site_correction, strength_for
from pmdg.adaptation.site import distance_from_source, worth_labelling
from pmdg.inference.model import Model

# Samples of the source itself lie at about 1.
_NO_SHIFT, _CLEAR_SHIFT = 1.3, 2.0
_LABELS_PER_CLASS, _IMAGES_WORTH_A_LABEL = 2, 5
_TEMPERATURES = torch.logspace(-1, 1, 81)


@dataclass(frozen=True)
class Adaptation:
    distance: float | None
    has_few_images: bool
    has_no_shift: bool
    confidence_before: float
    """The unadapted model's mean confidence, which estimates its accuracy at the site."""
    changed_share: float
    worth_labelling: list[int]
    logits: Tensor
    """Of the site's images, adapted and calibrated."""


@torch.no_grad()
def adapt_head(model: Model, features: Tensor, labels: Labels, source: Tensor | None) -> Adaptation:
    """Changes `model` in place. `features` are its backbone's, of the site. `source` has the source's."""
    classifier, count = model.classifier, len(features)
    distance = None if source is None else distance_from_source(source, features)
    by_count = strength_for(count + _IMAGES_WORTH_A_LABEL * len(labels.rows), len(model.classes))
    by_shift = (
        1.0
        if distance is None or len(labels.rows)
        else float(np.interp(distance, (_NO_SHIFT, _CLEAR_SHIFT), (0, 1)))
    )

    features = classifier.activation(features.to(model.device))
    layers: list[Any] = (
        list(classifier.head) if isinstance(classifier.head, nn.Sequential) else [classifier.head]
    )
    *hidden, layer = layers
    inputs = nn.Sequential(*hidden)(classifier.with_batch_mean(features))
    before = (layer(inputs) / model.temperature).cpu()
    correction = site_correction(inputs.cpu(), before, by_count * by_shift, labels)
    layer.weight += model.temperature * correction.weight.to(model.device)
    layer.bias += model.temperature * correction.bias.to(model.device)
    after = before + correction(inputs.cpu())
    to_label = worth_labelling(inputs.cpu(), after, _LABELS_PER_CLASS * len(model.classes), labels.rows)

    # Agreeing with its own guesses is no reason for the model to be surer than it was.
    confidence = _mean_confidence(before)
    cooling = float(min(_TEMPERATURES, key=lambda each: abs(_mean_confidence(after / each) - confidence)))
    model.temperature *= cooling
    after /= cooling
    if model.novelty:
        _keep_rejected_share(model, features, before, after)
    changed = float((before.argmax(1) != after.argmax(1)).float().mean())
    return Adaptation(distance, by_count < 0.5, by_shift < 0.5, confidence, changed, to_label, after)


def _mean_confidence(logits: Tensor) -> float:
    return float(logits.softmax(1).amax(1).mean())


def _keep_rejected_share(model: Model, features: Tensor, before: Tensor, after: Tensor) -> None:
    """Moves the threshold with the scores, as nobody knows how many of the site's images are unknown."""
    assert model.novelty
    old, new = (
        model.novelty.familiarity(features, each.to(model.device)).sort().values.cpu()
        for each in (before, after)
    )
    model.novelty.threshold += float(np.interp(model.novelty.threshold.item(), old, new - old))
