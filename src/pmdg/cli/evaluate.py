"""`pmdg eval`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from pmdg.cli.robustness import print_robustness
from pmdg.cli.tables import print_run_accuracy, print_table
from pmdg.data.columns import ColumnNames
from pmdg.errors import PmdgError, match_name
from pmdg.progress import say
from pmdg.runs import Run

if TYPE_CHECKING:
    from pmdg.inference.scores import Score


def evaluate(
    model: str,
    data: str | None = None,
    /,
    *,
    suite: str | None = None,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
    domain_column: str | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Score a run on its own splits, or a model on any labelled data.

    Parameters
    ----------
    model
        A run's folder, its model.safetensors, or timm:NAME for a published ImageNet classifier.
    data
        Labelled images. Every domain is scored whole, and classes are matched by name.
    suite
        shifts: the run's validation images under blur, noise, low light and the like.
        imagenet: DATA is a folder that holds ImageNet's validation set and its variants.
    as_json
        Print JSON, with the accuracy of each class.
    domain_column
        The column of a Parquet or CSV listing that names the domain.
    device
        auto, cpu, cuda, cuda:N or mps.
    precision
        auto, fp32 or bf16.
    """
    suite = suite and match_name(suite, ["shifts", "imagenet"], "suite")
    if suite == "shifts":
        if data is not None:
            raise PmdgError("--suite shifts takes the run's own validation images, and no other data.")
        _print_shifts(model, as_json, device, precision)
        return
    if suite == "imagenet":
        if data is None:
            raise PmdgError("--suite imagenet needs the folder that holds the sets: pmdg eval MODEL ROOT.")
        from pmdg.cli.imagenet import print_suite

        print_suite(model, Path(data), as_json=as_json, device=device, precision=precision)
        return

    from pmdg.evaluation.scoring import score_data, score_own_splits
    from pmdg.inference.storage import load
    from pmdg.runtime.launch import joined_ranks

    run = Run(Path(model))
    loaded = load(model, device=device, precision=precision)
    with joined_ranks(loaded.device) as ranks:
        if data is None:
            splits = score_own_splits(loaded, run, ranks)
        else:
            splits = {"whole": score_data(loaded, data, ColumnNames(domain_column), ranks)}
    if not ranks.is_first:
        return

    if data is not None and run.config_path.is_file():
        for source in set(run.config.source) & set(splits["whole"]):
            say(f"The run trained on a domain named {source}: this figure may count its training images.")
    if as_json:
        print(json.dumps(_as_json(splits, loaded.classes), indent=2))
    elif data is None:
        summaries = {split: _as_json({split: scores}, loaded.classes) for split, scores in splits.items()}
        accuracy, images = (
            {split: summaries[split][key] for split in splits} for key in ("accuracy", "images")
        )
        print_run_accuracy(accuracy, images, run.config.exclude_target_style)
    else:
        rows = [
            (name, f"{score.count:,}", f"{score.accuracy:.1%}") for name, score in splits["whole"].items()
        ]
        print_table(("Domain", "Images", "Accuracy"), rows, numeric=(1, 2))


def _print_shifts(model: str, as_json: bool, device: str, precision: str) -> None:
    from pmdg.evaluation.robustness import measure_robustness
    from pmdg.evaluation.scoring import own_splits
    from pmdg.inference.storage import load
    from pmdg.runtime.launch import joined_ranks

    loaded = load(model, device=device, precision=precision)
    with joined_ranks(loaded.device) as ranks:
        robustness = measure_robustness(
            loaded, own_splits(loaded, Run(Path(model))).validation.values(), ranks
        )
    if not ranks.is_first:
        return
    if as_json:
        print(json.dumps(robustness, indent=2))
    else:
        print_robustness(robustness)


def _as_json(splits: dict[str, dict[str, "Score"]], classes: tuple[str, ...]) -> dict[str, Any]:
    scores = {name: score for by_domain in splits.values() for name, score in by_domain.items()}
    return {
        "accuracy": {name: score.accuracy for name, score in scores.items()},
        "split": {name: split for split, by_domain in splits.items() for name in by_domain},
        "images": {name: score.count for name, score in scores.items()},
        "per_class": {name: score.per_class(classes) for name, score in scores.items()},
    }
