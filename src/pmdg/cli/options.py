"""Gives a command one option per field of `Config`, so that each setting is declared and described once."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import Field, fields
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from cyclopts import Group, Parameter
from docstring_parser import parse_from_object

from pmdg.config import Config
from pmdg.recipes import configure, settle

Command = TypeVar("Command", bound=Callable[..., Any])

# Each group of `--help` starts at the field named here.
_GROUP_STARTS = {
    "data": Group.create_ordered("Data"),
    "algorithm": Group.create_ordered("Algorithm"),
    "pseudo_domains": Group.create_ordered("Pseudo-domains"),
    "backbone": Group.create_ordered("Network"),
    "steps": Group.create_ordered("Schedule"),
    "precision": Group.create_ordered("Machine"),
}
_PLACEHOLDERS: dict[Any, str] = {int: "N", float: "NUMBER"}


def config_options(
    *,
    several: Collection[str] = (),
    without: Collection[str] = (),
    only: Collection[str] = (),
    recipe: str | None = None,
) -> Callable[[Command], Command]:
    """Replaces a command's `**options`. It receives only what was typed, as text that `configure` converts.

    Options named in `several` take a list of values. The help shows the defaults of `recipe`.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [own for own in signature.parameters.values() if own.kind is not own.VAR_KEYWORD]
        descriptions = {field.arg_name: field.description for field in parse_from_object(Config).params}
        group, defaults = _GROUP_STARTS["data"], settle(configure(recipe), ["pretrained"])
        for field in fields(Config):
            group = _GROUP_STARTS.get(field.name, group)
            wanted = field.name in only if only else field.name not in (*without, "when")
            if wanted and field.name not in signature.parameters:
                annotation = _annotation(
                    field,
                    descriptions[field.name] or "",
                    getattr(defaults, field.name),
                    group,
                    field.name in several,
                )
                kind = inspect.Parameter.KEYWORD_ONLY
                parameters.append(inspect.Parameter(field.name, kind, default=None, annotation=annotation))
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _annotation(field: Field[Any], description: str, default: Any, group: Group, several: bool) -> Any:
    origin = get_origin(field.type)
    if origin is Literal:
        description += f" One of {', '.join(get_args(field.type))}."
    if default not in (None, "", (), {}, False):
        description += f" Default: {default}."

    many = several or origin is tuple
    parsed: Any = bool if field.type is bool else list[str] if many else str
    if origin is dict:
        nested = get_origin(get_args(field.type)[1]) is dict
        parsed = dict[str, dict[str, str]] if nested else dict[str, list[str]] if many else dict[str, str]
    placeholder = next(
        (text for kind, text in _PLACEHOLDERS.items() if field.type in (kind, kind | None)), "NAME"
    )
    option = Parameter(help=description, group=group, consume_multiple=many, metavar=placeholder)
    return Annotated[parsed | None, option]
