"""Reads the `results.jsonl` files that DomainBed writes."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pmdg.reports.records import CurvePoint, Dataset, Record

RESULTS_FILE = "results.jsonl"
FINGERPRINT = "DomainBed"

_DEFAULT_STEPS = 5001
_ENVIRONMENTS = {
    "PACS": "A C P S",
    "VLCS": "C L S V",
    "OfficeHome": "A C P R",
    "TerraIncognita": "L100 L38 L43 L46",
    "DomainNet": "clip info paint quick real sketch",
    "RotatedMNIST": "0 15 30 45 60 75",
    "ColoredMNIST": "+90% +80% -90%",
}
_PROTOCOL_ARGUMENTS = ("holdout_fraction", "uda_holdout_fraction", "task")
_NETWORK_HPARAMS = ("resnet18", "resnet50_augmix", "vit", "dinov2", "freeze_bn", "data_augmentation")


@dataclass(kw_only=True, eq=False)
class DomainBedRecord(Record):
    arguments: dict[str, Any]
    evaluations: list[CurvePoint]

    def read_curve(self) -> list[CurvePoint]:
        return self.evaluations

    def command_to_finish(self) -> str:
        options = {
            "test_envs": self.arguments["test_envs"],
            "trial_seed": [self.seed],
            "hparams_seed": [self.hparams_seed],
            "seed": [self.arguments["seed"]],
            "output_dir": [self.folder],
        }
        return self._command(["domainbed.scripts.train"], {"dataset": [self.dataset.name]} | options)

    def command_to_add(self, sources: Sequence[str], targets: Sequence[str], seeds: Sequence[int]) -> str:
        return self._sweep(self.dataset, trials=max(seeds) + 1)

    def command_for_data_of(self, other: Self, leave_one_out: bool) -> str:
        return self._sweep(other.dataset)

    def command_to_cross_validate(self) -> str:
        return self._sweep(self.dataset)

    def _sweep(self, dataset: Dataset, trials: int | None = None) -> str:
        options: dict[str, list[Any]] = {
            "datasets": [dataset.name],
            "n_trials": [trials],
            "command_launcher": ["local"],
            "output_dir": [self.folder.parent],
        }
        return self._command(["domainbed.scripts.sweep", "launch"], options, algorithm_option="algorithms")

    def _command(
        self, script: list[str], options: dict[str, list[Any]], algorithm_option: str = "algorithm"
    ) -> str:
        given = {name: [self.arguments.get(name)] for name in ("data_dir", "steps", "hparams")}
        words = ["python", "-m", *script]
        for name, values in ({algorithm_option: [self.algorithm]} | given | options).items():
            if values != [None]:
                words += [f"--{name}", *map(str, values)]
        return shlex.join(words)


def read_results(folder: Path) -> list[DomainBedRecord]:
    """The runs in one file. DomainBed appends, so a file may hold several, and false starts."""
    *whole_lines, last_line = (folder / RESULTS_FILE).read_text(encoding="utf-8-sig").split("\n")
    lines = [json.loads(line) for line in whole_lines if line.strip()]
    if last_line.rstrip().endswith("}") and last_line.count("{") == last_line.count("}"):
        lines.append(json.loads(last_line))  # Otherwise the run was killed in the middle of it.

    attempts: list[list[dict[str, Any]]] = []
    for line in lines:
        if (
            not attempts
            or line["args"] != attempts[-1][0]["args"]
            or line["step"] <= attempts[-1][-1]["step"]
        ):
            attempts.append([])
        attempts[-1].append(line)
    latest = {repr(attempt[0]["args"]): attempt for attempt in attempts}
    marked_done = (folder / "done").exists()
    return [_record(folder, attempt, marked_done and attempt is attempts[-1]) for attempt in latest.values()]


def _record(folder: Path, lines: list[dict[str, Any]], marked_done: bool) -> DomainBedRecord:
    arguments, hparams = lines[0]["args"], lines[0].get("hparams", {})
    dataset = _dataset(str(arguments["dataset"]), sum(key.endswith("_in_acc") for key in lines[0]))
    held_out = {dataset.domains[index]: index for index in arguments["test_envs"]}
    sources = {
        name: f"env{index}_out_acc" for index, name in enumerate(dataset.domains) if name not in held_out
    }
    evaluations = [
        CurvePoint(
            line["step"],
            fmean([line[key] for key in sources.values()]),
            {name: line[f"env{index}_in_acc"] for name, index in held_out.items()},
            {name: line[f"env{index}_out_acc"] for name, index in held_out.items()},
            line.get("loss"),
        )
        for line in lines
    ]
    steps = arguments.get("steps") or _DEFAULT_STEPS
    finished = marked_done or evaluations[-1].step == steps - 1
    settings = {"steps": steps, "eval_every": arguments.get("checkpoint_freq")}
    settings |= {name: arguments[name] for name in _PROTOCOL_ARGUMENTS if name in arguments}
    settings |= {name: hparams[name] for name in _NETWORK_HPARAMS if name in hparams}
    given = json.loads(arguments.get("hparams") or "{}")
    return DomainBedRecord(
        folder=folder,
        state="finished" if finished else "interrupted",
        dataset=dataset,
        sources=tuple(sources),
        targets=tuple(held_out),
        seed=arguments["trial_seed"],
        hparams_seed=arguments["hparams_seed"],
        algorithm=str(arguments["algorithm"]),
        pseudo_domains="Org",
        settings=settings,
        hparams={name: value for name, value in given.items() if name not in _NETWORK_HPARAMS},
        chosen_hparams=hparams,
        tracks_targets=True,
        kept=max(evaluations, key=lambda evaluation: evaluation.validation) if finished else None,
        arguments=arguments,
        evaluations=evaluations,
    )


def _dataset(name: str, environments: int) -> Dataset:
    names = _ENVIRONMENTS.get(name, "").split()
    if len(names) != environments:
        names = [f"env{index}" for index in range(environments)]
    return Dataset(name, FINGERPRINT, tuple(names))
