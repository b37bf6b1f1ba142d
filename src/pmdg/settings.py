"""Turns values from a command line or a TOML file into a typed dataclass."""

import math
from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral, Real
from os import PathLike, fspath
from textwrap import shorten
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from pmdg.errors import PmdgError, match_name

T = TypeVar("T")

_LONGEST_VALUE_SHOWN = 200
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def build(cls: type[T], values: Mapping[str, Any], kind: str) -> T:
    """An instance of the dataclass `cls`. In messages a field is called a `kind`, as in "SD setting"."""
    return cls(**typed_values(cls, values, kind))


def typed_values(cls: Any, values: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """`values` under the names, and with the types, of the dataclass `cls`."""
    hints = get_type_hints(cls)
    names = [field.name for field in fields(cls) if field.init]
    typed = {}
    for spelling, value in values.items():
        name = match_name(spelling, names, kind)
        if name in typed:
            raise PmdgError(f"The {kind} {name} is given twice.")
        typed[name] = convert(value, hints[name], name)
    return typed


def convert(value: Any, hint: Any, name: str) -> Any:
    """`value` as the type `hint`: a scalar, a literal, a tuple, a table, or any of them or None."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        if value is None and NoneType in arguments:
            return None
        return convert(value, arguments[0], name)
    if origin is Literal:
        by_text = {str(choice): choice for choice in arguments}
        return by_text[match_name(str(value), by_text, name)]
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(convert(item, arguments[0], name) for item in items)
    if origin is dict:
        if not isinstance(value, Mapping):
            raise PmdgError(f"{name} must be a table of names and values, not {_short(value)}.")
        return {key: convert(item, arguments[1], f"{name}.{key}") for key, item in value.items()}
    if hint not in _DESCRIPTIONS:
        return fspath(value) if isinstance(value, PathLike) else value
    try:
        return _scalar(value, hint)
    except (KeyError, ValueError):
        raise PmdgError(f"{name} must be {_DESCRIPTIONS[hint]}, not {_short(value)}.") from None


def _short(value: Any) -> str:
    """An array or a long list would fill the screen."""
    return shorten(repr(value), _LONGEST_VALUE_SHOWN, placeholder=" …")


def _scalar(value: Any, hint: type) -> Any:
    if hint is bool:
        return _TRUTH[str(value).casefold()]
    if isinstance(value, bool) or not isinstance(value, str | PathLike | Real):
        raise ValueError
    if hint is str:
        return fspath(value) if isinstance(value, PathLike) else str(value)
    if hint is int and isinstance(value, Integral):
        return int(value)
    number = float(str(value))
    if not math.isfinite(number) or (hint is int and not number.is_integer()):
        raise ValueError
    return hint(number)
