"""Recipes: named settings in TOML, which options override."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pmdg.config import LENGTHS, SETTINGS_OF_MACHINE, SETTINGS_OF_SPLITS, Config
from pmdg.errors import PmdgError, match_name, spelling
from pmdg.registry import ALGORITHMS, TRANSFORMS, transform_names
from pmdg.settings import typed_values

DEFAULT_RECIPE = "robust"
CONDITIONS = ("one_source", "pretrained", "pretrained_transformer", "pretrained_convnet")
"""Of the tables `[when.NAME]`. Where two hold and disagree, the later one wins."""
# The conditions are read from these, or they are needed before the conditions are known.
_UNCONDITIONAL = (
    *SETTINGS_OF_SPLITS,
    *SETTINGS_OF_MACHINE,
    *("seed", "backbone", "pretrained", "algorithm", "swad", "precision", "when"),
)
_LARGEST_FILE = 10 * 2**20


def built_in_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"), key=lambda p: p.stem)}


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise PmdgError(f"There is no file {path}.")
    if path.stat().st_size > _LARGEST_FILE:
        raise PmdgError(f"{path} is over {_LARGEST_FILE >> 20} MiB, too large for a file of settings.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise PmdgError(f"{path} is not valid TOML in UTF-8: {error}") from error


def configure(recipe: str | Path | None = None, /, **options: Any) -> Config:
    """The settings of `recipe`, a built-in name or a TOML file, with `options` laid over them."""
    return Config(**_overlay(_recipe_values(recipe or DEFAULT_RECIPE), _canonical(options, "option")))


def overridden(config: Config, **options: Any) -> Config:
    return Config(**_overlay(vars(config), _canonical(options, "option")))


def settle(config: Config, holding: Collection[str]) -> Config:
    """`config` with the tables of the conditions that are `holding` applied, and the others dropped."""
    values: dict[str, Any] = vars(config) | {"when": {}}
    for condition in CONDITIONS:
        if condition in holding:
            values = _overlay(values, config.when.get(condition, {}))
    return Config(**values)


def _recipe_values(recipe: str | Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    path = Path(recipe)
    if path.suffix.lower() != ".toml":
        recipes = built_in_recipes()
        path = recipes[match_name(str(recipe), recipes, "recipe")]
    elif children:
        path = children[-1].parent / path
    if path.resolve() in children:
        raise PmdgError(f"The recipe {path} extends itself.")

    values = read_toml(path)
    parent = next((values.pop(key) for key in list(values) if key.lower() == "extends"), None)
    inherited = _recipe_values(str(parent), (*children, path.resolve())) if parent else {}
    try:
        return _overlay(inherited, _canonical(values, "setting"))
    except PmdgError as error:
        raise PmdgError(f"In {path}: {error}") from error


def _canonical(values: Mapping[str, Any], kind: str) -> dict[str, Any]:
    typed = typed_values(Config, {name: value for name, value in values.items() if value is not None}, kind)
    if "algorithm" in typed:
        typed["algorithm"] = ALGORITHMS.canonical(typed["algorithm"])
    if "pseudo_domains" in typed:
        typed["pseudo_domains"] = "+".join(transform_names(typed["pseudo_domains"]))
    if "transforms" in typed:
        typed["transforms"] = {TRANSFORMS.canonical(name): own for name, own in typed["transforms"].items()}
    if "when" in typed:
        tables = typed["when"].items()
        typed["when"] = {match_name(name, CONDITIONS, "condition"): _conditional(own) for name, own in tables}
    return typed


def _conditional(values: Mapping[str, Any]) -> dict[str, Any]:
    typed = _canonical(values, "setting")
    if refused := [name for name in typed if name in _UNCONDITIONAL]:
        raise PmdgError(f"{refused[0]} cannot depend on a condition. Move it out of [when].")
    return typed


def _overlay(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """What `above` sets wins, also over what `below` sets under a condition."""
    displaced = set(LENGTHS) if above.keys() & LENGTHS else set()  # One way to give the length replaces all.
    if above.get("epochs"):
        displaced.add("class_balanced")
    kept = {name: value for name, value in below.items() if name not in displaced}
    outranked = dict.fromkeys(displaced) | dict(above)
    kept["when"] = {name: _without(table, outranked) for name, table in below.get("when", {}).items()}
    return _merge_tables(kept, above)


def _without(table: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    others = {spelling(name): value for name, value in other.items()}
    return {
        name: _without(value, others.get(spelling(name), {})) if isinstance(value, dict) else value
        for name, value in table.items()
        if isinstance(value, dict) or spelling(name) not in others
    }


def _merge_tables(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    return dict(below) | {
        name: _merge_tables(below.get(name, {}), value) if isinstance(value, dict) else value
        for name, value in above.items()
    }
