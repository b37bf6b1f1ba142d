"""What a user asks for: a recipe with options over it, before the data and the backbone are known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Self

from pmdg.config import AUTO, Config, Role, settings_with
from pmdg.errors import PmdgError, spelling
from pmdg.recipes.merging import merge
from pmdg.registry import ALGORITHMS, TRANSFORMS, transform_names
from pmdg.settings import convert, typed_values

Values = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Situation:
    """What a recipe may depend on."""

    one_source: bool = True
    pretrained: bool = True
    transformer: bool = True
    image_text: bool = True
    """The backbone has a text tower."""
    frozen: bool = False
    wants_steps: bool = False
    """The user has set something that matters only to training by steps."""


@dataclass(frozen=True)
class Layer:
    values: Values = field(default_factory=dict)
    depending: Callable[[Situation], Values] | None = None
    """More values, which are laid over `values` once the situation is known."""
    built_in: bool = False


@dataclass(frozen=True)
class Request:
    """Later layers win."""

    layers: tuple[Layer, ...] = ()

    def with_options(self, **options: Any) -> Self:
        return type(self)((*self.layers, Layer(canonical(options, "option"))))

    def config(self, situation: Situation | None = None) -> Config:
        """Without a `situation`, only the settings that need none, such as those of the splits, are final."""
        return Config(**_merged(self.layers, situation))

    def given(self, situation: Situation | None = None) -> dict[str, Any]:
        """What the user has set, as opposed to a built-in recipe."""
        return _merged(tuple(layer for layer in self.layers if not layer.built_in), situation)

    @property
    def wants_steps(self) -> bool:
        given = self.given()
        return any(given.get(name) not in (None, {}) for name in settings_with(Role.LOOP))


def canonical(values: Values, kind: str) -> dict[str, Any]:
    """`values` with their settings' names and types. In messages a setting is called a `kind`."""
    typed = typed_values(Config, {name: value for name, value in values.items() if value is not None}, kind)
    if "algorithm" in typed:
        typed["algorithm"] = ALGORITHMS.canonical(typed["algorithm"])
    if "pseudo_domains" in typed:
        is_auto = spelling(typed["pseudo_domains"]) == AUTO
        typed["pseudo_domains"] = AUTO if is_auto else "+".join(transform_names(typed["pseudo_domains"]))
    if "transforms" in typed:
        typed["transforms"] = {TRANSFORMS.canonical(name): own for name, own in typed["transforms"].items()}
    # DomainBed counts the batch size among the hyperparameters.
    for name in [name for name in typed.get("hp", {}) if spelling(name) == "batchsize"]:
        size = convert(typed["hp"].pop(name), int, "batch_size")
        if typed.setdefault("batch_size", size) != size:
            raise PmdgError(f"batch_size is {typed['batch_size']}, but hp.batch_size is {size}. Give one.")
    return typed


def _merged(layers: tuple[Layer, ...], situation: Situation | None) -> dict[str, Any]:
    tables: list[Values] = []
    for layer in layers:
        tables.append(layer.values)
        if layer.depending and situation:
            tables.append(layer.depending(situation))
    return reduce(merge, tables, {})
