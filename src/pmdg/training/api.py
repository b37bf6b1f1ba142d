"""`pmdg.train`: checks everything that can be known in advance, then trains or resumes."""

import os
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pmdg.config import Config
from pmdg.data import Splits, load_splits
from pmdg.errors import PmdgError
from pmdg.evaluation.scoring import is_the_runs_data
from pmdg.files import write_text
from pmdg.models.backbone import full_backbone_name
from pmdg.progress import say
from pmdg.recipes import configure
from pmdg.runs import Run
from pmdg.runtime.device import choose_device, explaining_memory_errors, fastest_convolutions
from pmdg.runtime.launch import joined_ranks
from pmdg.runtime.process import keeping_freed_memory
from pmdg.runtime.ranks import Ranks
from pmdg.training import plan
from pmdg.training.loop import Loop, changed_data
from pmdg.training.tensorboard import import_tensorboard
from pmdg.training.trainer import Trainer


def train(
    data: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    recipe: str | Path | None = None,
    **options: Any,
) -> Run:
    """Trains on the source in `data`, and tests on the other domains.

    `options` are those of `pmdg train`, with underscores: see `pmdg.config.Config`. They override `recipe`.
    Calling it again resumes a broken run, and returns a finished one untouched.
    """
    return train_config(configure(recipe, data=data, **options), out)


def train_config(config: Config, out: str | os.PathLike[str]) -> Run:
    run = Run(Path(out))
    run.check_usable()
    if not config.data:
        raise PmdgError("Name the data to train on: a folder of images, an archive, a listing or a dataset.")
    full_backbone_name(config.backbone, config.pretrained)  # A slip is refused before any image is decoded.
    if config.tensorboard:
        import_tensorboard()
    if config.precision == "auto" and run.config_path.exists():
        # A run keeps its precision on other hardware.
        config = replace(config, precision=run.config.precision)

    device = choose_device(config.device)
    with (
        joined_ranks(device) as ranks,
        explaining_memory_errors("Lower --batch-size or --image-size, or use a smaller backbone."),
        keeping_freed_memory(),
        fastest_convolutions(),
        torch.random.fork_rng(devices=[]),  # Training seeds torch's generator.
    ):
        _train(config, run, device, ranks)
    return run


def _train(config: Config, run: Run, device: torch.device, ranks: Ranks) -> None:
    splits = load_splits(config)
    config = plan.complete(config, splits)
    if _already_done(run, config, splits):
        return
    for line in splits.findings.summary():
        say(line)
    trainer = Trainer(config, splits, device, ranks)

    with run.locked() if ranks.is_first else nullcontext():
        ranks.wait()
        if _already_done(run, config, splits):  # Another process may have come first.
            return
        if ranks.is_first:
            write_text(run.config_path, config.to_toml())
        _announce(trainer)
        Loop(trainer, run).to_the_end()


def _already_done(run: Run, config: Config, splits: Splits) -> bool:
    run.check_settings(config)
    if run.finished:
        if not is_the_runs_data(splits, run):
            raise changed_data(run)
        say(f"The run in {run.folder} is already finished.")
    return run.finished


def _announce(trainer: Trainer) -> None:
    config, splits = trainer.config, trainer.splits
    sources = ", ".join(f"{name} ({len(images):,} images)" for name, images in splits.train.items())
    processes = f" × {trainer.ranks.count} processes" if trainer.ranks.count > 1 else ""
    say(f"{splits.name}: {len(splits.classes)} classes, training on {sources}")
    say(
        f"{config.algorithm} on {trainer.pseudo_domains}{'†' * config.exclude_target_style}, "
        f"{config.backbone} at {config.image_size} pixels, "
        f"{trainer.total_steps:,} steps of {trainer.loader.num_domains} × {config.batch_size} images, "
        f"{trainer.device.type} in {config.precision}{processes}"
    )
