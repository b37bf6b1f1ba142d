"""Writes the options of `pmdg.train` as a TypedDict, from which editors complete them."""

from pathlib import Path
from textwrap import fill
from typing import Literal, get_args, get_origin, get_type_hints

from docstring_parser import parse_from_object

from pmdg.config import Config, option_names

OPTIONS = Path(__file__).parents[1] / "src" / "pmdg" / "options.py"
HEADER = '''"""The options of `pmdg.train`, for editors. `make catalogue` writes this file from `Config`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class TrainOptions(TypedDict, total=False):
'''
PATHS = ("target", "validation", "backbone")


def annotation(name: str, hint: object) -> str:
    text = "str | PathLike[str]" if name in PATHS else "str"
    if get_origin(hint) is Literal:
        return f"Literal[{', '.join(map(repr, get_args(hint)))}]".replace("'", '"')
    if get_origin(hint) is tuple:
        return f"{text} | Sequence[{text}]"
    if get_origin(hint) is dict:
        return "Mapping[str, Any]"
    kind = (get_args(hint) or [hint])[0]
    return text if kind is str else kind.__name__


def options_text() -> str:
    hints = get_type_hints(Config)
    descriptions = {field.arg_name: field.description for field in parse_from_object(Config).params}
    lines = []
    for name in option_names()[1:]:  # `data` is a parameter of its own.
        lines.append(f"    {name}: {annotation(name, hints[name])}")
        lines.append(
            fill(f'"""{descriptions[name]}"""', 110, initial_indent="    ", subsequent_indent="    ")
        )
    return HEADER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    OPTIONS.write_text(options_text(), encoding="utf-8")
