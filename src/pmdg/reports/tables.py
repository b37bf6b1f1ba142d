"""A table of text, and how it is written as plain text, Markdown, LaTeX and HTML."""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from rich.cells import cell_len

from pmdg.reports.scores import SeedScores, average, gaps_of, mean_of_means
from pmdg.reports.selection import Gap

EMPTY = "–"
_MOST_MARKS = 3


@dataclass(frozen=True)
class Cell:
    text: str
    gaps: tuple[Gap, ...] = ()
    value: float | None = None
    is_best: bool = False


def number_cell(value: float | None, gaps: tuple[Gap, ...] = (), sign: str = "") -> Cell:
    return Cell(EMPTY if value is None else f"{value:{sign}.1f}", gaps)


def score_cell(score: SeedScores, usual_seeds: int) -> Cell:
    """The number of seeds stands in the cell when it is not the row's."""
    text = number_cell(score.mean).text
    if score.error is not None:
        text += f" ± {score.error:.1f}"
    if 0 < len(score.by_seed) != usual_seeds:
        text += f" (n={len(score.by_seed)})"
    return Cell(text, score.gaps, score.mean)


def row_cells(scores: Sequence[SeedScores | None]) -> list[Cell]:
    """The scores, their plain mean and the number of seeds. None leaves a blank."""
    present = [score for score in scores if score is not None]
    seeds = max(len(score.by_seed) for score in present)
    cells = [Cell("") if score is None else score_cell(score, seeds) for score in scores]
    if all(score.by_seed.keys() == present[0].by_seed.keys() for score in present):
        mean = score_cell(average(present), seeds)  # The seeds are paired, so the mean has an error too.
    else:
        mean = replace(number_cell(mean_of_means(present), gaps_of(present)), value=mean_of_means(present))
    return [*cells, mean, Cell(str(seeds))]


@dataclass
class Table:
    title: str
    header: list[str]
    label_columns: int
    """The columns before the figures."""
    rows: list[list[Cell]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_row(self, labels: Iterable[str], cells: Iterable[Cell]) -> None:
        self.rows.append([*map(Cell, labels), *cells])

    def mark_best(self, best: Callable[[list[float]], float], within: int | None = None) -> None:
        """In each column, among the rows that have the same text in the column `within`."""
        rivals: dict[tuple[str, int], list[list[Cell]]] = defaultdict(list)
        for row in self.rows:
            for column, cell in enumerate(row):
                if cell.value is not None:
                    rivals["" if within is None else row[within].text, column].append(row)
        for (_, column), rows in rivals.items():
            shown = [round(row[column].value or 0, 1) for row in rows]
            for row, value in zip(rows, shown, strict=True):
                row[column] = replace(row[column], is_best=len(rows) > 1 and value == best(shown))

    def formatted(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        """The header and the rows, escaped, with the best figures put into the pattern `bold`."""
        header, *rows = ([escape(text) for text in line] for line in self.laid_out()[0])
        for line, row in zip(rows, self.rows, strict=True):
            for back in range(1, len(row) - self.label_columns + 1):
                if row[-back].is_best:
                    line[-back] = bold % line[-back]
        return [header, *rows]

    def laid_out(self) -> tuple[list[list[str]], list[tuple[str, str]]]:
        """The text of each cell with its footnote marks, and the (sentence, command) of each note."""
        numbers: dict[Gap, int] = {}
        lines = [list(self.header)]
        for row in self.rows:
            lines.append([])
            for cell in row:
                marks = sorted(numbers.setdefault(gap, len(numbers) + 1) for gap in cell.gaps)
                shown = ",".join(map(str, marks[:_MOST_MARKS])) + ",…" * (len(marks) > _MOST_MARKS)
                lines[-1].append(f"{cell.text} [{shown}]" if marks else cell.text)
        blank = [i for i in range(self.label_columns) if not any(line[i] for line in lines[1:])]
        lines = [[_one_line(text) for i, text in enumerate(line) if i not in blank] for line in lines]
        notes = [(f"[{number}] {gap.why}", gap.command) for gap, number in numbers.items()]
        notes += [(note, "") for note in self.notes]
        return lines, [(_one_line(note), _one_line(command)) for note, command in notes]

    @property
    def shown_label_columns(self) -> int:
        return sum(any(row[i].text for row in self.rows) for i in range(self.label_columns))


def _one_line(text: str) -> str:
    """Folder names can hold line breaks and terminal codes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def _padded(lines: list[list[str]]) -> list[list[str]]:
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return [
        [text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)]
        for line in lines
    ]


def to_text(table: Table) -> str:
    lines, notes = table.laid_out()
    header, *rows = _padded(lines)
    rule = ["-" * cell_len(text) for text in header]
    body = ["  ".join(line).rstrip() for line in (header, rule, *rows)]
    footer = [f"{note} Run: {command}" if command else note for note, command in notes]
    return "\n".join([_one_line(table.title), "", *body, *([""] if footer else []), *footer])


def escape_markdown(text: str) -> str:
    # An underscore inside a word, or a bracket with no address after it, means nothing in Markdown.
    return re.sub(r"[\\`*|<>&$~]|(?<![^\W_])_|_(?![^\W_])|(?<=\])\(", r"\\\g<0>", text)


def _markdown_code(text: str) -> str:
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence, space = "`" * (longest + 1), " " * bool(longest)
    return f"{fence}{space}{text}{space}{fence}"


def to_markdown(table: Table) -> str:
    _, notes = table.laid_out()
    header, *rows = _padded(table.formatted(escape_markdown, "**%s**"))
    rule = ["-" * cell_len(text) for text in header]
    body = [f"| {' | '.join(line)} |" for line in (header, rule, *rows)]
    footer = [
        f"- {escape_markdown(note)}" + (f" Run: {_markdown_code(command)}" if command else "")
        for note, command in notes
    ]
    title = f"### {escape_markdown(_one_line(table.title))}"
    return "\n".join([title, "", *body, *([""] if footer else []), *footer])


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # After \\ they would be read as its options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "…": r"\ldots{}"}
    | {
        "±": r"$\pm$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
        "×": r"$\times$",
        "ρ": r"$\rho$",
        EMPTY: r"\textendash{}",
    }
)


def escape_latex(text: str) -> str:
    return text.translate(_LATEX).replace("--", "-{}-")


def to_latex(table: Table) -> str:
    """It needs the booktabs package."""
    lines, notes = table.laid_out()
    header, *rows = [
        " & ".join(line) + r" \\" for line in _padded(table.formatted(escape_latex, r"\textbf{%s}"))
    ]
    columns = ("l" * table.shown_label_columns).ljust(len(lines[0]), "c")
    footer = [
        rf"\par {escape_latex(note)}" + (rf" Run: \texttt{{{escape_latex(command)}}}" if command else "")
        for note, command in notes
    ]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{escape_latex(_one_line(table.title))}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            *([r"\par\raggedright\footnotesize", *footer] if footer else []),
            r"\end{table}",
        ]
    )


def to_html(table: Table) -> str:
    (header, *rows), (_, notes) = table.formatted(html.escape, "<b>%s</b>"), table.laid_out()
    head = "".join(f"<th>{text}</th>" for text in header)
    body = "\n".join(f"<tr>{''.join(f'<td>{text}</td>' for text in row)}</tr>" for row in rows)
    footer = "".join(
        f"<li>{html.escape(note)}"
        + (f" Run: <code>{html.escape(command)}</code>" if command else "")
        + "</li>"
        for note, command in notes
    )
    return (
        f"<h3>{html.escape(table.title)}</h3>\n"
        f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table></div>\n'
        f'<ul class="notes">{footer}</ul>'
    )
