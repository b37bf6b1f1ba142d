"""`pmdg eval MODEL ROOT --suite imagenet`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pmdg.cli.tables import print_table

if TYPE_CHECKING:
    from pmdg.evaluation.imagenet.suite import Figure, SuiteResult
    from pmdg.inference.model import Model


def print_suite(model: "Model", root: Path, as_json: bool) -> None:
    from pmdg.evaluation.imagenet.suite import score_suite
    from pmdg.runtime.launch import joined_ranks

    with joined_ranks(model.device) as ranks:
        suite = score_suite(model, root, ranks)
    if not ranks.is_first:
        return
    if as_json:
        print(json.dumps(_as_json(suite), indent=2))
    else:
        _print_text(suite)


def _as_json(suite: "SuiteResult") -> dict[str, Any]:
    summaries = {"average": suite.average, "ood_average": suite.ood_average, "mce": suite.mce}
    figures = {name: result.accuracy for name, result in suite.sets.items()} | summaries
    corrupted = {name: result for name, result in suite.sets.items() if result.variant.corruptions}
    return {
        "accuracy": {name: result.accuracy.value for name, result in suite.sets.items()},
        **{name: figure.value if figure else None for name, figure in summaries.items()},
        "partial": [name for name, figure in figures.items() if figure and figure.partial],
        "missing": suite.missing,
        "shortfalls": {name: result.shortfalls for name, result in suite.sets.items() if result.shortfalls},
        "images": {name: result.images for name, result in suite.sets.items()},
        "cells": {
            name: {cell.name: score.accuracy for cell, score in result.scores}
            for name, result in corrupted.items()
        },
    }


def _print_text(suite: "SuiteResult") -> None:
    from pmdg.evaluation.imagenet.sets import VARIANTS

    rows = []
    for name in (variant.name for variant in VARIANTS):
        result = suite.sets.get(name)
        rows.append(
            (name, f"{result.images:,}", _percent(result.accuracy)) if result else (name, "", "missing ")
        )
    rows += [("Average", "", _percent(suite.average)), ("OOD Average", "", _percent(suite.ood_average))]
    print_table(("Set", "Images", "Accuracy "), rows, numeric=(1, 2))

    if suite.mce:
        print(
            f"IN-C mCE: {100 * suite.mce.value:.1f}{'*' * suite.mce.partial} (AlexNet 100, lower is better)"
        )
    if suite.average and suite.average.partial:
        print("* Partial: not comparable with published figures.")
    for name, result in suite.sets.items():
        if result.shortfalls:
            print(f"  {name}: {'; '.join(result.shortfalls)}.")
    for name, reason in suite.missing.items():
        print(f"  {name} is missing: {reason}.")


def _percent(figure: "Figure | None") -> str:
    return f"{figure.value:.1%}{'*' if figure.partial else ' '}" if figure else "missing "
