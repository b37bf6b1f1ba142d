"""What a page can show besides the scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pmdg.data import ImageSet
from pmdg.data.findings import Findings
from pmdg.features.suspects import Suspects


class Section(NamedTuple):
    """A part of the page that the caller words. All of it is plain text."""

    heading: str
    sentences: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = ()
    """A table. The first row is its header."""


class PseudoDomain(NamedTuple):
    title: str
    pictures: Sequence[np.ndarray]
    """uint8 H×W×3."""
    dropped_because: str | None = None
    remark: str = ""


@dataclass(frozen=True, kw_only=True)
class Extras:
    title: str = "Image classifier"
    location: str = "MODEL"
    """What names the model in the commands that the page suggests."""
    result: Mapping[str, Any] = field(default_factory=dict)
    """A run's `Result`. Any of its keys may be absent."""
    suspects: Suspects | None = None
    near_duplicates: Sequence[ImageSet] = ()
    findings: Findings = field(default_factory=Findings)
    pseudo_domains: Sequence[PseudoDomain] = ()
    notes: Sequence[str] = ()
    """Sentences that qualify the figures. They stand at the top."""
    sections: Sequence[Section] = ()
