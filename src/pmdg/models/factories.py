"""A user's own network, named as `module:factory`. Only a name that the user gives is ever imported."""

import inspect
import re
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from pmdg.errors import PmdgError
from pmdg.registry import Registry

FACTORY_NAME = re.compile(r"[\w.]+:[\w.]+")

_FACTORIES = Registry("backbone", {})
_named_by_user: set[str] = set()


def import_factory(name: str) -> None:
    """For a name that the user gave, and never for one that was read from a model file."""
    if not FACTORY_NAME.fullmatch(name) or not callable(_FACTORIES.load(name)):
        raise PmdgError(f"The backbone {name} is not a function or class named as module:factory.")
    _named_by_user.add(name)


def find_factory(name: str) -> Callable[..., Any] | None:
    """The factory, if calling it needs no import and runs only code that the user chose."""
    if name in _named_by_user:
        return _FACTORIES.load(name)
    module, _, attributes = name.partition(":")
    found: Any = sys.modules.get(module)
    for attribute in attributes.split("."):
        found = inspect.getattr_static(found, attribute, None)  # A module's __getattr__ might import.
    is_network_class = inspect.isclass(found) and issubclass(found, nn.Module)
    # A file must not be able to call just any imported function, such as os:abort.
    is_own_function = inspect.isfunction(found) and is_users_code(found)
    return found if is_network_class or is_own_function else None


def call_factory(name: str, **offered: Any) -> nn.Module:
    """Passes those of `offered` that the factory has a parameter for."""
    factory = find_factory(name)
    if factory is None:
        raise PmdgError(
            f"This model's network is made by the code {name}, which pmdg imports only if you name it. "
            f'If you trust it, add --backbone {name}, or backbone="{name}" in Python.'
        )
    try:
        parameters = inspect.signature(factory).parameters
        network = factory(**{key: value for key, value in offered.items() if key in parameters})
    except Exception as error:
        raise PmdgError(f"The backbone {name} failed: {type(error).__name__}: {error}") from error
    if not isinstance(network, nn.Module):
        raise PmdgError(f"The backbone {name} must return a torch.nn.Module, not {type(network).__name__}.")
    return network


def is_users_code(definition: Any) -> bool:
    """Whether a function or class comes from outside Python's library, installed packages and pmdg."""
    module = getattr(definition, "__module__", None) or "builtins"
    if module.partition(".")[0] in ("pmdg", *sys.stdlib_module_names):
        return False
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    is_installed = {"site-packages", "dist-packages"} & set(file.parts)
    return not is_installed and not file.is_relative_to(sysconfig.get_path("stdlib"))


def source_of(definition: Any) -> str:
    """The whole module's text, so that helpers and constants count. In a notebook, the definition's own."""
    if file := getattr(inspect.getmodule(definition), "__file__", None):
        return Path(file).read_text(encoding="latin-1") if Path(file).is_file() else ""
    try:
        return inspect.getsource(definition)
    except (OSError, TypeError):
        return ""
