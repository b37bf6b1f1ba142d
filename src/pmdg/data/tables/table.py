"""A listing's cells as text, whatever holds them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pmdg.errors import PmdgError


@dataclass(frozen=True)
class Table:
    name: str
    header: Sequence[str]
    texts: Mapping[str, list[str]]
    """The columns that hold one name or number in each row."""
    row_name: Callable[[int], str]
    """What a message calls a row."""
    with_images: Sequence[str] = ()
    """The columns that hold the images themselves."""

    def column(self, name: str) -> list[str]:
        if name not in self.texts:
            raise PmdgError(f"The column {name} of {self.name} must hold one name or number in each row.")
        return self.texts[name]


def cell_text(value: Any, names: Sequence[str] | None = None) -> str:
    """Numbers are looked up in `names`. Empty for no value: NaN in pandas, -1 in Hugging Face."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if names and isinstance(value, int):
        return str(names[value]) if 0 <= value < len(names) else ""
    return "" if value is None or value != value else str(value).strip()
