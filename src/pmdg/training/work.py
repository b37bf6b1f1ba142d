"""What the stages of a run share, and what each leaves for the next."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from pmdg.data import ImageSet, Splits
from pmdg.features.choice import Advice
from pmdg.features.examples import joined
from pmdg.features.extractor import Extractor
from pmdg.features.head import Fit, HeadProblem, HeldOutHeads
from pmdg.inference.model import Model
from pmdg.inference.scores import Score
from pmdg.models.backbone import Backbone
from pmdg.runs import Run
from pmdg.runtime.ranks import Ranks
from pmdg.training.inputs import fingerprints
from pmdg.training.plan import Plan
from pmdg.training.tensorboard import write_tensorboard
from pmdg.training.views import Domains

_MOST_LOGGED_STEPS = 1000


class Event(NamedTuple):
    """What a callback of `pmdg.train` receives."""

    kind: str
    """`step` after each update, and `evaluation` after each scoring of the validation images."""
    step: int
    values: dict[str, float]
    """The algorithm's losses and `learning_rate`, or `validation/DOMAIN` and `validation_loss`."""


Callback = Callable[[Event], None]


class FittedHead(NamedTuple):
    problem: HeadProblem
    held_out: HeldOutHeads | None
    """None if training by steps is certain to follow, and will be validated itself."""


@dataclass
class Trained:
    """A model, and how it did on images that it had not seen."""

    model: Model
    on_features: Model | None
    """The same on the frozen backbone's features, unless the backbone was trained."""
    validated: dict[str, ImageSet]
    validation: dict[str, Score]
    selection: str
    step: int
    fit: Fit | None = None
    """The closed-form head that it has, or began with."""
    share_of_start: float = 0.0
    """Of the weights before the first step, in its own."""


@dataclass
class Work:
    plan: Plan
    splits: Splits
    device: torch.device
    ranks: Ranks
    callback: Callback | None = None
    started: float = field(default_factory=time.monotonic)

    domains: Domains = field(init=False)
    advice: Advice | None = None
    head: FittedHead | None = None
    trained: Trained | None = None
    test: dict[str, Score] = field(default_factory=dict)
    robustness: dict[str, Any] | None = None
    logged_steps: dict[int, dict[str, float]] = field(default_factory=dict)
    """For TensorBoard: the losses and the learning rate at some of the steps."""

    def __post_init__(self) -> None:
        self.domains = Domains.allowed_by(self.plan)

    @cached_property
    def extractor(self) -> Extractor:
        torch.default_generator.manual_seed(
            self.plan.config.seed
        )  # It decides the weights of a backbone that is not pretrained.
        backbone = Backbone(self.plan.backbone).to(self.device).eval()
        return Extractor(backbone, self.plan.framing, self.device, self.ranks)

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        return fingerprints(self.plan, self.splits)

    @property
    def may_fit_on_validation(self) -> bool:
        """Not under DomainBed's protocol, nor on images that the user has set aside or capped."""
        config = self.plan.config
        is_ours = config.split == "stratified" and not self.splits.validation_is_given
        return is_ours and not config.max_train_images

    @cached_property
    def pool(self) -> ImageSet:
        """The sources' images that a head may be fitted to: those for training, then any held-out ones."""
        held_out = self.splits.validation.values() if self.may_fit_on_validation else []
        return joined([*self.splits.train.values(), *held_out])

    @cached_property
    def is_training_image(self) -> np.ndarray:
        return np.arange(len(self.pool)) < sum(map(len, self.splits.train.values()))

    def on_images(self, on_features: Model) -> Model:
        """The model with the frozen backbone in front of its head."""
        classifier = on_features.classifier.on(lambda extra_channels=0: self.extractor.backbone)
        return replace(on_features, classifier=classifier)

    def notify(self, kind: str, step: int, values: Mapping[str, Any]) -> None:
        if self.callback and self.ranks.is_first:
            self.callback(Event(kind, step, {name: float(value) for name, value in values.items()}))

    def notify_of_step(self, step: int, values: Mapping[str, Any]) -> None:
        self.notify("step", step, values)
        # Reading a loss makes the host wait for a GPU, so a long run logs only some steps.
        if self.plan.config.tensorboard and step % math.ceil(self.plan.steps / _MOST_LOGGED_STEPS) == 0:
            self.logged_steps[step] = {name: float(value) for name, value in values.items()}

    def log_evaluations(self, run: Run, records: list[dict[str, Any]]) -> None:
        if self.ranks.is_first:
            run.write_metrics(records)
            if self.plan.config.tensorboard:
                write_tensorboard(records, self.logged_steps, run.folder / "tensorboard")

    def notify_of_evaluation(self, record: Mapping[str, Any]) -> None:
        groups = [group for group in ("validation", "test", "target_holdout") if group in record]
        scores = {f"{group}/{name}": value for group in groups for name, value in record[group].items()}
        self.notify("evaluation", record["step"], scores | {"validation_loss": record["validation_loss"]})
