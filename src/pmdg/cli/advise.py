"""`pmdg advise`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from pmdg.cli.options import config_options
from pmdg.cli.tables import print_table
from pmdg.errors import PmdgError
from pmdg.outputs import check_output, write_output
from pmdg.progress import say

if TYPE_CHECKING:
    from pmdg.features.choice import Advice

_PLOT_FORMATS = (".png", ".svg", ".pdf")


@config_options(
    only=(
        "source",
        "domain_column",
        "image_column",
        "label_column",
        "group_column",
        "transforms",
        "backbone",
        "image_size",
        "seed",
        "precision",
        "device",
    )
)
def advise(
    data: str,
    /,
    *,
    candidates: str | None = None,
    out: Path = Path("advice.png"),
    recipe: str | None = None,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
    **options: Any,
) -> None:
    """Show which pseudo-domains a run would choose, and why. It looks at no target.

    Parameters
    ----------
    data
        Labelled images, in any form that `pmdg train` takes.
    candidates
        Transforms joined by +. Default: those from which `--pseudo-domains auto` chooses.
    out
        The plot: a .png, .svg or .pdf file.
    recipe
        Take the backbone, size and settings from this recipe.
    as_json
        Print JSON.
    """
    if out.suffix.lower() not in _PLOT_FORMATS:
        raise PmdgError(f"--out must end in one of {', '.join(_PLOT_FORMATS)}, unlike {out}.")
    check_output(out, reads=[data])

    from pmdg.advice.api import advise
    from pmdg.advice.figure import plot

    advice = advise(data, candidates=candidates, recipe=recipe, **options)
    if as_json:
        rows = [asdict(each) | {"score": each.score} for each in advice.candidates]
        print(
            json.dumps(
                asdict(advice) | {"candidates": rows, "pseudo_domains": advice.pseudo_domains}, indent=2
            )
        )
    else:
        _print_advice(advice)
    write_output(out, plot(advice, out.suffix.lower()[1:]), reads=[data])
    say(f"Wrote {out}.")


def _print_advice(advice: "Advice") -> None:
    rows = []
    for each in advice.candidates:
        nearest = max(each.overlap, key=each.overlap.__getitem__, default=None)
        repeats = f"{nearest} ({each.overlap[nearest]:.2f})" if nearest else ""
        verdict = f"dropped: {each.dropped_because}" if each.dropped_because else "kept"
        measures = f"{each.score:.2f}", f"{each.distance:.1f}×", f"{each.label_kept:.0%}"
        rows.append((each.name, *measures, repeats, verdict))
    header = ("Transform", "Score", "Distance", "Label kept", "Most like", "Verdict")
    print_table(header, rows, numeric=(1, 2, 3))
    print(
        f"From {advice.images} source images. A distance of 1× is that between two halves of the source, "
        f"and label kept runs from chance (0%) to the source's accuracy of {advice.source_accuracy:.0%}."
    )
    print(f"Proposed: --pseudo-domains {advice.pseudo_domains}")
