"""Scores a stored model on its run's own splits, or on any labelled data."""

from typing import TYPE_CHECKING, Any

from pmdg.data import Splits, load_labelled, load_splits
from pmdg.data.columns import USUAL_COLUMNS, ColumnNames
from pmdg.errors import PmdgError
from pmdg.evaluation.predictions import Scored, read_validation
from pmdg.evaluation.unknown import score_with_unknown
from pmdg.inference.exported import ExportedModel
from pmdg.inference.predictor import Predictor
from pmdg.inference.scores import Score
from pmdg.progress import say
from pmdg.runs import Run

if TYPE_CHECKING:
    from pmdg.inference.model import Model
    from pmdg.runtime.ranks import Ranks


def score_own_splits(model: "Model", run: Run, ranks: "Ranks | None" = None) -> dict[str, dict[str, Score]]:
    splits = own_splits(model, run)
    if (
        run.finished and "adaptation" in run.result
    ):  # It is a model for the site, and no longer for the source.
        validation = {}
    elif has_seen_validation(run):
        validation = read_validation(run.predictions_path, model.classes, splits.sources)
    else:
        validation = model.score(splits.validation, "Validating", ranks)
    return {"validation": validation, "test": model.score(splits.test, "Testing", ranks)}


def has_seen_validation(run: Run) -> bool:
    """Whether the final model was fitted to the held-out images too, and so cannot be scored on them."""
    return run.finished and run.result.get("trained_on_validation", False)


def own_splits(model: Predictor, run: Run) -> Splits:
    if not run.config_path.is_file():
        raise PmdgError(
            "Only a run folder knows its data. Name the labelled data to score: pmdg eval MODEL DATA."
        )
    splits = load_splits(run.config)
    if splits.classes != model.classes or (run.finished and not _is_the_runs_data(splits, run)):
        raise PmdgError(
            f"{splits.location} has changed since the run, so its splits are no longer the run's. "
            f"To score it whole: pmdg eval {run.folder} {splits.location}"
        )
    return splits


def _is_the_runs_data(splits: Splits, run: Run) -> bool:
    stored = run.result["data"]
    return (splits.fingerprint, splits.training_fingerprint) == (
        stored["fingerprint"],
        stored["training_fingerprint"],
    )


def score_data(
    model: "Model | ExportedModel",
    data: Any,
    columns: ColumnNames = USUAL_COLUMNS,
    ranks: "Ranks | None" = None,
) -> tuple[dict[str, Scored], dict[str, dict[str, float]]]:
    """Every domain of `data`, whole, and how the model abstains on any classes that it lacks."""
    labelled = load_labelled(
        data,
        classes=model.classes,
        image_size=model.framing.size,
        columns=columns,
        value_range=model.framing.value_range,
    )
    for line in labelled.findings.summary():
        say(line)
    scored, abstention = {}, {}
    for name, images in labelled.sets.items():
        if name in labelled.unknown and model.can_abstain:
            score, abstention[name] = score_with_unknown(model, images, labelled.unknown[name])
            scored[name] = Scored(images, score)
        elif isinstance(model, ExportedModel):
            scored[name] = Scored(images, Score.of_arrays(model.logits_of(images), images.labels))
        else:
            scored[name] = Scored.of(model, images, model.score({name: images}, ranks=ranks)[name])
    return scored, abstention
