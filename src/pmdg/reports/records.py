"""One run as a report sees it, whether pmdg or DomainBed made it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from pmdg.jobs import State

MEASURES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro-F1",
    "auroc": "AUROC",
    "calibration_error": "Calibration error",
}


class Dataset(NamedTuple):
    name: str
    fingerprint: str
    domains: tuple[str, ...]


class CurvePoint(NamedTuple):
    step: int
    validation: float
    """The mean over the sources' held-out splits. No target enters it."""
    test: Mapping[str, float]
    target_holdout: Mapping[str, float]
    loss: float | None = None


@dataclass(kw_only=True, eq=False)
class Record(ABC):
    folder: Path
    state: State
    cause: str = ""
    dataset: Dataset
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    seed: int
    hparams_seed: int
    algorithm: str
    pseudo_domains: str
    """With † if the transforms were chosen with the target in mind, and ‡ if the model saw its images."""
    settings: dict[str, Any]
    """Everything else that decides what is learnt. Runs that differ here are never averaged."""
    hparams: dict[str, Any] | None
    """The hyperparameters before any random search, or None if that is unknown."""
    tracks_targets: bool
    kept: CurvePoint | None = None
    """The scores of the weights that source validation chose."""
    per_class: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    measures: Mapping[str, Mapping[str, float | None]] = field(default_factory=dict)
    """Of the kept weights, beside the accuracy: by measure, then by target."""
    chosen_hparams: Mapping[str, Any] = field(default_factory=dict)
    """What it trained with, after any random search."""
    near_chance: bool = False
    saw_target: bool = False
    images: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    @cached_property
    def curve(self) -> Sequence[CurvePoint]:
        """Every evaluation, in order. It is read on demand, as the default report needs none."""
        return self.read_curve()

    @abstractmethod
    def read_curve(self) -> Sequence[CurvePoint]: ...

    @abstractmethod
    def command_to_finish(self) -> str:
        """The command that resumes this run."""

    @abstractmethod
    def command_to_add(self, sources: Sequence[str], targets: Sequence[str], seeds: Sequence[int]) -> str:
        """The command that runs this run's method on other domains or seeds."""

    @abstractmethod
    def command_for_data_of(self, other: Self, leave_one_out: bool) -> str:
        """The command that runs this run's method on the dataset of `other`."""

    def command_to_track(self) -> str:
        """The command that repeats this run, scoring its targets at every evaluation."""
        return self.command_to_finish()

    @abstractmethod
    def command_to_cross_validate(self) -> str:
        """The command that makes the runs on which leave-one-out selection validates this one."""
