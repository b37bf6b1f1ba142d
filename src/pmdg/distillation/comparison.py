"""Teacher and student side by side, and what else a student's result says of its origin."""

import time
from statistics import median
from typing import Any

import numpy as np
import torch

from pmdg.distillation.lessons import Lessons
from pmdg.evaluation.predictions import Scored
from pmdg.inference.model import Model
from pmdg.inference.scores import Score
from pmdg.training.stages.finishing import scored_splits
from pmdg.training.work import Work

_WARM_UP_PASSES, _TIMED_PASSES = 2, 5


def compare(lessons: Lessons, work: Work) -> dict[str, Any]:
    """What `result["distillation"]` holds."""
    assert work.trained
    teacher, scored = lessons.teacher, scored_splits(work)
    domains = {
        name: _compare_on(name, split, students, lessons)
        for split, by_domain in scored.items()
        for name, students in by_domain.items()
    }
    return {
        "teacher": {"run": str(teacher.run.folder.absolute()), "fingerprint": teacher.fingerprint}
        | _describe(teacher.model, teacher.config.backbone),
        "student": _describe(work.trained.model, work.plan.config.backbone),
        "unlabelled_images": len(lessons.unlabelled.student) if lessons.unlabelled else 0,
        "geometry": lessons.geometry,
        "zero_shot_share": work.trained.share_of_start,
        "domains": domains,
    }


def what_was_seen(lessons: Lessons, targets: list[str]) -> str:
    """Sentences for `result["saw_target"]`. Empty if teacher and student know only the source."""
    sentences = []
    if inherited := lessons.teacher.result.get("saw_target"):
        sentences.append(f"Its teacher knew more than the source: {inherited}")
    if lessons.unlabelled:
        sentences.append(f"The student learnt from {len(lessons.unlabelled.student):,} unlabelled images.")
    for name in targets:
        images = lessons.scored[name].student
        if count := lessons.count_unlabelled(images):
            sentences.append(f"They include {count:,} of the {len(images):,} scored images of {name}.")
    return " ".join(sentences)


def _compare_on(name: str, split: str, students: Scored, lessons: Lessons) -> dict[str, Any]:
    images, result = lessons.scored[name], lessons.teacher.result
    teachers = Score.of(lessons.teacher.logits(images.teacher), torch.from_numpy(images.teacher.labels))
    # A student that looks at its whole batch has taken the images in another order.
    in_order = students.score.predictions[np.argsort(students.images.indices)]
    agrees = in_order == teachers.predictions[np.argsort(images.teacher.indices)]
    accuracy: float | None = teachers.accuracy
    balanced: float | None = teachers.balanced_accuracy
    if split == "validation":  # The teacher may have been fitted to these images since it was validated.
        accuracy = result["validation"].get(name)
        per_class = result["per_class"][split].get(name)
        balanced = float(np.mean(list(per_class.values()))) if per_class else None
    return {
        "split": split,
        "images": teachers.count,
        "given_unlabelled": lessons.count_unlabelled(images.student),
        "accuracy": {"teacher": accuracy, "student": students.score.accuracy},
        "balanced_accuracy": {"teacher": balanced, "student": students.score.balanced_accuracy},
        "agreement": float(agrees.mean()),
    }


def _describe(model: Model, backbone: str) -> dict[str, Any]:
    weights = model.classifier.state_dict().values()
    return {
        "backbone": backbone,
        "image_size": model.framing.size,
        "megabytes": round(sum(each.nbytes for each in weights) / 1e6, 2),
        "milliseconds": round(1000 * _seconds_for_one_image(model), 2),
    }


@torch.no_grad()
def _seconds_for_one_image(model: Model) -> float:
    image = torch.full((1, 3, model.framing.size, model.framing.size), 0.5, device=model.device)
    classifier, seconds = model.classifier.eval(), []
    for _ in range(_WARM_UP_PASSES + _TIMED_PASSES):
        started = time.perf_counter()
        classifier(image).cpu()  # The copy waits for a GPU.
        seconds.append(time.perf_counter() - started)
    return median(seconds[_WARM_UP_PASSES:])
