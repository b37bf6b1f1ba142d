"""Builds a transform from a class or a function, and describes it for listings."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

import numpy as np

from pmdg.errors import PmdgError
from pmdg.registry import TRANSFORMS
from pmdg.settings import build
from pmdg.transforms.base import Transform


class Function(Transform):
    """A plain `function(image)` or `function(image, rng)` as an image stage."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # Some compiled functions have no signature.
            parameters = []
        self._names_rng = any(parameter.name == "rng" for parameter in parameters)
        self._needs_two = sum(map(_is_required, parameters)) > 1

    @property
    def title(self) -> str:  # type: ignore[override]
        return _own_name(self._function)

    def image_stage(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self._names_rng:
            return self._function(image, rng=rng)
        return self._function(image, rng) if self._needs_two else self._function(image)


def as_transform(thing: Any, settings: Mapping[str, Any]) -> Transform:
    """`thing` is a transform, a callable, or the class of either."""
    name = title_of(thing)
    if isinstance(thing, type) and is_dataclass(thing):
        thing = build(thing, settings, f"{name} setting")
    elif settings:
        raise PmdgError(f"{name} takes no settings. To give it some, make it a dataclass.")
    elif isinstance(thing, type):
        thing = thing()
    if isinstance(thing, Transform):
        return thing
    if callable(thing):
        return Function(thing)
    raise PmdgError(f"A pseudo-domain must be a name, a Transform or a function, not {thing!r}.")


def title_of(thing: Any) -> str:
    is_transform = issubclass(thing if isinstance(thing, type) else type(thing), Transform)
    return (is_transform and thing.title) or _own_name(thing)


def describe(name: str) -> dict[str, Any]:
    """What `pmdg list transforms` shows."""
    thing = TRANSFORMS.load(name)
    settings = [
        {"name": field.name, "default": None if field.default is MISSING else field.default}
        for field in (fields(thing) if is_dataclass(thing) else ())
        if field.init
    ]
    summary = (thing.__doc__ or "").strip().partition("\n")[0]
    return {"title": title_of(thing), "summary": summary, "settings": settings}


def _own_name(thing: Any) -> str:
    return getattr(thing, "__name__", type(thing).__name__)


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
