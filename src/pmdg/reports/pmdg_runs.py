"""Reads pmdg's run folders."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pmdg.config import AUTO, Role, settings_with
from pmdg.jobs import Job
from pmdg.reports.records import MEASURES, CurvePoint, Dataset, Record

# A record has fields of its own for these.
_OWN_FIELDS = ("algorithm", "pseudo_domains", "exclude_target_style", "hp", "batch_size", "transforms")
_NOT_SETTINGS = {*settings_with(Role.CELL), *_OWN_FIELDS, "derived"}


@dataclass(kw_only=True, eq=False)
class PmdgRecord(Record):
    config: dict[str, Any]
    sweep_file: str | None
    """The grid that the run belongs to, relative to the sweep's folder."""

    def read_curve(self) -> list[CurvePoint]:
        return [
            CurvePoint(
                line["step"],
                fmean(line["validation"].values()),
                line.get("test", {}),
                line.get("target_holdout", {}),
                line["losses"].get("loss"),
            )
            for line in Job(self.folder).metrics
        ]

    def command_to_finish(self) -> str:
        if self.sweep_file:
            return self._sweep()
        return shlex.join(["pmdg", "train", "--recipe", self._recipe, "--out", str(self.folder)])

    def command_to_add(self, sources: Sequence[str], targets: Sequence[str], seeds: Sequence[int]) -> str:
        every_target = set(targets) == set(self.dataset.domains) - set(sources)
        cell = ["--source", "+".join(sources), *([] if every_target else ["--target", *targets])]
        return self._own_method(self.config["data"], *cell, "--seeds", *map(str, seeds))

    def command_for_data_of(self, other: Self, leave_one_out: bool) -> str:
        domains = ["--leave-one-out"] if leave_one_out else ["--source", *other.dataset.domains]
        return self._own_method(other.config["data"], *domains)

    def command_to_track(self) -> str:
        return self._repeat("--track-targets")

    def command_to_cross_validate(self) -> str:
        return self._repeat("--cross-validate")

    @property
    def _recipe(self) -> str:
        return str(Job(self.folder).config_path)

    def _repeat(self, option: str) -> str:
        if self.sweep_file:
            return self._sweep(option)
        return self._own_method(self.config["data"], "--seeds", str(self.seed), option)

    def _own_method(self, data: str, *options: str) -> str:
        if not self.sweep_file:
            out = str(self.folder.parent)
            return shlex.join(["pmdg", "sweep", data, "--recipe", self._recipe, "--out", out, *options])
        method = ["--algorithm", self.config["algorithm"], "--pseudo-domains", self.config["pseudo_domains"]]
        if "fine_tune" in self.config:
            method += ["--fine-tune", str(self.config["fine_tune"]).lower()]
        return self._sweep(*method, *options, data=[data])

    def _sweep(self, *options: str, data: Sequence[str] = ()) -> str:
        out = self.folder.parent
        return shlex.join(
            ["pmdg", "sweep", str(out / str(self.sweep_file)), *data, "--out", str(out), *options]
        )


def read_finished(job: Job, plan: dict[str, Any] | None) -> PmdgRecord:
    """`plan` is None for a run that is in no sweep."""
    result = job.result
    validation, test = result["validation"], result["test"]
    return _record(
        job,
        result["config"],
        result["data"],
        plan,
        test,
        state="finished",
        kept=CurvePoint(result["selected_step"], fmean(validation.values()), test, {}),
        per_class=result["per_class"]["test"],
        images=result["data"]["images"],
        measures=_measures(result),
        chosen_hparams=hparams_of(result["config"]) | result.get("trained", {}).get("hp", {}),
        near_chance=result.get("near_chance", False),
        saw_target="saw_target" in result,
    )


def read_plan(job: Job, plan: dict[str, Any]) -> PmdgRecord:
    if (status := job.status).state == "finished":
        return read_finished(job, plan)
    return _record(job, plan["config"], plan["data"], plan, plan["test_sets"], **vars(status))


def read_broken(job: Job, datasets_by_location: dict[str, Dataset]) -> PmdgRecord:
    """An unfinished run outside any sweep. Only the other runs can tell what its data is."""
    config = job.config.identity()
    unknown = Dataset(Path(config["data"]).name, "", (*config["source"], *config["target"]))
    dataset = datasets_by_location.get(config["data"], unknown)
    return _record(job, config, dataset._asdict(), None, config["target"], state="interrupted")


def hparams_of(config: dict[str, Any]) -> dict[str, Any]:
    return {"batch_size": config["batch_size"]} | config["hp"]


def _measures(result: Mapping[str, Any]) -> Mapping[str, Mapping[str, float | None]]:
    # Format 1 has each class's accuracy, and none of the other measures.
    balanced = {name: fmean(classes.values()) for name, classes in result["per_class"]["test"].items()}
    return {"balanced_accuracy": balanced} | {name: result[name] for name in MEASURES if name in result}


def _learner(config: dict[str, Any]) -> str:
    """A run that may end with the closed-form head does not go by its algorithm's name alone."""
    names = {True: config["algorithm"], False: "Ridge", AUTO: f"Ridge/{config['algorithm']}"}
    return str(names[config.get("fine_tune", True)])


def _record(
    job: Job,
    config: dict[str, Any],
    data: Mapping[str, Any],
    plan: dict[str, Any] | None,
    targets: Iterable[str],
    **outcome: Any,
) -> PmdgRecord:
    settings = {name: value for name, value in config.items() if name not in _NOT_SETTINGS}
    is_auto = config["pseudo_domains"] == AUTO
    for transform in config["transforms"] if is_auto else config["pseudo_domains"].split("+"):
        settings |= {
            f"{transform}.{name}": value for name, value in config["transforms"].get(transform, {}).items()
        }
    # The fingerprint does not cover these, and two such folders may have one name.
    if outside := [target for target in config["target"] if target not in data["domains"]]:
        settings["other_targets"] = " ".join(outside)
    hparams: dict[str, Any] | None = hparams_of(config)
    if config["hparams_seed"]:
        hparams = plan["hparams_before_search"] if plan else None
    return PmdgRecord(
        folder=job.folder,
        dataset=Dataset(data["name"], data["fingerprint"], tuple(data["domains"])),
        sources=tuple(config["source"]),
        targets=tuple(targets),
        seed=config["seed"],
        hparams_seed=config["hparams_seed"],
        algorithm=_learner(config),
        pseudo_domains=config["pseudo_domains"]
        + "†" * config["exclude_target_style"]
        + "‡" * outcome.get("saw_target", False),
        settings=settings,
        hparams=hparams,
        tracks_targets=config["track_targets"],
        config=config,
        sweep_file=plan["sweep"] if plan else None,
        **outcome,
    )
