"""The stage that trains by steps: Algorithm 1 of the paper."""

from collections.abc import Callable
from dataclasses import replace
from math import sqrt

from pmdg.config import AUTO
from pmdg.inference.scores import Score
from pmdg.progress import say
from pmdg.results import lead_over_chance
from pmdg.runs import Run
from pmdg.training.checkpoint import read_checkpoint
from pmdg.training.loop import Loop
from pmdg.training.stages.choosing import TRANSFORMS_FOR_STEPS
from pmdg.training.trainer import Trainer
from pmdg.training.views import Domains
from pmdg.training.work import Trained, Work

# Fine-tuning costs minutes and can spoil general features, so it is tried only where the head makes over half
# of a guesser's mistakes, and where there is enough to learn from.
_LEAD_THAT_NEEDS_NO_TUNING, _LEAST_IMAGES_PER_CLASS = 0.5, 20


def train_by_steps(work: Work, run: Run, make_trainer: Callable[[Work], Trainer] = Trainer) -> None:
    is_trial = work.plan.config.fine_tune == AUTO
    chosen = work.domains
    if is_trial:
        if not _may_pay(work):
            return
        say("The frozen backbone hardly tells these classes apart, so fine-tuning it is tried too.")
        if work.advice and work.plan.chooses_pseudo_domains:
            fewer = replace(work.advice, most_transforms=TRANSFORMS_FOR_STEPS).pseudo_domains
            work.domains = replace(chosen, transforms=tuple(fewer.split("+")))

    tuned = _train(work, run, make_trainer)
    if is_trial and not _beats_head(work, tuned):
        say("Fine-tuning did not clearly beat the frozen backbone, which is kept.")
        work.domains = chosen
    else:
        work.trained = tuned


def _train(work: Work, run: Run, make_trainer: Callable[[Work], Trainer]) -> Trained:
    state = read_checkpoint(run.checkpoint_path) if run.checkpoint_path.exists() else None
    if state and "domains" in state:  # Other hardware could tip a close choice the other way.
        work.domains = Domains(**state["domains"])
    trainer = make_trainer(work)
    _announce(work, trainer)
    loop, fit = Loop(trainer, work, run), None
    if state:
        loop.resume(state)
    elif work.head:
        fit = trainer.start(work.head.problem)
    loop.train()

    validation, selection = trainer.finish(), trainer.selection
    on_features = trainer.model if work.plan.config.freeze_backbone else None
    model = work.on_images(on_features) if on_features else trainer.model
    return Trained(
        model,
        on_features,
        work.splits.validation,
        validation,
        selection.name,
        selection.step,
        fit,
        trainer.share_of_start,
    )


def _may_pay(work: Work) -> bool:
    assert work.trained
    classes = len(work.splits.classes)
    accuracy = Score.joined(work.trained.validation.values()).balanced_accuracy
    has_enough = work.is_training_image.sum() >= _LEAST_IMAGES_PER_CLASS * classes
    return has_enough and lead_over_chance(accuracy, classes) < _LEAD_THAT_NEEDS_NO_TUNING


def _beats_head(work: Work, tuned: Trained) -> bool:
    """By two standard errors of a guesser's accuracy, as the tuned weights were selected on these images."""
    assert work.trained
    head, challenger = (Score.joined(each.validation.values()) for each in (work.trained, tuned))
    chance = 1 / len(work.splits.classes)
    luck = 2 * sqrt(chance * (1 - chance) / challenger.count)
    return challenger.balanced_accuracy - head.balanced_accuracy > luck


def _announce(work: Work, trainer: Trainer) -> None:
    config = work.plan.config
    part = "the head" if config.freeze_backbone else "the network"
    processes = f", in {work.ranks.count} processes" if work.ranks.count > 1 else ""
    rows = trainer.loader.num_domains * work.plan.batch_size
    say(
        f"Training {part} for {work.plan.steps:,} steps of {rows} "
        f"images{processes} (algorithm {config.algorithm}, pseudo-domains "
        f"{'+'.join(work.domains.transforms)}{'†' * config.exclude_target_style})."
    )
