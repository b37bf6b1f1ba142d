"""`pmdg train`."""

import os
from pathlib import Path
from typing import Any

from pmdg.cli.options import config_options
from pmdg.cli.outcome import print_outcome
from pmdg.recipes import make_request


@config_options()
def train(data: str | None = None, /, *, out: Path, recipe: str | None = None, **options: Any) -> None:
    """Train on the source, and test on the other domains.

    Running the same command again resumes a run that was stopped.

    Parameters
    ----------
    data
        A folder class/image or domain/class/image, an archive, a Parquet or CSV listing, or a name
        such as pacs.
    out
        The run's folder.
    recipe
        A name from `pmdg list recipes`, or a TOML file such as a run's config.toml. Options override it.
        Default: robust.
    """
    request = make_request(recipe, data=data, **options)

    from pmdg.training.api import train_request

    run = train_request(request, out)
    if os.environ.get("RANK", "0") == "0":
        print_outcome(run)
