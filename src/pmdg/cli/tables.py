"""Tables on standard output."""

from collections.abc import Collection, Iterable, Sequence
from statistics import fmean

from rich import box
from rich.console import Console
from rich.table import Table

BALANCED_NOTE = "The classes differ in size. Balanced accuracy gives each class the same weight."
_LONGEST_UNBROKEN_WORD = 24


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[int] = ()) -> None:
    rows = list(rows)
    # A column is at least as wide as its longest word, so that lines break between words.
    longest_words = [
        max(map(len, " ".join(cells).split()), default=0) for cells in zip(header, *rows, strict=True)
    ]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column, title in enumerate(header):
        table.add_column(
            title,
            justify="right" if column in numeric else "left",
            overflow="fold",
            min_width=min(longest_words[column], _LONGEST_UNBROKEN_WORD),
        )
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200  # A file or a pipe has no edge to wrap at.
    console.print(table)


def print_run_accuracy(
    accuracy: dict[str, dict[str, float]],
    images: dict[str, dict[str, int]],
    dagger: bool = False,
    balanced: dict[str, dict[str, float]] | None = None,
) -> None:
    """The tables have the keys `validation` and `test`, and under each the domains.

    Give `balanced`, the balanced accuracy, where the classes differ in size.
    """
    mark = "†" if dagger else ""
    measures = {"Accuracy": accuracy} | ({"Balanced": balanced} if balanced else {})
    rows = [
        (
            name,
            role,
            f"{images[split][name]:,}",
            *(f"{by[split][name]:.1%}{mark}" for by in measures.values()),
        )
        for split, role in (("validation", "source, held out"), ("test", "target"))
        for name in accuracy[split]
    ]
    if len(accuracy["test"]) > 1:
        means = (f"{fmean(by['test'].values()):.1%}{mark}" for by in measures.values())
        rows.append(("mean of targets", "", "", *means))
    print_table(("Domain", "Role", "Images", *measures), rows, numeric=(2, 3, 4))
    if balanced:
        print(BALANCED_NOTE)
    if dagger:
        print("† The transform that imitates the target was left out, which uses knowledge of the target.")
