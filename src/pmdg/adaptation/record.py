"""What an adapted run records, and says in words."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pmdg.adaptation.adapting import Adaptation
from pmdg.adaptation.correction import Labels
from pmdg.config import FORMAT, Config
from pmdg.data import ImageSet
from pmdg.errors import PmdgError
from pmdg.evaluation.predictions import Scored
from pmdg.evaluation.scoring import own_splits
from pmdg.features.extractor import content_digests
from pmdg.inference.model import Model
from pmdg.inference.scores import Score, accuracies, measures_by_domain
from pmdg.results import Result
from pmdg.runs import Run


def score_seen_targets(
    model: Model, parent: Run, site: ImageSet, labels: Labels, logits: Tensor
) -> dict[str, Scored]:
    """The parent's targets that are the site, if its data is at hand, without the images that had labels."""
    if not parent.result["test"] or not Path(parent.config.data).exists():
        return {}
    try:
        targets = own_splits(model, parent).test
    except PmdgError:
        return {}
    rows = {digest: row for row, digest in enumerate(content_digests(site))}
    scored = {}
    for name, images in targets.items():
        places = np.array([rows.get(digest, -1) for digest in content_digests(images)])
        is_scored = places >= len(labels.rows)
        if (places >= 0).all() and is_scored.any():
            chosen = images.subset(is_scored)
            scored[name] = Scored(
                chosen, Score.of(logits[places[is_scored]], torch.from_numpy(chosen.labels))
            )
    return scored


def adapted_result(
    parent: Result,
    config: Config,
    adaptation: Adaptation,
    labels: Labels,
    scored: dict[str, Scored],
    seconds: float,
) -> dict[str, Any]:
    """The source's figures stay those of the parent, from before the adaptation."""
    scores, classes = {name: each.score for name, each in scored.items()}, parent["data"]["classes"]
    count, with_labels = len(adaptation.logits), len(labels.rows)
    inherited: dict[str, Any] = {name: value for name, value in parent.items() if name != "distillation"}
    measures = {
        name: {
            source: value
            for source, value in inherited.get(name, {}).items()
            if source in parent["validation"]
        }
        | own
        for name, own in measures_by_domain(scores, classes).items()
    }
    counts = {name: score.count for name, score in scores.items()}
    return (
        inherited
        | measures
        | {
            "format": FORMAT,
            "test": accuracies(scores),
            "per_class": parent["per_class"]
            | {"test": {name: each.per_class(classes) for name, each in scores.items()}},
            "robustness": None,
            "data": dict(parent["data"]) | {"images": parent["data"]["images"] | {"test": counts}},
            "config": parent["config"]
            | {"derived": config.derived, "adapted": "with labels" if with_labels else "without labels"},
            "saw_target": f"This model was adapted to {count:,} target images, {with_labels} with labels.",
            "adaptation": {
                "images": count,
                "labelled": with_labels,
                "distance": adaptation.distance,
                "few_images": adaptation.has_few_images,
                "no_shift": adaptation.has_no_shift,
                "changed_share": adaptation.changed_share,
                "estimated_accuracy_before": adaptation.confidence_before,
                "test_before": {name: parent["test"][name] for name in scores},
            },
            "seconds": round(seconds, 2),
        }
    )


def in_words(adaptation: dict[str, Any]) -> list[str]:
    lines = ["This run keeps no sample of its source, so the site's distance from it is unknown."]
    if adaptation["distance"] is not None:
        lines = [
            f"The site is {adaptation['distance']:.1f} times as far from the source as two halves of the "
            "source are from each other."
        ]
    if adaptation["no_shift"]:
        lines.append("That is no clear shift, so the model was changed little.")
    elif adaptation["few_images"]:
        lines.append(
            "These are few images for so many classes, so the model was changed little. More would help."
        )
    lines.append(f"Adapting changed the class of {adaptation['changed_share']:.0%} of the site's images.")
    lines.append(
        f"By its confidence, the model had about {adaptation['estimated_accuracy_before']:.0%} of them right "
        "before. That is a rough guess, and far too high where the model fails worst."
    )
    return lines
