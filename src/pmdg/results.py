"""What `result.json` holds. docs/run-folder.md describes each key."""

from collections.abc import Collection
from math import sqrt
from typing import Any, NotRequired, TypedDict

ByDomain = dict[str, float]
_LEAST_LEAD, _CLEAR_LEAD = 0.2, 0.5
_LARGEST_BALANCED_RATIO = 1.5


class DataSummary(TypedDict):
    name: str
    domains: list[str]
    classes: list[str]
    fingerprint: str
    training_fingerprint: str
    images: dict[str, dict[str, int]]
    findings: dict[str, int]


class Result(TypedDict):
    """Format 1 lacks the keys that are not required."""

    format: int
    selection: str
    selected_step: int
    validation: ByDomain
    test: ByDomain
    per_class: dict[str, dict[str, dict[str, float]]]
    robustness: dict[str, Any] | None
    uses_target_knowledge: bool
    pseudo_domains: str
    data: DataSummary
    config: dict[str, Any]
    seconds: float
    versions: dict[str, str]
    hardware: dict[str, Any]
    balanced_accuracy: NotRequired[ByDomain]
    macro_f1: NotRequired[ByDomain]
    auroc: NotRequired[dict[str, float | None]]
    calibration_error: NotRequired[ByDomain]
    confusion: NotRequired[dict[str, dict[str, dict[str, int]]]]
    near_chance: NotRequired[bool]
    trained_on_validation: NotRequired[bool]
    trained: NotRequired[dict[str, Any]]
    candidates: NotRequired[list[dict[str, Any]]]
    class_names: NotRequired[dict[str, Any] | None]
    fingerprints: NotRequired[dict[str, str]]
    saw_target: NotRequired[str]
    adaptation: NotRequired[dict[str, Any]]
    distillation: NotRequired[dict[str, Any]]


def are_imbalanced(class_sizes: Collection[int]) -> bool:
    """Whether the classes differ so much in size that plain accuracy may mislead."""
    return max(class_sizes) > _LARGEST_BALANCED_RATIO * min(class_sizes)


def lead_over_chance(balanced_accuracy: float, classes: int) -> float:
    """0 at chance and 1 when every image is right."""
    return (balanced_accuracy - 1 / classes) / (1 - 1 / classes)


def beats_chance(balanced_accuracy: float, classes: int, images: int) -> bool:
    """Whether the lead over guessing, however small, is more than luck."""
    return lead_over_chance(balanced_accuracy, classes) > _lucky_lead(classes, images)


def is_near_chance(balanced_accuracy: float, classes: int, images: int) -> bool:
    """Whether the lead over guessing is within luck on so few images, or too small to be of use."""
    luck = _lucky_lead(classes, images)
    useless = min(_LEAST_LEAD, 2 / (classes - 1))  # With many classes, thrice chance has learnt something.
    return lead_over_chance(balanced_accuracy, classes) < max(min(luck, _CLEAR_LEAD), useless)


def _lucky_lead(classes: int, images: int) -> float:
    """Two standard errors of a guesser's lead."""
    return 2 / sqrt(images * (classes - 1))
