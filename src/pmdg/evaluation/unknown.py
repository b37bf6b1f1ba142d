"""How well a model's score `known` tells its own classes from others."""

import numpy as np

from pmdg.data import ImageSet
from pmdg.inference.predictor import Predictor
from pmdg.inference.scores import Score, auroc


def score_with_unknown(
    model: Predictor, images: ImageSet, unknown: ImageSet
) -> tuple[Score, dict[str, float]]:
    """The score on the model's own classes, and the measures of abstention."""
    outputs, others = (model.logits_of(each, abstain=True) for each in (images, unknown))
    known, of_unknown = outputs[:, -1], others[:, -1]
    return Score.of_arrays(outputs[:, :-1], images.labels), {
        "images": len(unknown),
        "auroc": auroc(of_unknown, known),
        "known_rejected": float(np.mean(known < 0)),
        "unknown_rejected": float(np.mean(of_unknown < 0)),
    }
