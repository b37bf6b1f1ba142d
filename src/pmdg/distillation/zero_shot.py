"""A head for the student from the names of the classes alone.

An ImageNet classifier knows what a thousand things look like in photographs, and the teacher's text tower
knows how their names relate to the classes. A head made of both owes nothing to the source's style.
"""

import numpy as np
import timm
import torch
from timm.data import ImageNetInfo
from torch import Tensor, nn
from torch.nn.functional import normalize

from pmdg.distillation.teacher import Teacher
from pmdg.features.names import embed_names, name_prior
from pmdg.features.ridge import LinearHead
from pmdg.inference.scores import Score
from pmdg.models.backbone import BackboneSpec
from pmdg.models.origins import TimmName, origin_of
from pmdg.results import beats_chance

_PROMPT = "a photo of a {}."
_PENALTY = 1.0
# Of each class's weights. It gives logits of about ±2, where SD's penalty keeps them.
_LENGTH = 0.6


def zero_shot_head(teacher: Teacher, student: BackboneSpec) -> LinearHead | None:
    """None unless the teacher goes by the class names, and the student is an ImageNet-1k classifier."""
    names = teacher.trusted_names
    if not names or (known_weights := imagenet_weights(student)) is None:
        return None
    tower = teacher.extractor.backbone.architecture.text_tower
    descriptions = ImageNetInfo().label_descriptions()
    known = embed_names(tower, [each.partition(",")[0] for each in descriptions], (_PROMPT,))
    weight = weights_for_names(embed_names(tower, names, (_PROMPT,)), known, known_weights)
    return LinearHead(weight, torch.zeros(len(weight)))


def fits(head: LinearHead, features: Tensor, labels: np.ndarray) -> bool:
    """Whether the source bears the names out, and the head beats guessing on it.

    A few names can pair up with their classes by luck, and a network that guesses is not worth returning to.
    """
    if not name_prior(head.weight, features, labels, features.mean(0)).trust:
        return False
    accuracy = Score.of_arrays(head(features).numpy(), labels).balanced_accuracy
    return beats_chance(accuracy, len(head.weight), len(labels))


def weights_for_names(names: Tensor, known: Tensor, known_weights: Tensor) -> Tensor:
    """C×F for the C×D `names`, by ridge regression from the K×D `known` names to their K×F weights."""
    centre = known.mean(0)
    known, names = normalize(known - centre), normalize(names - centre)
    gram = known.T @ known + _PENALTY * torch.eye(known.shape[1])
    weight = normalize(names @ torch.linalg.solve(gram, known.T @ known_weights))
    return _LENGTH * (weight - weight.mean(0))


def imagenet_weights(spec: BackboneSpec) -> Tensor | None:
    """Only timm's own names say what a network was trained on."""
    origin = origin_of(spec.name)
    published = timm.get_pretrained_cfg(spec.name) if spec.pretrained and type(origin) is TimmName else None
    if published is None or published.num_classes != ImageNetInfo().num_classes():
        return None
    with torch.random.fork_rng(devices=[]):
        network = origin.pretrained(spec.name, spec.image_size, channels=3, keep_head=True)
    head = network.get_classifier()  # type: ignore[operator]
    return head.weight.detach() if isinstance(head, nn.Linear) else None
