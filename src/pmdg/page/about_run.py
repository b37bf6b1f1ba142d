"""The sections that tell how a run's model was made."""

from collections.abc import Iterator, Mapping
from typing import Any

from pmdg.page.extras import Section

_DERIVATIONS = {"adaptation": "Adaptation", "distillation": "Distillation"}


def run_sections(result: Mapping[str, Any]) -> Iterator[Section]:
    for key, heading in _DERIVATIONS.items():
        if result.get(key):
            yield Section(heading, rows=_table(result[key]))
    if config := result.get("config"):
        is_head = result.get("selection") == "head"
        facts = {
            "backbone": config.get("backbone"),
            "image_size": config.get("image_size"),
            "training": "a head fitted to the frozen backbone" if is_head else None,
            "weights_of_step": result.get("selected_step") or None,
            "training_images": sum(result.get("data", {}).get("images", {}).get("train", {}).values())
            or None,
            "pseudo-domains": result.get("pseudo_domains"),
            "seed": config.get("seed"),
            "version_of_pmdg": result.get("versions", {}).get("pmdg"),
        }
        yield Section("How it was made", rows=_table(facts))


def _table(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Without a header."""
    rows = [("", "")]
    for key, value in values.items():
        rows += _rows(key.replace("_", " ").capitalize(), value)
    return rows


def _rows(title: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _rows(f"{title} · {key}", inner)
    elif value is not None:
        yield title, _text(value)


def _text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return str(round(value, 4) if isinstance(value, float) and abs(value) > 0.01 else value)
