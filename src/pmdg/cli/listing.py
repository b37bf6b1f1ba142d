"""`pmdg list`."""

import json
from collections.abc import Callable
from importlib.resources import files
from pkgutil import resolve_name
from typing import Any

from pmdg.cli.tables import print_table
from pmdg.errors import match_name
from pmdg.recipes import DEFAULT_RECIPE, built_in_recipes
from pmdg.registry import ALGORITHMS, TRANSFORMS, Registry


def list_names(kind: str | None = None, /) -> None:
    """Show what exists, with its defaults.

    Parameters
    ----------
    kind
        algorithms, transforms, datasets or recipes. Default: the names of all four.
    """
    if kind is not None:
        _TABLES[match_name(kind, _TABLES, "list")]()
        return

    from pmdg.data.published.known import KNOWN_DATASETS

    names = (ALGORITHMS.names(), TRANSFORMS.names(), KNOWN_DATASETS, built_in_recipes())
    print_table(("pmdg list …", "Names"), zip(_TABLES, map(", ".join, names), strict=True))


def _descriptions(registry: Registry) -> dict[str, dict[str, Any]]:
    """Importing a method imports torch, so built-in ones are read from what `make catalogue` writes."""
    built_in = json.loads((files("pmdg") / "catalogue.json").read_bytes())[registry.kind]
    describe = f"pmdg.{registry.kind}s.catalogue:describe"
    return built_in | {name: resolve_name(describe)(name) for name in registry.plugins}


def _defaults(settings: list[dict[str, Any]]) -> str:
    return " ".join(f"{setting['name']}={setting['default']}" for setting in settings)


def _algorithms() -> None:
    descriptions = _descriptions(ALGORITHMS)
    common = descriptions["ERM"]["hparams"]
    rows = [
        (name, about["summary"], _defaults([own for own in about["hparams"] if own not in common]))
        for name, about in descriptions.items()
    ]
    print_table(("Algorithm", "Idea", "Defaults (--hp.NAME)"), rows)
    print(f"Common defaults: {_defaults(common)}")


def _transforms() -> None:
    descriptions = _descriptions(TRANSFORMS).items()
    rows = [
        (name, about["title"], about["summary"], _defaults(about["settings"])) for name, about in descriptions
    ]
    print_table(("Name", "Transform", "Effect", "Defaults (--transforms.NAME.SETTING)"), rows)


def _datasets() -> None:
    from pmdg.data.published.known import KNOWN_DATASETS

    rows = [
        (name, str(known.num_classes), f"{known.images:,}", ", ".join(known.domains), known.terms)
        for name, known in KNOWN_DATASETS.items()
    ]
    print_table(("Dataset", "Classes", "Images", "Domains", "Terms"), rows, numeric=(1, 2))


def _recipes() -> None:
    rows = [
        (name, path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# "))
        for name, path in built_in_recipes().items()
    ]
    print_table(("Recipe", "Settings"), rows)
    print(f"Without --recipe, a run uses '{DEFAULT_RECIPE}'.")


_TABLES: dict[str, Callable[[], None]] = {
    "algorithms": _algorithms,
    "transforms": _transforms,
    "datasets": _datasets,
    "recipes": _recipes,
}
