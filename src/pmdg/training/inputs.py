"""Fingerprints of all that a run reads, so that changed inputs never get the old result."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pmdg.config import Config
from pmdg.data import Splits
from pmdg.errors import PmdgError
from pmdg.models.backbone import weights_digest
from pmdg.registry import ALGORITHMS, TRANSFORMS, Registry
from pmdg.runs import Run
from pmdg.training.plan import Plan

_DESCRIPTIONS = {
    "data": "The data has",
    "training": "The training or validation data has",
    "test": "The target data has",
    "backbone": "The backbone's weights or source have",
    "algorithm": "The algorithm's source has",
    "transforms": "A transform's source, weights or pictures have",
}
_LIBRARIES = ("pmdg", "torch", "builtins")


def fingerprints(plan: Plan, splits: Splits) -> dict[str, str]:
    config = plan.config
    return {
        "data": splits.fingerprint,
        "training": splits.training_fingerprint,
        "test": splits.test_fingerprint,
        "backbone": weights_digest(config.backbone, config.pretrained),
        "algorithm": _digest(_own_sources(ALGORITHMS, [config.algorithm])),
        "transforms": transforms_digest(plan.pseudo_domains, config),
    }


def transforms_digest(names: Sequence[str], config: Config) -> str:
    """Of the source of a user's own transforms, and of the files that the transforms' settings name."""
    settings = [value for name in names for value in config.transforms.get(name, {}).values()]
    return _digest([*_own_sources(TRANSFORMS, names), *_named_files(settings)])


def check_unchanged(run: Run, recorded: Mapping[str, str], present: Mapping[str, str]) -> None:
    """Compares those of the fingerprints that were `recorded`."""
    for name, subject in _DESCRIPTIONS.items():
        if name in recorded and recorded[name] != present[name]:
            raise PmdgError(
                f"{subject} changed since the run in {run.folder} began. {run.advice_to_start_over()}"
            )


def check_finished_run(run: Run, present: Mapping[str, str]) -> None:
    result = run.result
    data = result["data"]
    of_format_1 = (
        {"data": data["fingerprint"], "training": data["training_fingerprint"]}
        if result["format"] == 1
        else {}
    )
    check_unchanged(run, result.get("fingerprints", of_format_1), present)


def _own_sources(registry: Registry, names: Iterable[str]) -> Iterator[Path]:
    """The files that define a user's own method and the classes that it inherits from."""
    for name in sorted(set(names) - registry.built_in.keys()):
        method = registry.load(name)
        for part in getattr(method, "__mro__", [method]):
            module = inspect.getmodule(part)
            file = getattr(module, "__file__", None)
            if module and file and module.__name__.partition(".")[0] not in _LIBRARIES:
                yield Path(file)


def _named_files(settings: Iterable[Any]) -> Iterator[Path]:
    for path in (Path(value).expanduser() for value in settings if value and isinstance(value, str)):
        yield from sorted(each for each in (path, *path.rglob("*")) if each.is_file())


def _digest(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]
