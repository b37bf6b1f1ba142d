"""The one way in which settings are laid over others: in recipes, options and sweeps."""

from collections.abc import Mapping
from typing import Any

from pmdg.config import Role, settings_with
from pmdg.errors import spelling


def merge(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """`above` wins. Tables are merged, and one way to give the length of training replaces the others."""
    lengths = settings_with(Role.LENGTH)
    displaced = lengths if above.keys() & lengths else []
    if above.get("epochs"):  # Passes without replacement cannot balance the classes.
        displaced = [*displaced, "class_balanced"]
    return _merge_tables({name: value for name, value in below.items() if name not in displaced}, above)


def _merge_tables(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    spelt_below = {spelling(name): name for name in below}
    for name, value in above.items():
        old = merged.get(key := spelt_below.get(spelling(name), name))
        merged[key] = (
            _merge_tables(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
        )
    return merged
