"""The error that users see, and helpers that word it."""

import re
import shlex
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from importlib.metadata import requires
from types import ModuleType

_LONGEST_LIST_OF_CHOICES = 12


class PmdgError(Exception):
    """Something the user can put right. The command line prints the message without a traceback."""


class Diverged(PmdgError):
    """The loss is no longer a number."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, which saved a checkpoint first."""

    def __init__(self, message: str, signal_number: int = 2) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def match_name(name: str, choices: Iterable[str], kind: str) -> str:
    """The choice that `name` spells, in any letter case and with or without `-`, `_` or spaces."""
    choices = list(choices)
    if name in choices:
        return name
    by_spelling = {spelling(choice): choice for choice in choices}
    if spelling(name) in by_spelling:
        return by_spelling[spelling(name)]

    message = f"Unknown {kind} '{name}'."
    if nearest := get_close_matches(spelling(name), by_spelling, cutoff=0.5):
        message += f" Did you mean {' or '.join(by_spelling[match] for match in nearest)}?"
    if len(choices) <= _LONGEST_LIST_OF_CHOICES or (not nearest and len(choices) <= 50):
        message += f" Choices: {', '.join(choices) or 'none'}."
    raise PmdgError(message)


def spelling(name: str) -> str:
    return name.casefold().translate(str.maketrans("", "", "-_ "))


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        # Named one by one, so that the command works wherever pmdg was installed from.
        requirements = (line.partition(";") for line in requires("pmdg") or [])
        packages = [name.strip() for name, _, marker in requirements if re.search(rf"\b{extra}\b", marker)]
        command = shlex.join(["pip", "install", *packages])
        raise PmdgError(f"{purpose} needs the extra pmdg[{extra}]. Run: {command}") from error
