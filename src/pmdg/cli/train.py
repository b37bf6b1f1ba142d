"""`pmdg train`."""

import os
from pathlib import Path
from typing import Any

from pmdg.cli.options import config_options
from pmdg.cli.robustness import print_robustness
from pmdg.cli.tables import print_run_accuracy
from pmdg.recipes import configure

_SELECTIONS = {
    "source-validation": "the weights of step {}, the best on source validation",
    "last": "the weights of the last step, {}",
    "latest-sound": "the weights of step {}, the latest that are not clearly worse on source validation",
    "swad": "SWAD's average of the weights, trained to step {}",
}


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
    config = configure(recipe, data=data, **options)

    from pmdg.training.api import train_config

    run = train_config(config, out)
    if os.environ.get("RANK", "0") == "0":
        result = run.result
        print_run_accuracy(result, result["data"]["images"], result["uses_target_knowledge"])
        if result["robustness"]:
            print_robustness(result["robustness"])
        print(f"{run.model_path} holds {_SELECTIONS[result['selection']].format(result['selected_step'])}.")
