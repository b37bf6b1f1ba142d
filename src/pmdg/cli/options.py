"""Gives a command one option per field of `Config`, so that each setting is declared and described once."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from cyclopts import Group, Parameter
from docstring_parser import parse_from_object

from pmdg.config import Config, option_names
from pmdg.recipes import make_request
from pmdg.recipes.request import Situation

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
    """Replaces a command's `**options`. It receives only what was typed, as text that a request converts.

    Options named in `several` take a list of values. The help shows the defaults of `recipe`.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [own for own in signature.parameters.values() if own.kind is not own.VAR_KEYWORD]
        descriptions = {field.arg_name: field.description for field in parse_from_object(Config).params}
        group, defaults = _GROUP_STARTS["data"], make_request(recipe).config(Situation())
        for name, hint in get_type_hints(Config).items():
            group = _GROUP_STARTS.get(name, group)
            wanted = name in only if only else name in option_names() and name not in without
            if wanted and name not in signature.parameters:
                annotation = _annotation(
                    hint,
                    descriptions[name] or "",
                    getattr(defaults, name),
                    group,
                    name in several,
                )
                kind = inspect.Parameter.KEYWORD_ONLY
                parameters.append(inspect.Parameter(name, kind, default=None, annotation=annotation))
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def _annotation(hint: Any, description: str, default: Any, group: Group, several: bool) -> Any:
    origin = get_origin(hint)
    if origin is Literal:
        description += f" One of {', '.join(str(choice).lower() for choice in get_args(hint))}."
    if default not in (None, "", (), {}, False):
        description += f" Default: {default}."

    many = several or origin is tuple
    parsed: Any = bool if hint is bool else list[str] if many else str
    if origin is dict:
        nested = get_origin(get_args(hint)[1]) is dict
        value: Any = list[str] if many else str
        parsed = dict[str, dict[str, value]] if nested else dict[str, value]
    placeholder = next((text for kind, text in _PLACEHOLDERS.items() if hint in (kind, kind | None)), "NAME")
    option = Parameter(help=description, group=group, consume_multiple=many, metavar=placeholder)
    return Annotated[parsed | None, option]
