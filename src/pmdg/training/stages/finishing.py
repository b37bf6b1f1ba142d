"""The last stages: calibrate the confidence, score the targets, and write the model and the result."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from platform import python_version
from statistics import fmean
from typing import Any

import numpy as np
import torch

from pmdg.config import FORMAT
from pmdg.data import ImageSet
from pmdg.evaluation.predictions import Scored, write_predictions
from pmdg.evaluation.robustness import measure_robustness, summarise_shifts
from pmdg.evaluation.shifts import SHIFTS
from pmdg.features.examples import embed_rows, sample_rows
from pmdg.features.views import Framed
from pmdg.inference import calibration
from pmdg.inference.scores import Score, accuracies, measures_by_domain
from pmdg.inference.storage import save
from pmdg.results import Result, is_near_chance
from pmdg.runs import Run
from pmdg.runtime.device import describe_hardware
from pmdg.training.work import Trained, Work

_IMAGES_PER_SHIFT = 32


def calibrate(work: Work, run: Run) -> None:
    trained = _trained(work)
    temperature = calibration.calibrate(Score.joined(trained.validation.values()))
    for model in filter(None, (trained.model, trained.on_features)):
        model.temperature = temperature
    has_every_logit = all(len(each.sample) == each.count for each in trained.validation.values())
    if has_every_logit:
        trained.validation = {
            name: each.at_temperature(temperature) for name, each in trained.validation.items()
        }
    else:
        trained.validation = _score(work, trained.validated)


def score(work: Work, run: Run) -> None:
    """The targets are first seen here, when the model is final."""
    trained = _trained(work)
    work.test = _score(work, work.splits.test)
    if work.splits.test:
        return
    if trained.selection == "head" and work.may_fit_on_validation:
        work.robustness = held_out_robustness(work)
    else:
        work.robustness = measure_robustness(trained.model, work.splits.validation.values(), work.ranks)


def write_run(work: Work, run: Run) -> None:
    trained = _trained(work)
    if trained.selection == "head":
        _log_head(work, run)
    if work.ranks.is_first:
        save(trained.model, work.plan.backbone, run.model_path)
        write_predictions(run.predictions_path, scored_splits(work), work.splits.classes)
        run.write_result(result_of(work))
        run.checkpoint_path.unlink(missing_ok=True)
    work.ranks.wait()


def scored_splits(work: Work) -> dict[str, dict[str, Scored]]:
    trained = _trained(work)
    splits = {"validation": (trained.validated, trained.validation), "test": (work.splits.test, work.test)}
    return {
        split: {name: Scored.of(trained.model, images[name], scores[name]) for name in scores}
        for split, (images, scores) in splits.items()
    }


def _trained(work: Work) -> Trained:
    assert work.trained, "a plan fits a head, or trains by steps"
    return work.trained


def _score(work: Work, sets: Mapping[str, ImageSet]) -> dict[str, Score]:
    trained = _trained(work)
    if trained.on_features:
        return work.extractor.score(trained.on_features, sets)
    return trained.model.score(sets, "Testing", work.ranks)


def held_out_robustness(work: Work) -> dict[str, Any]:
    """The shipped head has seen these images, so each is classified by the head that held it out."""
    assert work.head and work.head.held_out
    pool, heads = work.pool, work.head.held_out
    held_out = np.flatnonzero(heads.folds >= 0)
    rows = held_out[sample_rows(pool.subset(held_out), _IMAGES_PER_SHIFT, "shifts", per_class=1)]
    views = {"none": None} | {name: Framed(work.plan.framing, name, shift) for name, shift in SHIFTS.items()}
    scores = {
        name: Score.of(
            heads.logits(embed_rows(work.extractor, pool, rows, view, f"Testing under {name}")),
            torch.from_numpy(pool.labels[rows]),
        )
        for name, view in views.items()
    }
    return summarise_shifts(scores, work.splits.classes)


def _log_head(work: Work, run: Run) -> None:
    validation = _trained(work).validation
    record: dict[str, Any] = {
        "step": 0,
        "losses": {},
        "validation": accuracies(validation),
        "validation_loss": fmean(each.loss for each in validation.values()),
    }
    if work.plan.config.track_targets:
        record["test"] = accuracies(work.test)
        record["target_holdout"] = accuracies(_score(work, work.splits.target_holdout))
    work.log_evaluations(run, [record])
    work.notify_of_evaluation(record)


def result_of(work: Work) -> Result:
    plan, splits, trained = work.plan, work.splits, _trained(work)
    scores = {"validation": trained.validation, "test": work.test}
    validation, is_head = Score.joined(trained.validation.values()), trained.selection == "head"
    fitted_on_all = is_head and work.may_fit_on_validation
    counts = {
        "train": {
            name: len(images) + fitted_on_all * len(splits.validation[name])
            for name, images in splits.train.items()
        },
        **{
            split: {name: each.count for name, each in by_domain.items()}
            for split, by_domain in scores.items()
        },
    }
    measures = measures_by_domain(trained.validation | work.test, splits.classes)
    prior = trained.fit.prior if trained.fit else None
    schedule = {"steps": plan.steps, "eval_every": plan.eval_every, "hp": dict(plan.hparams)}
    return {
        "format": FORMAT,
        "selection": trained.selection,
        "selected_step": trained.step,
        "validation": accuracies(trained.validation),
        "test": accuracies(work.test),
        "near_chance": is_near_chance(validation.balanced_accuracy, len(splits.classes), validation.count),
        "trained_on_validation": fitted_on_all,
        "per_class": {
            split: {name: each.per_class(splits.classes) for name, each in by_domain.items()}
            for split, by_domain in scores.items()
        },
        "balanced_accuracy": measures["balanced_accuracy"],
        "macro_f1": measures["macro_f1"],
        "auroc": measures["auroc"],
        "calibration_error": measures["calibration_error"],
        "confusion": measures["confusion"],
        "robustness": work.robustness,
        "uses_target_knowledge": plan.config.exclude_target_style,
        "pseudo_domains": "+".join(work.domains.transforms),
        "trained": {"flip": work.domains.flip, "hue_jitter": work.domains.hue_jitter}
        | ({} if is_head else schedule),
        "candidates": [asdict(each) for each in work.advice.candidates] if work.advice else [],
        "class_names": {"trust": prior.trust, "left_out": [splits.classes[each] for each in prior.misleading]}
        if prior
        else None,
        "data": {
            "name": splits.name,
            "domains": list(splits.domains),
            "classes": list(splits.classes),
            "fingerprint": splits.fingerprint,
            "training_fingerprint": splits.training_fingerprint,
            "images": counts,
            "findings": splits.findings.counts(),
        },
        "fingerprints": work.fingerprints,
        "config": plan.config.identity(),
        "seconds": round(time.monotonic() - work.started, 2),
        "versions": {"python": python_version()}
        | {name: version(name) for name in ("pmdg", "torch", "timm", "numpy", "numba", "pillow")},
        "hardware": describe_hardware(work.device) | {"processes": work.ranks.count},
    }
