"""The state of training by steps, and what changes it: an update, an evaluation and the end."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict
from math import isfinite
from statistics import fmean
from typing import Any

import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor

from pmdg.algorithms import Context, Minibatch, Optimization, Problem, build_algorithm
from pmdg.batch import Batch
from pmdg.data import ImageSet
from pmdg.errors import Diverged, PmdgError
from pmdg.features.head import Fit, HeadProblem
from pmdg.inference.calibration import CALIBRATION_IMAGES
from pmdg.inference.model import Model
from pmdg.inference.scores import Score, accuracies
from pmdg.models.backbone import Backbone
from pmdg.models.batch_norm import live_batch_norms
from pmdg.models.featurizer import MakeFeaturizer, PassThrough
from pmdg.runtime.device import fastest_convolutions
from pmdg.training.feature_loader import FeatureLoader
from pmdg.training.initial_head import start_from_closed_form
from pmdg.training.loader import Loader
from pmdg.training.losses import LossMeans
from pmdg.training.selection import choose_selection
from pmdg.training.views import build_views, cached_views
from pmdg.training.work import Work
from pmdg.transforms import PseudoDomains


class Trainer:
    def __init__(self, work: Work) -> None:
        """Refuses whatever cannot work, and writes nothing."""
        plan, config, splits, device, ranks = (
            work.plan,
            work.plan.config,
            work.splits,
            work.device,
            work.ranks,
        )
        if config.sync_bn and device.type != "cuda":
            raise PmdgError("sync_bn needs CUDA GPUs. Elsewhere, --freeze-bn makes the processes agree.")
        if config.algorithm == "IGA" and (config.sync_bn or device.type == "mps"):
            raise PmdgError(
                "IGA needs second derivatives, which torch lacks for --sync-bn and on Apple GPUs."
            )
        self._work, self.config, self.splits, self.device, self.ranks = work, config, splits, device, ranks
        self.total_steps = plan.steps
        self.loader: Loader | FeatureLoader
        make_featurizer: MakeFeaturizer
        if config.freeze_backbone:
            sources, views = list(splits.train.values()), cached_views(work.domains, plan, splits, device)
            self.loader = FeatureLoader(plan, sources, views, work.extractor)
            make_featurizer = PassThrough.in_place_of(work.extractor.backbone)
        else:
            self.loader = self.make_loader(build_views(work.domains, config, splits))
            make_featurizer = self._make_backbone

        optimization = Optimization(
            optimizer=config.optimizer,
            schedule=config.schedule,
            total_steps=self.total_steps,
            warmup_steps=config.warmup_steps,
            final_lr=config.final_lr,
        )
        torch.default_generator.manual_seed(config.seed)
        self.algorithm = build_algorithm(
            config.algorithm,
            plan.hparams,
            Problem(
                len(splits.classes),
                self.loader.num_domains,
                plan.batch_size,
                class_balanced=config.class_balanced,
            ),
            make_featurizer,
            Context(device=device, ranks=ranks, seed=config.seed, optimization=optimization),
        )
        self.model = Model(self.algorithm.classifier, splits.classes, plan.framing, device)
        held_out = sum(map(len, splits.validation.values()))
        self.selection = choose_selection(plan, self.algorithm.classifier, held_out, len(splits.classes))

        self.updates = 0
        self.share_of_start = 0.0
        """Of the weights before the first step, in those that `finish` leaves."""
        self._selected_scores: dict[str, Score] = {}
        self.losses = LossMeans()
        self.records: list[dict[str, Any]] = []

    def make_loader(self, views: PseudoDomains) -> Loader:
        """With `minibatch`, what a subclass overrides to learn from other images or labels."""
        sources = list(self.splits.train.values())
        return Loader(self.config, sources, [views] * len(sources), self.device, self.ranks)

    def minibatch(self, batch: Batch) -> Minibatch:
        return Minibatch.from_batch(batch, len(self.splits.classes))

    def start(self, problem: HeadProblem) -> Fit | None:
        """Gives the network its first head."""
        return start_from_closed_form(self.algorithm.network, problem, self._work.is_training_image)

    @property
    def remaining_steps(self) -> range:
        return range(self.updates, 0 if self.selection.ends_training else self.total_steps)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        """Returns the values that the algorithm logs."""
        with fastest_convolutions():  # Not in evaluation, whose shapes vary, and which `eval` must repeat.
            losses = self.algorithm.update(self.minibatch(batch))
        self.losses.add(losses)
        self.selection.after_update()
        self.updates += 1
        return losses

    def evaluate(self) -> dict[str, Any]:
        """Scores the present weights, lets the selection rule see them, and returns the new record."""
        self.average_batch_norm_statistics()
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
            record["test"] = accuracies(self._score(self.splits.test, "Testing"))
            record["target_holdout"] = accuracies(self._score(self.splits.target_holdout, "Testing"))
        self.records.append(record)
        self.losses = LossMeans()
        self.algorithm.train()
        return record

    def finish(self) -> dict[str, Score]:
        """Leaves the selected weights in `model`, and returns their scores on validation."""
        self.selection.finish(self._training_images)
        self.average_batch_norm_statistics()
        return self._selected_scores or self._validate()

    def check_finite(self, validation_loss: float = 0.0) -> None:
        if not (self.losses.all_finite() and isfinite(validation_loss)):
            raise Diverged(
                f"Training diverged: the loss is NaN or infinite by step {self.updates - 1}. "
                "Try a lower --hp.lr or a weaker penalty, with another --out."
            )

    def average_batch_norm_statistics(self) -> None:
        """Each rank normalises other rows, so their running statistics drift apart."""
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
        return self._score(self.splits.validation, "Validating", CALIBRATION_IMAGES)

    def _score(self, sets: Mapping[str, ImageSet], title: str, sample_size: int = 0) -> dict[str, Score]:
        if self.config.freeze_backbone:
            return self._work.extractor.score(self.model, sets, sample_size)
        return self.model.score(sets, title, self.ranks, sample_size)

    def _make_backbone(self, extra_channels: int = 0) -> Backbone:
        # The head is fitted to the extractor's weights, which may be random.
        if self.config.linear_probe and not extra_channels:
            backbone = deepcopy(self._work.extractor.backbone)
        else:
            backbone = Backbone(self._work.plan.backbone, extra_channels)
        if self.config.sync_bn and self.ranks.count > 1:
            backbone = convert_sync_batchnorm(backbone)
        if self.config.compile:
            backbone.compile_for_training()
        return backbone

    def _training_images(self, count: int) -> Iterator[Tensor]:
        steps = range(self.total_steps, self.total_steps + count)
        return (batch.images.flatten(0, 1) for batch in self.loader.batches(steps))
