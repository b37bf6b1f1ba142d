"""What a sweep asks for: values from a file and from options, and every combination of them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Literal

from pmdg.config import Role, option_names, settings_with
from pmdg.errors import PmdgError, match_name
from pmdg.recipes import read_toml
from pmdg.recipes.merging import merge
from pmdg.settings import build, convert

MOST_RUNS = 100_000
DEFAULT_SEEDS = (0, 1, 2)

Case = dict[str, Any]
"""Settings of `Config` and of the sweep itself. Most can have a list of values."""

# Every other setting is an axis of the grid.
SINGLE_SETTINGS = tuple(settings_with(Role.SINGLE, Role.MACHINE))
_SWEEP_SETTINGS = ("recipe", "leave_one_out", "cross_validate")
_PLURALS = {"seeds": "seed", "sources": "source", "targets": "target", "algorithms": "algorithm"}
_PLURALS |= {"backbones": "backbone", "hparams_seeds": "hparams_seed"}
_NAMES = [*option_names(), *_SWEEP_SETTINGS, *_PLURALS, "search"]


@dataclass(frozen=True)
class Launch:
    """Where the runs are made."""

    launcher: Literal["local", "slurm"] = "local"
    jobs: int = 1
    slurm: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 1 <= self.jobs <= 1024:
            raise PmdgError(f"jobs must be between 1 and 1,024, not {self.jobs:,}.")
        if self.slurm and self.launcher != "slurm":
            raise PmdgError("Options for Slurm need --launcher slurm.")


_LAUNCH_NAMES = [setting.name for setting in fields(Launch)]


@dataclass(frozen=True)
class Grid:
    """The union of its cases, each of which is a product of values."""

    cases: list[Case]
    launch: Launch

    def with_options(self, options: Mapping[str, Any]) -> "Grid":
        above = _canonical(options, "option", _LAUNCH_NAMES)
        launch = {name: above.pop(name) for name in _LAUNCH_NAMES if name in above}
        stays_on_slurm = str(launch.get("launcher", "slurm")).lower() == "slurm"
        launch["slurm"] = (self.launch.slurm if stays_on_slurm else {}) | convert(
            launch.get("slurm", {}), dict[str, str], "slurm"
        )
        return Grid(
            [overlay(case, above) for case in self.cases], build(Launch, vars(self.launch) | launch, "option")
        )

    def to_table(self) -> dict[str, Any]:
        """As a sweep file holds it."""
        return vars(self.launch) | {"case": self.cases}


def make_grid(arguments: Sequence[str | os.PathLike[str]], options: Mapping[str, Any]) -> Grid:
    """`arguments` are datasets, and at most one sweep file. Datasets and `options` override the file."""
    names = _listed(_plain(arguments[0] if len(arguments) == 1 else arguments))
    files = [name for name in names if name.lower().endswith(".toml")]
    if len(files) > 1:
        raise PmdgError("Give one sweep file. Its [[case]] tables can describe several grids.")
    grid = read_grid(Path(files[0])) if files else Grid([{}], Launch())
    data = [name for name in names if name not in files]
    return grid.with_options({**options, "data": data} if data else options)


def read_grid(path: Path) -> Grid:
    values = read_toml(path)
    try:
        shared = _canonical(values, "setting", [*_LAUNCH_NAMES, "case"])
        cases = _listed(shared.pop("case", [{}]))
        if not cases or not all(isinstance(case, dict) for case in cases):
            raise PmdgError("Each case must be a table that begins with [[case]].")
        [base] = (grid := Grid([{}], Launch()).with_options(shared)).cases
        return replace(grid, cases=[overlay(base, _canonical(case, "setting")) for case in cases])
    except PmdgError as error:
        raise PmdgError(f"In {path}: {error}") from error


def overlay(below: Case, above: Case) -> Case:
    merged = dict(below)
    replaces_domains = "source" in above or above.get("leave_one_out")
    if replaces_domains and ("source" in below or below.get("leave_one_out")):
        for name in ("source", "target", "leave_one_out"):  # The targets were chosen for the old sources.
            merged.pop(name, None)
    return merge(merged, above)


def values_of(case: Case, name: str) -> list[Any]:
    return _listed(case.get(name, []))


def combinations(case: Case) -> Iterator[dict[str, Any]]:
    """The options of `pmdg train` for each point of the grid, apart from the data and the domains."""
    axes = _axes(case)
    single = {name: case[name] for name in SINGLE_SETTINGS if name in case and name != "target"}
    for values in product(*axes.values()):
        options: dict[str, Any] = {"hp": {}} | single
        for (*tables, name), value in zip(axes, values, strict=True):
            reduce(lambda table, key: table.setdefault(key, {}), tables, options)[name] = value
        yield options


def count_combinations(case: Case) -> int:
    return prod(map(len, _axes(case).values()))


def _axes(case: Case) -> dict[tuple[str, ...], list[Any]]:
    """The values of each setting, by its path, such as ("transforms", "IM", "severity")."""
    others = (*SINGLE_SETTINGS, *_SWEEP_SETTINGS, "data", "source")
    varied = {"seed": list(DEFAULT_SEEDS)} | {name: case[name] for name in case if name not in others}
    return {path: _listed(values) for path, values in _leaves(varied)}


def _leaves(table: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    for name, value in table.items():
        if isinstance(value, Mapping):
            yield from (((name, *path), leaf) for path, leaf in _leaves(value))
        else:
            yield (name,), value


def _canonical(values: Mapping[str, Any], kind: str, more_names: Sequence[str] = ()) -> Case:
    case = {}
    for spelling, value in values.items():
        name = match_name(spelling, [*_NAMES, *more_names], kind)
        if value is not None:
            case[_PLURALS.get(name, name)] = _plain(value)
    for name, hint in (("hp", dict[str, Any]), ("transforms", dict[str, dict[str, Any]]), ("recipe", str)):
        if name in case:
            case[name] = convert(case[name], hint, name)
    for (*_, name), value in _leaves(case):
        if value == [] and name != "target":
            raise PmdgError(f"{name} has no values.")
    for name in ("leave_one_out", "cross_validate"):
        if name in case:
            case[name] = convert(case[name], bool, name)
    if case.get("leave_one_out") and "source" in case:
        raise PmdgError(
            "leave_one_out chooses the sources itself. To leave out only some domains, name them as targets."
        )
    if "search" in case:
        draws = convert(case.pop("search"), int, "search")
        if not 1 <= draws <= MOST_RUNS or "hparams_seed" in case:
            raise PmdgError(
                f"search must be between 1 and {MOST_RUNS:,}, and takes the place of hparams_seed."
            )
        case["hparams_seed"] = list(range(draws))
    return case


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _plain(value: Any) -> Any:
    """Paths, ranges, tuples and NumPy's arrays as TOML would hold them."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items() if item is not None}
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, Iterable) else value
