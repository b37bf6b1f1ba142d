"""`pmdg.advise`: the stage of a run that chooses the pseudo-domains, on its own."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from pmdg.config import AUTO
from pmdg.data import Data
from pmdg.errors import PmdgError
from pmdg.features.choice import Advice
from pmdg.options import TrainOptions
from pmdg.recipes import make_request
from pmdg.registry import transform_names
from pmdg.training.api import planned_work
from pmdg.training.stages.choosing import assess


def advise(
    data: Data,
    *,
    candidates: str | None = None,
    recipe: str | Path | None = None,
    **options: Unpack[TrainOptions],
) -> Advice:
    """Measures which transforms make a new domain of the source and keep its labels. It looks at no target.

    Parameters
    ----------
    data
        Labelled images, in any form that `pmdg.train` takes.
    candidates
        Transforms joined by +. Default: those from which `--pseudo-domains auto` chooses.
    recipe, options
        As for `pmdg.train`.

    Examples
    --------
    >>> pmdg.advise("photos").pseudo_domains
    'Org+Sketch+RC+TA+IM'
    """
    names = tuple(dict.fromkeys(transform_names(candidates))) if candidates else None
    if names == ("Org",):
        raise PmdgError("Name at least one candidate besides Org.")
    request = make_request(recipe, **options).with_options(pseudo_domains=AUTO)
    with planned_work(request, data) as work:
        return assess(work, replace(work.domains, transforms=names or work.domains.transforms))
