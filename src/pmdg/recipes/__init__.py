"""Recipes: named settings in TOML, which options override."""

import tomllib
from functools import partial, reduce
from pathlib import Path
from typing import Any

from pmdg.config import Config, Role, settings_with
from pmdg.errors import PmdgError, match_name
from pmdg.recipes import robust
from pmdg.recipes.merging import merge
from pmdg.recipes.request import Layer, Request, Situation, Values, canonical
from pmdg.settings import convert

DEFAULT_RECIPE = "robust"

_DEPENDING = {"robust": robust.settings_for}
# The tables `[when.NAME]` of a recipe file. Where two hold and disagree, the later one wins.
_CONDITIONS = {
    "one_source": lambda situation: situation.one_source,
    "pretrained": lambda situation: situation.pretrained,
    "pretrained_transformer": lambda situation: situation.pretrained and situation.transformer,
    "pretrained_convnet": lambda situation: situation.pretrained and not situation.transformer,
}
# Only pmdg writes all of these into one file, and since format 2 it adds `format`.
_SIGNS_OF_A_RUNS_CONFIG = {"hparams_seed", "track_targets", "sync_bn", "tensorboard"}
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


def make_request(recipe: str | Path | None = None, /, **options: Any) -> Request:
    """`recipe`, a built-in name or a TOML file, with `options` laid over it."""
    request = Request(_layers(recipe or DEFAULT_RECIPE)).with_options(**options)
    request.config()  # Refuses a value that is out of range.
    return request


def configure(recipe: str | Path | None = None, /, **options: Any) -> Config:
    """The settings of that request which depend neither on the data nor on the backbone."""
    return make_request(recipe, **options).config()


def _layers(recipe: str | Path, children: tuple[Path, ...] = ()) -> tuple[Layer, ...]:
    path = Path(recipe)
    built_in = path.suffix.lower() != ".toml"
    if built_in:
        recipes = built_in_recipes()
        path = recipes[match_name(str(recipe), recipes, "recipe")]
    elif children:
        path = children[-1].parent / path
    if path.resolve() in children:
        raise PmdgError(f"The recipe {path} extends itself.")

    values = read_toml(path)
    if values.keys() >= _SIGNS_OF_A_RUNS_CONFIG:
        values.setdefault("format", 1)
    parent, when = _pop(values, "extends"), _pop(values, "when")
    inherited = _layers(str(parent), (*children, path.resolve())) if parent else ()
    if built_in and path.stem in _DEPENDING:
        inherited += (Layer(depending=_DEPENDING[path.stem], built_in=True),)
    try:
        depending = partial(_holding, _conditional_tables(when or {}))
        return (*inherited, Layer(canonical(values, "setting"), depending, built_in))
    except PmdgError as error:
        raise PmdgError(f"In {path}: {error}") from error


def _pop(values: dict[str, Any], name: str) -> Any:
    return next((values.pop(key) for key in list(values) if key.lower() == name), None)


def _conditional_tables(when: Any) -> dict[str, Values]:
    tables = {
        match_name(name, _CONDITIONS, "condition"): canonical(table, "setting")
        for name, table in convert(when, dict[str, dict[str, Any]], "when").items()
    }
    for name in settings_with(Role.SPLIT, Role.MACHINE, Role.EARLY):
        if any(name in table for table in tables.values()):
            raise PmdgError(f"{name} cannot depend on a condition. Move it out of [when].")
    return dict(tables)


def _holding(tables: dict[str, Values], situation: Situation) -> Values:
    holding = (tables.get(name, {}) for name, holds in _CONDITIONS.items() if holds(situation))
    return reduce(merge, holding, {})
