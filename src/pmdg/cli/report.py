"""`pmdg report`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from pmdg.errors import PmdgError


def report(
    folders: Annotated[list[Path], Parameter(name="DIR")],
    /,
    *,
    selection: str = "source-validation",
    measure: str = "accuracy",
    name: list[str] | None = None,
    format: str | None = None,
    out: Path | None = None,
) -> None:
    """Tables and figures of the runs in a folder, whether pmdg's or DomainBed's.

    Parameters
    ----------
    folders
        Folders that hold runs, at any depth.
    selection
        How checkpoints and hyperparameters are chosen: source-validation, leave-one-out or oracle.
    measure
        What to tabulate: accuracy, balanced_accuracy, macro_f1, auroc or calibration_error.
    name
        A display name for an algorithm or transform, as in --name my_module:Mine=Ours. It can be repeated.
    format
        text, markdown, latex, csv or html. Default: as the suffix of --out says, or text.
    out
        The file to write, in place of standard output.
    """
    from pmdg import reports
    from pmdg.progress import say

    if malformed := [each for each in name or [] if "=" not in each]:
        raise PmdgError(f"--name takes NAME=SHOWN, as in my_module:Mine=Ours, not {malformed[0]}.")
    names = dict(each.split("=", 1) for each in name or [])
    result = reports.report(*folders, selection=selection, measure=measure, names=names)
    if out:
        result.save(out, format)
        say(f"Wrote {out}.")
    else:
        sys.stdout.write(result.render(format or "text"))
    if out or (format or "").lower() == "csv":
        say("\n".join(result.remarks()))
