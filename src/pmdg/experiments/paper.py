"""`pmdg.paper`: runs one of the paper's studies, and writes its table or figure."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pmdg.config import Role, settings_with
from pmdg.data.listing import Listing
from pmdg.errors import PmdgError, match_name
from pmdg.experiments.grid import Case, Grid, Launch, overlay, read_grid, values_of
from pmdg.experiments.studies import accuracy_tables, correlation, equal_data, gains
from pmdg.experiments.studies.outcomes import Exhibit, Outcomes, collect
from pmdg.experiments.sweeps import run_grid
from pmdg.outputs import write_output
from pmdg.recipes import configure
from pmdg.registry import ALGORITHMS, transform_names
from pmdg.reports import figures, page, tables
from pmdg.reports.methods import describe
from pmdg.reports.records import Record
from pmdg.reports.summary import SUFFIXES, TABLE_WRITERS, to_csv

STUDIES: dict[str, tuple[str, Callable[[Outcomes, str], Exhibit]]] = {
    "table1": ("Table 1", accuracy_tables.accuracy_tables),
    "table3": ("Table 3", accuracy_tables.accuracy_tables),
    "figure3": ("Figure 3", gains.gain_map),
    "figure4": ("Figure 4", correlation.correlation_plot),
    "figure5": ("Figure 5", equal_data.equal_data_plot),
}

# These would change what a study compares.
FIXED_SETTINGS = ("target", "exclude_target_style", "hparams_seed", "leave_one_out", "cross_validate")
# These leave the protocol as it is, or are checked on their own.
_HARMLESS_SETTINGS = (*settings_with(Role.CELL, Role.WITHIN_PROTOCOL, Role.MACHINE), "format")


@dataclass(frozen=True)
class Study:
    """What `paper` made. Printing it gives the tables."""

    records: list[Record]
    tables: list[tables.Table]
    files: list[Path]

    def __str__(self) -> str:
        return "\n\n".join(map(tables.to_text, self.tables))


def paper(
    study: str,
    *data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    train: bool = True,
    dry_run: bool = False,
    **options: Any,
) -> Study:
    """Makes the runs of `study` in `out`/runs, and writes its tables and figure into `out`.

    `data` replaces the paper's datasets. `options` are those of `pmdg paper`, with underscores.
    """
    name = match_name(study, STUDIES, "study")
    given = Grid([{}], Launch()).with_options({**options, "data": data or None})
    [changes] = given.cases
    grid = Grid(study_cases(name, changes), given.launch)
    plan, records = run_grid(grid, Path(out) / "runs", train=train and not dry_run, write=not dry_run)
    if dry_run:
        return Study(records, [], [])

    outcomes = collect(records)
    changed = _changed_settings(name, changes)
    listings = {run.dataset: plan.listings[run.config.data] for run in plan.runs.values()}
    for dataset in outcomes.datasets:
        own = [outcomes.comparisons[entry, dataset] for entry in outcomes.entries]
        partial = [] if all(comparison.is_whole for comparison in own) else ["not every source"]
        outcomes.departures[dataset] = changed + _changed_data(listings[own[0].dataset]) + partial
    title, present = STUDIES[name]
    with figures.house_style():
        exhibit = present(outcomes, title)
        if exhibit.figure and any(outcomes.departures.values()):
            exhibit.figure.supxlabel(
                "Not the paper's protocol: see the table's notes.", fontsize=8, color="0.4"
            )
        return Study(records, exhibit.tables, _write(exhibit, title, Path(out) / name))


def study_cases(name: str, changes: Case) -> list[Case]:
    """Algorithms, pseudo-domains and backbones choose among the study's own. Other settings override."""
    _check_changes(name, changes)
    cases = read_grid(Path(__file__).with_name("studies") / f"{name}.toml").cases
    backbones = list(dict.fromkeys(case["backbone"] for case in cases))
    of_recipe = configure(changes.get("recipe", "paper")).backbone
    chosen = values_of(changes, "backbone") or (backbones if of_recipe == backbones[0] else [of_recipe])
    replacements = dict(zip(backbones, chosen, strict=False))
    if len(chosen) > len(backbones):
        raise PmdgError(
            f"{name} takes at most {len(backbones)} --backbone, in place of {' and '.join(backbones)}."
        )

    cases = [case for case in cases if case["backbone"] in replacements]
    baseline = [cases.pop(0)] if name == "figure3" else []
    cases = _only(cases, "algorithm", [ALGORITHMS.canonical(own) for own in values_of(changes, "algorithm")])
    wanted = ["+".join(transform_names(own.rstrip("†"))) for own in values_of(changes, "pseudo_domains")]
    cases = _only(cases, "pseudo_domains", wanted)

    overrides = {
        setting: changes[setting] for setting in changes if setting not in ("algorithm", "pseudo_domains")
    }
    without_source = {setting: value for setting, value in overrides.items() if setting != "source"}
    return [
        overlay(case, without_source if case.get("leave_one_out") else overrides)
        | {"backbone": replacements[case["backbone"]]}
        for case in (*baseline, *cases)
    ]


def _check_changes(name: str, changes: Case) -> None:
    fixed = (*FIXED_SETTINGS, *["pseudo_domains"] * (name in ("figure4", "figure5")))
    may_have_several = ["data", "source", "seed", "algorithm", "pseudo_domains", "backbone"]
    may_have_several += ["max_train_images"] * (name == "figure5")
    values = changes | {f"hp.{hparam}": value for hparam, value in changes.get("hp", {}).items()}
    for setting in values:
        if setting in fixed:
            raise PmdgError(f"{name} decides {setting} itself. For other experiments, use `pmdg sweep`.")
        if len(values_of(values, setting)) > 1 and setting not in may_have_several:
            raise PmdgError(f"{name} takes one value of {setting}. For several, use `pmdg sweep`.")


def _only(cases: Sequence[Case], axis: str, wanted: Sequence[str]) -> list[Case]:
    present = dict.fromkeys(value for case in cases for value in values_of(case, axis))
    if missing := [value for value in wanted if value not in present]:
        raise PmdgError(f"This study has no {missing[0]}. Choose among {', '.join(present)}.")
    narrowed = [
        case | {axis: [v for v in values_of(case, axis) if not wanted or v in wanted]} for case in cases
    ]
    return [case for case in narrowed if case[axis]]


def _changed_settings(name: str, changes: Case) -> list[str]:
    harmless = (*_HARMLESS_SETTINGS, "recipe", *["max_train_images"] * (name == "figure5"))
    options = {setting: values_of(changes, setting)[0] for setting in changes if setting not in harmless}
    options["hp"] = {hparam: values_of(changes["hp"], hparam)[0] for hparam in changes.get("hp", {})}
    # A local copy of a network's weights, or of its pictures, changes nothing.
    transforms = {
        transform: {
            setting: value for setting, value in own.items() if not Path(str(value)).expanduser().exists()
        }
        for transform, own in changes.get("transforms", {}).items()
    }
    options["transforms"] = {transform: own for transform, own in transforms.items() if own}
    ours, theirs = configure(changes.get("recipe", "paper"), **options), configure("paper")
    changed = [
        f"other settings in {setting}" if isinstance(value, Mapping) else describe(setting, value)
        for setting, value in vars(ours).items()
        if setting not in harmless and value not in (None, getattr(theirs, setting))
    ]
    if not {ours.backbone, *values_of(changes, "backbone")} <= {
        key[0] for key in accuracy_tables.published()
    }:
        changed.append("another backbone")
    return [", ".join(changed)] if changed else []


def _changed_data(listing: Listing) -> list[str]:
    if listing.name not in accuracy_tables.PAPER_DATASETS or not listing.known:
        return ["not one of its datasets"]
    return ["not the published number of images"] if listing.count_mismatches() else []


def _write(exhibit: Exhibit, title: str, stem: Path) -> list[Path]:
    picture = [page.image_tag(exhibit.figure, title)] if exhibit.figure else []
    texts = {name: "\n\n".join(map(write, exhibit.tables)) + "\n" for name, write in TABLE_WRITERS.items()}
    texts["csv"] = to_csv(exhibit.rows)
    texts["html"] = page.html_page(title, [*picture, *map(tables.to_html, exhibit.tables)])
    files = []
    for name, text in texts.items():
        files.append(stem.with_suffix(SUFFIXES[name]))
        write_output(files[-1], text)
    if exhibit.figure:
        for suffix in ("png", "pdf"):
            files.append(stem.with_suffix(f".{suffix}"))
            write_output(files[-1], figures.encode(exhibit.figure, suffix))
    return files
