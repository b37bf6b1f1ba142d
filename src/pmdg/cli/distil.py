"""`pmdg distil`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from pmdg.cli.options import config_options
from pmdg.cli.outcome import print_outcome
from pmdg.cli.tables import print_table
from pmdg.distillation.options import OPTIONS, RECIPE


@config_options(only=OPTIONS, recipe=RECIPE)
def distil(
    run: Path,
    /,
    *,
    out: Path,
    unlabelled: Annotated[list[Path] | None, Parameter(consume_multiple=True)] = None,
    data: str | None = None,
    teacher_backbone: str | None = None,
    **options: Any,
) -> None:
    """Teach a small, fast network what a run knows.

    The data, the seed and the pseudo-domains are the teacher's. The same command resumes a stopped run.

    Parameters
    ----------
    run
        The teacher: the folder of any finished run.
    out
        The student's folder, which is a run like any other.
    unlabelled
        Files or folders of more images to learn from, above all from the new site.
    data
        The teacher's data, if it has moved.
    teacher_backbone
        The module:factory that the teacher was trained with, if any. pmdg imports only code that you name.
    """
    from pmdg.distillation.api import distil

    student = distil(
        run, out=out, unlabelled=unlabelled, data=data, teacher_backbone=teacher_backbone, **options
    )
    print_outcome(student)
    _print_side_by_side(student.result["distillation"])


def _print_side_by_side(comparison: dict[str, Any]) -> None:
    pair, domains = ("teacher", "student"), comparison["domains"]
    rows = []
    for name, domain in domains.items():
        role = "held out" if domain["split"] == "validation" else "target"
        figures = (*(domain["accuracy"][each] for each in pair), domain["agreement"])
        title = f"Accuracy on {name} ({role})" + "*" * bool(domain["given_unlabelled"])
        rows.append((title, *("" if figure is None else f"{figure:.1%}" for figure in figures)))
    for title, key in (
        ("Megabytes", "megabytes"),
        ("Milliseconds for one image, in PyTorch", "milliseconds"),
    ):
        rows.append((title, *(f"{comparison[each][key]:,.1f}" for each in pair), ""))
    print_table(("", "Teacher", "Student", "Agreement"), rows, numeric=(1, 2, 3))
    for name, domain in domains.items():
        if count := domain["given_unlabelled"]:
            print(
                f"* The student learnt from {count:,} of these {domain['images']:,} images of {name}, "
                "without their labels. It may do worse on new ones."
            )
