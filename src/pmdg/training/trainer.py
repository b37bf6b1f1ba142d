"""The state of one training, and what changes it: the probe, an update, an evaluation and the end."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from math import isfinite
from statistics import fmean
from typing import Any

import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor

from pmdg.algorithms import Context, Minibatch, Objective, Optimization, Problem, build_algorithm
from pmdg.algorithms.build import load_method
from pmdg.batch import Batch
from pmdg.config import Config
from pmdg.data import Splits
from pmdg.errors import Diverged, PmdgError
from pmdg.inference.calibration import CALIBRATION_IMAGES, calibrate
from pmdg.inference.framing import Framing
from pmdg.inference.model import Model
from pmdg.inference.scores import Score
from pmdg.models.backbone import Backbone, BackboneSpec
from pmdg.models.batch_norm import live_batch_norms
from pmdg.progress import progress
from pmdg.registry import transform_names
from pmdg.runtime.ranks import Ranks
from pmdg.training import plan
from pmdg.training.loader import Loader
from pmdg.training.losses import LossMeans
from pmdg.training.probe import fit_head
from pmdg.training.selection import choose_selection
from pmdg.training.views import build_views


class Trainer:
    def __init__(self, config: Config, splits: Splits, device: torch.device, ranks: Ranks) -> None:
        """Refuses whatever cannot work, and writes nothing. `config` has been through `plan.complete`."""
        assert config.batch_size
        if config.sync_bn and device.type != "cuda":
            raise PmdgError("sync_bn needs CUDA GPUs. Elsewhere, --freeze-bn makes the processes agree.")
        if config.compile and not issubclass(load_method(config.algorithm), Objective):
            raise PmdgError(
                f"--compile is for the algorithms that are only a loss, unlike {config.algorithm}."
            )
        self.config, self.splits, self.device, self.ranks = config, splits, device, ranks
        self.total_steps = plan.total_steps(config, splits)
        self.eval_every = plan.steps_between_evaluations(config, splits)
        self.pseudo_domains = plan.trained_pseudo_domains(config)
        views = build_views(transform_names(self.pseudo_domains), config, splits)
        self.loader = Loader(config, list(splits.train.values()), views, device, ranks)

        self.backbone = BackboneSpec(
            config.backbone,
            config.image_size,
            config.pretrained,
            config.freeze_bn,
            config.precision == "bf16",
        )
        optimization = Optimization(
            optimizer=config.optimizer,
            schedule=config.schedule,
            total_steps=self.total_steps,
            warmup_steps=config.warmup_steps,
            final_lr=config.final_lr,
        )
        torch.manual_seed(config.seed)
        self.algorithm = build_algorithm(
            config.algorithm,
            plan.trained_hparams(config, splits),
            Problem(
                len(splits.classes),
                self.loader.num_domains,
                config.batch_size,
                class_balanced=config.class_balanced,
            ),
            self._make_backbone,
            Context(device=device, ranks=ranks, seed=config.seed, optimization=optimization),
        )
        framing = Framing.for_training(config.preprocessing, config.image_size, splits.value_range)
        self.model = Model(self.algorithm.classifier, tuple(splits.classes), framing, device)
        held_out = sum(map(len, splits.validation.values()))
        self.selection = choose_selection(config, self.algorithm.classifier, held_out)

        self.updates = 0
        self._selected_scores: dict[str, Score] = {}
        self.losses = LossMeans()
        self.records: list[dict[str, Any]] = []

    @property
    def remaining_steps(self) -> range:
        return range(self.updates, 0 if self.selection.ends_training else self.total_steps)

    def probe(self) -> None:
        """Fits the head to batches that no step will train on."""
        steps = range(self.total_steps, self.total_steps + plan.probe_steps(self.config, self.splits))

        def minibatches() -> Iterator[Minibatch]:
            with progress("Fitting the head", len(steps), "batches") as bar:
                for batch in self.loader.batches(steps):
                    yield Minibatch.from_batch(batch, len(self.splits.classes))
                    bar.advance()

        fit_head(self.algorithm.network, minibatches(), self.ranks)

    def update(self, batch: Batch) -> None:
        self.losses.add(self.algorithm.update(Minibatch.from_batch(batch, len(self.splits.classes))))
        self.selection.after_update()
        self.updates += 1

    def evaluate(self) -> dict[str, Any]:
        """Scores the present weights, lets the selection rule see them, and returns the new record."""
        self.agree_on_statistics()
        validation = self._validate()
        loss = fmean(score.loss for score in validation.values())
        self.check_finite(loss)
        step = self.updates - 1
        self.selection.after_evaluation(step, fmean(accuracies(validation).values()), loss)
        if self.selection.step == step and not self.config.swad:
            self._selected_scores = validation

        record = {
            "step": step,
            "losses": self.losses.means(),
            "validation": accuracies(validation),
            "validation_loss": loss,
        }
        if self.config.track_targets:
            record["test"] = accuracies(self.model.score(self.splits.test, "Testing", self.ranks))
            record["target_holdout"] = accuracies(
                self.model.score(self.splits.target_holdout, "Testing", self.ranks)
            )
        self.records.append(record)
        self.losses = LossMeans()
        self.algorithm.train()
        return record

    def finish(self) -> dict[str, Score]:
        """Leaves the selected weights in `model`, calibrated, and returns their scores on validation."""
        self.selection.finish(self._training_images)
        self.agree_on_statistics()
        validation = self._selected_scores or self._validate()
        self.model.temperature = calibrate(Score.joined(validation.values()))
        return validation

    def check_finite(self, validation_loss: float = 0.0) -> None:
        if not (self.losses.all_finite() and isfinite(validation_loss)):
            raise Diverged(
                f"Training diverged: the loss is NaN or infinite by step {self.updates - 1}. "
                "Try a lower --hp.lr or a weaker penalty, with another --out."
            )

    def agree_on_statistics(self) -> None:
        """Live BatchNorm sees other rows on each rank. The model is the mean of what they saw."""
        layers = live_batch_norms(self.algorithm.train())
        self.ranks.average_in_place(
            [value for layer in layers for value in (layer.running_mean, layer.running_var)]
        )

    def state(self) -> dict[str, Any]:
        return {
            "updates": self.updates,
            "algorithm": self.algorithm.training_state(),
            "selection": self.selection.state(),
            "losses": asdict(self.losses),
            "records": self.records,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.updates, self.records = state["updates"], state["records"]
        self.algorithm.load_training_state(state["algorithm"])
        self.selection.load_state(state["selection"])
        sums = {name: total.to(self.device) for name, total in state["losses"]["sums"].items()}
        self.losses = LossMeans(sums, state["losses"]["counts"])

    def _validate(self) -> dict[str, Score]:
        return self.model.score(self.splits.validation, "Validating", self.ranks, CALIBRATION_IMAGES)

    def _make_backbone(self, extra_channels: int = 0) -> Backbone:
        backbone = Backbone(self.backbone, extra_channels)
        if self.config.sync_bn and self.ranks.count > 1:
            backbone = convert_sync_batchnorm(backbone)
        if self.config.compile:
            backbone.compile_for_training()
        return backbone

    def _training_images(self, count: int) -> Iterator[Tensor]:
        steps = range(self.total_steps, self.total_steps + count)
        return (batch.images.flatten(0, 1) for batch in self.loader.batches(steps))


def accuracies(scores: Mapping[str, Score]) -> dict[str, float]:
    return {name: score.accuracy for name, score in scores.items()}
