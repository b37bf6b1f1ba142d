"""Pictures whose label and prediction differ: the most confident mistakes, and suspected labels."""

from collections.abc import Sequence
from typing import NamedTuple

from pmdg.features.suspects import Suspects, held_out_suspects
from pmdg.inference.model import Model
from pmdg.inference.predictor import Predictor
from pmdg.page.attribution import Attribution
from pmdg.page.figures import ScoredDomain
from pmdg.page.pictures import LARGE, Picture, data_address, highlighted, picture
from pmdg.progress import say

_MISTAKES, _SUSPECTS = 12, 24


class Disagreement(NamedTuple):
    picture: Picture
    label: str
    predicted: str
    confidence: float
    evidence: str | None = None
    """The address of the picture with the places that the model looked at."""


def suspected_labels(suspects: Suspects, classes: Sequence[str], most: int = _SUSPECTS) -> list[Disagreement]:
    return [
        Disagreement(
            picture(suspects.images, row, LARGE),
            classes[suspects.images.labels[row]],
            classes[suspects.predictions[row]],
            float(suspects.confidences[row]),
        )
        for row in range(min(most, len(suspects)))
    ]


def confident_mistakes(model: Predictor, domain: ScoredDomain, most_explained: int) -> list[Disagreement]:
    wrong = held_out_suspects(domain.images, domain.score)
    mistakes = suspected_labels(wrong, model.classes, _MISTAKES)
    # An exported model has no gradients, and ARM and MTL would answer differently for an image on its own.
    if not mistakes or not isinstance(model, Model) or model.depends_on_batch:
        return mistakes
    attribution = Attribution(model)
    for row, mistake in enumerate(mistakes[:most_explained]):
        if mistake.picture.address:
            framed = model.framing(wrong.images[row])
            try:
                heat = attribution.evidence(framed, wrong.predictions[row], wrong.images.labels[row])
            except RuntimeError as error:  # A user's network need not have gradients.
                say(f"The page cannot show where the model looked: {error}")
                break
            mistakes[row] = mistake._replace(
                picture=Picture(data_address(framed, LARGE), mistake.picture.path),
                evidence=data_address(highlighted(framed, heat), LARGE),
            )
    return mistakes
