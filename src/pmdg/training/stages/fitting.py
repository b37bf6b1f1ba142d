"""The stage that fits the head to the frozen backbone in closed form, and validates it."""

import numpy as np
import torch
from torch import Tensor

from pmdg.data import ImageSet
from pmdg.data.splitting.folds import stratified_folds
from pmdg.features.examples import embed_rows, sample_rows
from pmdg.features.head import FOLDS, Fit, HeadProblem, HeldOutHeads
from pmdg.features.names import embed_names, words_for
from pmdg.inference.calibration import CALIBRATION_IMAGES
from pmdg.inference.model import Model
from pmdg.inference.scores import Score
from pmdg.models.classifier import Classifier, Layout
from pmdg.models.featurizer import PassThrough
from pmdg.progress import say
from pmdg.runs import Run
from pmdg.training.initial_head import set_head
from pmdg.training.stages.choosing import sample_views
from pmdg.training.work import FittedHead, Trained, Work

# With more, the held-out share alone is precise enough.
_MOST_IMAGES_TO_CROSS_VALIDATE = 5000
# A head that is only the start of fine-tuning needs no more.
_IMAGES_FOR_A_START, _IMAGES_PER_CLASS_FOR_A_START = 1024, 16


def fit_head(work: Work, run: Run) -> None:
    config, pool = work.plan.config, work.pool
    steps_follow = config.fine_tune is True
    if steps_follow and run.checkpoint_path.exists():
        return
    rows, views = np.arange(len(pool)), sample_views(work, work.domains).values()
    if steps_follow and not config.freeze_backbone:
        rows = sample_rows(pool, _IMAGES_FOR_A_START, "source", _IMAGES_PER_CLASS_FOR_A_START)
        rows = np.unique(np.concatenate([rows, *(view.rows for view in views)]))
    domains = [embed_rows(work.extractor, pool, rows), *views]
    problem = HeadProblem(pool.labels, len(work.splits.classes), domains, _names(work), config.class_balanced)
    if steps_follow:
        work.head = FittedHead(problem, None)
        return

    held_out = HeldOutHeads(problem, _folds(work))
    work.head = FittedHead(problem, held_out)
    fit = problem.fit()
    _say_how_names_did(work, fit)
    classifier = Classifier(Layout(problem.num_classes), PassThrough.in_place_of(work.extractor.backbone))
    set_head(classifier, fit.head)
    on_features = Model(classifier.to(work.device), work.splits.classes, work.plan.framing, work.device)
    if work.may_fit_on_validation:
        validated, validation = _held_out_scores(work, held_out.logits(domains[0]), held_out.folds >= 0)
    else:
        validated = work.splits.validation
        validation = work.extractor.score(on_features, validated, CALIBRATION_IMAGES)
    work.trained = Trained(work.on_images(on_features), on_features, validated, validation, "head", 0, fit)


def _names(work: Work) -> Tensor | None:
    config, classes = work.plan.config, work.splits.classes
    tower = work.extractor.backbone.architecture.text_tower
    if not (config.class_names and tower):
        return None
    return embed_names(tower, words_for(classes, config.descriptions))


def _folds(work: Work) -> np.ndarray:
    """The held-out share is one fold. With few images the rest make more, so that all are validated."""
    pool, trains = work.pool, work.is_training_image
    folds = np.where(trains, -1, 0)
    if len(pool) <= _MOST_IMAGES_TO_CROSS_VALIDATE or trains.all():
        count = FOLDS - (not trains.all())
        folds[trains] = 1 + stratified_folds(
            pool.labels[trains], pool.groups[trains], count, work.plan.config.seed
        )
        # A class that lies in one fold cannot be learnt without that fold, so it is not validated.
        classes, spread = np.unique(np.unique(np.stack([pool.labels, folds]), axis=1)[0], return_counts=True)
        folds[trains & np.isin(pool.labels, classes[spread == 1])] = -1
    return folds


def _held_out_scores(
    work: Work, logits: Tensor, is_held_out: np.ndarray
) -> tuple[dict[str, ImageSet], dict[str, Score]]:
    sets = [*work.splits.train.values(), *work.splits.validation.values()]
    sources = np.repeat([each.name for each in sets], [len(each) for each in sets])
    validated, scores = {}, {}
    for name in work.splits.validation:
        rows = np.flatnonzero((sources == name) & is_held_out)
        validated[name] = work.pool.subset(rows)
        # Every logit is kept: the final head has seen these images, and could not score them again.
        scores[name] = Score.of(logits[rows], torch.from_numpy(work.pool.labels[rows]), range(len(rows)))
    return validated, scores


def _say_how_names_did(work: Work, fit: Fit) -> None:
    if fit.prior is None:
        return
    if not fit.prior.trust:
        say(
            "The class names are not used: the backbone does not recognise the images by them. "
            'Plain names, or --descriptions.CLASS "a few words", can make the model more robust.'
        )
    classes = work.splits.classes
    for label, other in fit.prior.misleading.items():
        say(f"The name {classes[label]} is not used: it describes the images of {classes[other]} better.")
