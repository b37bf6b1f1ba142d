"""The columns of a listing that a user names."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ColumnNames:
    """Where a name is None, the column is found by its usual names."""

    domain: str | None = None
    image: str | None = None
    label: str | None = None
    group: str | None = None
    are_optional: bool = False
    """The names were given for other data, such as the source, so this listing may lack them."""


USUAL_COLUMNS = ColumnNames()
