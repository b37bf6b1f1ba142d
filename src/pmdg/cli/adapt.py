"""`pmdg adapt`."""

import shlex
from pathlib import Path

from pmdg.cli.tables import print_table
from pmdg.errors import PmdgError


def adapt(
    run: Path,
    /,
    *images: Path,
    out: Path,
    labelled: str | None = None,
    backbone: str | None = None,
    device: str = "auto",
) -> None:
    """Make a model for one new site from its pictures. They need no labels.

    Parameters
    ----------
    run
        A finished run. Its source images are not needed.
    images
        The site's image files, and folders of them.
    out
        The new run's folder.
    labelled
        Labelled pictures of the site, such as an earlier to_label.csv that is filled in wholly or in part.
    backbone
        For a model with a network of your own: the module:factory that may be imported to build it.
    device
        auto, cpu, cuda, cuda:N or mps.
    """
    if not images:
        raise PmdgError("Name the site's images: pmdg adapt RUN IMAGES… --out RUN2")

    from pmdg.adaptation.api import adapt
    from pmdg.adaptation.record import in_words

    adapted = adapt(run, images, out=out, labelled=labelled, backbone=backbone, device=device)
    result = adapted.result
    print(result["saw_target"], *in_words(result["adaptation"]), sep="\n")
    if before := result["adaptation"]["test_before"]:
        rows = [(name, f"{before[name]:.1%}", f"{after:.1%}") for name, after in result["test"].items()]
        print_table(("Target, seen while adapting", "Before", "After"), rows, numeric=(1, 2))
    again = [
        "pmdg",
        "adapt",
        run,
        *images[:3],
        "--labelled",
        adapted.to_label_path,
        "--out",
        f"{out}-labelled",
    ]
    print(f"Next:\n  {shlex.join(['pmdg', 'predict', str(out), 'IMAGES'])}")
    print(f"To do better, fill in the label column of {adapted.to_label_path}, and run:")
    print(
        f"  {shlex.join(map(str, again))}"
        if len(images) <= 3
        else f"  this command with {shlex.join(map(str, again[-4:]))}"
    )
