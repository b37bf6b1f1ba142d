"""Resolves a grid into runs, each with its settings and its folder."""

import hashlib
import json
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import tomli_w

from pmdg.algorithms import resolve_hparams
from pmdg.config import Config, Role, settings_with
from pmdg.data import Splits, load_splits
from pmdg.data.columns import ColumnNames
from pmdg.data.listing import Listing
from pmdg.data.sources import open_listing
from pmdg.errors import PmdgError, match_name
from pmdg.experiments.domains import Division, divisions
from pmdg.experiments.grid import MOST_RUNS, Case, Grid, combinations, count_combinations, overlay, values_of
from pmdg.files import write_text
from pmdg.jobs import Job
from pmdg.recipes import configure, make_request
from pmdg.recipes.request import Request
from pmdg.recipes.target_style import group_targets
from pmdg.reports.pmdg_runs import hparams_of
from pmdg.reports.records import Dataset
from pmdg.training.inputs import check_finished_run, fingerprints
from pmdg.training.plan import named_or_candidates, resolve
from pmdg.training.swad import Swad
from pmdg.training.views import changed_settings

_COLUMNS = ("domain_column", "image_column", "label_column", "group_column")


@dataclass(frozen=True)
class PlannedRun:
    config: Config
    dataset: Dataset
    test_sets: tuple[str, ...]
    """The names under which the result will list the targets."""
    hparams_before_search: dict[str, Any]
    """What the draws of one search share, by which a report knows that they belong together."""
    fingerprints: dict[str, str]

    def job_in(self, out: Path) -> Job:
        """Its folder is named by the data's content, not its path, so that either can move."""
        identity = self.config.identity() | {"data": self.dataset.fingerprint}
        return Job(out / _digest(json.dumps(identity, sort_keys=True)))


@dataclass(frozen=True)
class SweepPlan:
    grid: Grid
    out: Path
    runs: dict[Job, PlannedRun]
    listings: dict[str, Listing]
    """By location."""

    def description(self, job: Job) -> dict[str, Any]:
        """What `job.json` holds."""
        run = self.runs[job]
        return {
            "config": run.config.identity(),
            "machine": {name: getattr(run.config, name) for name in (*settings_with(Role.MACHINE), "format")},
            "data": run.dataset._asdict(),
            "test_sets": run.test_sets,
            "hparams_before_search": run.hparams_before_search,
            "sweep": self._sweep_file,
        }

    def write(self) -> None:
        """Records the grid and every run still to be made, so that a report knows what is missing."""
        (self.out / self._sweep_file).parent.mkdir(parents=True, exist_ok=True)
        write_text(self.out / self._sweep_file, self._toml)
        for job, run in self.runs.items():
            if job.finished and job.plan_path.exists():
                continue
            job.write_plan(self.description(job))
            if job.config_path.exists() and job.config.data != run.config.data:  # The same images have moved.
                write_text(job.config_path, replace(job.config, data=run.config.data).to_toml())

    @cached_property
    def _toml(self) -> str:
        return tomli_w.dumps(self.grid.to_table())

    @cached_property
    def _sweep_file(self) -> str:
        return f"sweeps/{_digest(self._toml)[:8]}.toml"


def make_plan(grid: Grid, out: Path, usual_precision: str) -> SweepPlan:
    """Writes nothing into `out`. `usual_precision` is what `auto` means where the runs will be made."""
    planner = _Planner()
    cases = [_with_recipe(case) for case in grid.cases]
    listings = [planner.listings_of(case) for case in cases]
    divided = [divisions(case, own) for case, own in zip(cases, listings, strict=True)]
    count = sum(count_combinations(case) * len(own) for case, own in zip(cases, divided, strict=True))
    if count > MOST_RUNS:
        raise PmdgError(f"This sweep has {count:,} runs, and the limit is {MOST_RUNS:,}. Split it.")

    runs = [run for case, own in zip(cases, divided, strict=True) for run in planner.runs_of(case, own)]
    planner.check_hparams_were_used()
    runs.sort(key=lambda run: (run.config.seed, run.config.hparams_seed))  # Tables fill one seed at a time.
    # A sweep that was begun on other hardware keeps its precision, instead of starting afresh.
    by_precision = (_by_job(runs, out, precision) for precision in (usual_precision, "bf16", "fp32"))
    by_job = max(by_precision, key=lambda candidate: sum(job.folder.exists() for job in candidate))
    for job, run in by_job.items():
        if job.finished:
            check_finished_run(job, run.fingerprints)

    cases = [
        case | {"data": [one.location for one in own]} for case, own in zip(cases, listings, strict=True)
    ]
    distinct = {listing.location: listing for own in listings for listing in own}
    return SweepPlan(replace(grid, cases=cases), out, by_job, distinct)


def _by_job(runs: list[PlannedRun], out: Path, precision: Any) -> dict[Job, PlannedRun]:
    resolved = (
        replace(run, config=replace(run.config, precision=precision))
        if run.config.precision == "auto"
        else run
        for run in runs
    )
    return {run.job_in(out): run for run in resolved}


def _with_recipe(case: Case) -> Case:
    """A recipe may name the data and the domains. One that is a file is found again from any folder."""
    recipe = configure(case.get("recipe"))
    named: Case = {"data": recipe.data, "target": list(recipe.target)}
    named |= {name: getattr(recipe, name) for name in _COLUMNS}
    named["source"] = [list(recipe.source)] if recipe.source else []
    case = overlay({name: value for name, value in named.items() if value}, case)
    if case.get("recipe", "").lower().endswith(".toml"):
        case["recipe"] = str(Path(case["recipe"]).resolve())
    return case


class _Planner:
    """Opens each dataset, and splits it in each way, only once."""

    def __init__(self) -> None:
        self._open_listing = cache(open_listing)
        self._splits: dict[Hashable, Splits] = {}
        self._hparam_errors: dict[str, PmdgError | None] = {}

    def listings_of(self, case: Case) -> list[Listing]:
        if "data" not in case:
            raise PmdgError("Name the data to sweep over, or a sweep file that does.")
        columns = ColumnNames(
            **{name.removesuffix("_column"): case[name] for name in _COLUMNS if name in case}
        )
        return [self._open_listing(str(data), columns) for data in values_of(case, "data")]

    def runs_of(self, case: Case, divided: list[Division]) -> Iterator[PlannedRun]:
        for options in combinations(case):
            base = make_request(case.get("recipe"), **{"page": False} | options | {"hp": None})
            for listing, sources, targets in divided:
                hp = self._own_hparams(base.config(), options["hp"], listing.name)
                request = base.with_options(data=listing.location, source=sources, target=targets, hp=hp)
                if case.get("cross_validate"):
                    yield from self._cross_validated(request.with_options(track_targets=True))
                else:
                    yield from self._planned(request)

    def check_hparams_were_used(self) -> None:
        for error in filter(None, self._hparam_errors.values()):
            raise error

    def _own_hparams(self, config: Config, hp: dict[str, Any], dataset: str) -> dict[str, Any]:
        """A hyperparameter applies to those of the sweep's algorithms that have it."""
        own = {}
        for spelling, value in hp.items():
            names = _hparam_names(config.algorithm, dataset, config.swad)
            try:
                own[match_name(spelling, names, f"{config.algorithm} hyperparameter")] = value
                self._hparam_errors[spelling] = None
            except PmdgError as error:
                self._hparam_errors.setdefault(spelling, error)
        return own

    def _cross_validated(self, request: Request) -> Iterator[PlannedRun]:
        """The run, and for each of its sources the run that is trained without it."""
        config = request.config()
        if len(config.source) < 2:
            raise PmdgError("cross_validate needs runs with two or more sources: add --leave-one-out.")
        runs = list(self._planned(request))
        yield from runs
        # To be reported with the run, they need its pseudo-domains and any targets from outside the dataset.
        request = request.with_options(pseudo_domains=runs[0].config.pseudo_domains)
        outside = [target for target in config.target if target not in runs[0].dataset.domains]
        for left_out in config.source:
            sources = tuple(source for source in config.source if source != left_out)
            targets = (left_out, *outside) if outside else ()
            yield from self._planned(request.with_options(source=sources, target=targets))

    def _planned(self, request: Request) -> Iterator[PlannedRun]:
        """One run, or under the † rule one for each group of targets."""
        if not request.config().exclude_target_style:
            yield self._one_run(request)
            return
        whole = self._one_run(request.with_options(exclude_target_style=False)).config
        for targets in group_targets(named_or_candidates(whole), whole.target) or [()]:
            yield self._one_run(request.with_options(target=targets))

    def _one_run(self, request: Request) -> PlannedRun:
        early = request.config()
        key = (early.seed, *(getattr(early, name) for name in settings_with(Role.SPLIT)))
        if key not in self._splits:
            self._splits[key] = load_splits(early)
        splits = self._splits[key]
        plan = resolve(request, splits)
        defaults = resolve(request.with_options(hparams_seed=0), splits) if early.hparams_seed else plan
        return PlannedRun(
            replace(plan.config, transforms=_transforms_in_use(plan.config)),
            Dataset(splits.name, splits.fingerprint, splits.domains),
            tuple(splits.test),
            hparams_of(defaults.config.identity()),
            fingerprints(plan, splits),
        )


@cache
def _hparam_names(algorithm: str, dataset: str, swad: bool) -> list[str]:
    return list(
        resolve_hparams(algorithm, {}, dataset=dataset, hparams_seed=0, selection=Swad if swad else None)
    )


def _transforms_in_use(config: Config) -> dict[str, dict[str, Any]]:
    """The settings that change anything, in one spelling."""
    changed = {name: changed_settings(name, given) for name, given in config.transforms.items()}
    return {
        name: own for name, own in changed.items() if own and name in named_or_candidates(config).split("+")
    }


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
