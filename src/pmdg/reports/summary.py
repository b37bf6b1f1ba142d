"""`pmdg.report`: from folders of runs to tables, a page or a data frame."""

import csv
import io
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pmdg.errors import match_name
from pmdg.files import spreadsheet_text
from pmdg.outputs import write_output
from pmdg.reports import tables
from pmdg.reports.layout import average_tables, dataset_titles, label_of, pair_table
from pmdg.reports.methods import group_methods
from pmdg.reports.reading import Collection, read_runs
from pmdg.reports.records import MEASURES, Record
from pmdg.reports.scores import Comparison, MethodResult, SeedScores, compare
from pmdg.reports.selection import SOURCE_VALIDATION, Rule, find_rule

if TYPE_CHECKING:
    from pandas import DataFrame

SUFFIXES = {"text": ".txt", "markdown": ".md", "latex": ".tex", "csv": ".csv", "html": ".html"}
TABLE_WRITERS = {"text": tables.to_text, "markdown": tables.to_markdown, "latex": tables.to_latex}
_REMARK_WRITERS: dict[str, Callable[[str], str]] = {
    "text": str,
    "markdown": tables.escape_markdown,
    "latex": tables.escape_latex,
}
_MOST_UNREADABLE = 10
_MAY_BE_MISSING = [*MEASURES, "standard_error", "validation", "test"]


class Report:
    """The results of many runs under one selection rule. Printing it gives the tables."""

    def __init__(self, runs: Collection, rule: Rule, names: Mapping[str, str] | None = None) -> None:
        self.runs, self.rule = runs, rule
        self._methods = group_methods(runs.records, names)
        self.comparisons = compare(self._methods, rule)
        self._titles = dataset_titles(self.comparisons)

    def __str__(self) -> str:
        return self.render()

    def _repr_html_(self) -> str:
        return "\n".join(map(tables.to_html, self.tables()))

    def tables(self) -> list[tables.Table]:
        by_pair = [pair_table(comparison, title, self.rule) for comparison, title in self._titles.items()]
        return by_pair + average_tables(self._titles, self.rule)

    def render(self, format: str = "text") -> str:
        """The report as text, markdown, latex, csv or html."""
        format = match_name(format, SUFFIXES, "format")
        if format == "csv":
            return to_csv(list(self._score_rows()))
        if format == "html":
            from pmdg.reports.page import report_page  # Only this format waits for matplotlib.

            return report_page(self._titles, self.rule, self.remarks())
        remarks = map(_REMARK_WRITERS[format], self.remarks())
        return "\n\n".join([*map(TABLE_WRITERS[format], self.tables()), *remarks]) + "\n"

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Writes the report, by default in the format that the file's suffix names.

        Parameters
        ----------
        path
            The file to write. A run's own file, a listing of labels or a picture is never replaced.
        format
            text, markdown, latex, csv or html.

        Examples
        --------
        >>> pmdg.report("results").save("results.html")
        """
        path = Path(path)
        formats = {suffix: name for name, suffix in SUFFIXES.items()} | {".htm": "html"}
        text = self.render(format or formats[match_name(path.suffix, formats, "kind of report file")])
        write_output(path, text)

    def frame(self) -> "DataFrame":
        """The rows of the CSV: each source and target, and each dataset's average, in percent."""
        return data_frame(list(self._score_rows()))

    def trials(self) -> "DataFrame":
        """What the rule chose for each source, target and seed, in percent, with its hyperparameters."""
        return data_frame(
            [
                self._method_columns(comparison, result)
                | {"source": "+".join(pair.sources), "target": pair.target, "seed": seed}
                | {self.rule.measure: 100 * choice.accuracy, "validation": 100 * choice.validation}
                | {"step": choice.step, "hparams_seed": choice.record.hparams_seed}
                | {"folder": str(choice.record.folder), "near_chance": choice.record.near_chance}
                | {f"hp.{name}": value for name, value in choice.record.chosen_hparams.items()}
                for comparison in self.comparisons
                for result in comparison.results
                for pair, choices in result.choices.items()
                for seed, choice in choices.items()
            ]
        )

    def remarks(self) -> list[str]:
        """How many runs there are, and which of them no table shows."""
        records = self.runs.records
        remarks = [count_states(records)]
        shown = {record for method in self._methods for record in method.records()}
        finished = [record for record in records if record.state == "finished" and record not in shown]
        if repeats := [record for record in finished if record.targets]:
            remarks.append(
                f"Left out for repeating another run's settings and seed: {len(repeats):,}, "
                f"such as {repeats[0].folder}."
            )
        if untested := [record for record in finished if not record.targets]:
            remarks.append(
                f"Left out for having no target: {len(untested):,}, such as {untested[0].folder}. "
                "`pmdg eval` scores such a run."
            )
            remarks += [f"{each.folder} ended near chance." for each in untested if each.near_chance][
                :_MOST_UNREADABLE
            ]
            remarks += [f"{each.folder} has seen the target." for each in untested if each.saw_target][
                :_MOST_UNREADABLE
            ]
        remarks += self.runs.unreadable[:_MOST_UNREADABLE]
        if (more := len(self.runs.unreadable) - _MOST_UNREADABLE) > 0:
            remarks.append(f"{more:,} more folders could not be read.")
        return remarks

    def _method_columns(self, comparison: Comparison, result: MethodResult) -> dict[str, Any]:
        algorithm, pseudo_domains, variant = label_of(result)
        return {
            "dataset": self._titles[comparison],
            "protocol": comparison.protocol,
            "selection": self.rule.name,
            "algorithm": algorithm,
            "pseudo_domains": pseudo_domains,
            "backbone": result.method.settings.get("backbone"),
            "settings": variant,
        }

    def _score_rows(self) -> Iterator[dict[str, Any]]:
        for comparison in self.comparisons:
            for result in comparison.results:
                method = self._method_columns(comparison, result)
                for pair, score in result.cells.items():
                    yield (
                        method
                        | {"source": "+".join(pair.sources), "target": pair.target}
                        | score_columns(score, self.rule.measure)
                    )
                yield (
                    method
                    | {"source": "(average)", "target": "(average)"}
                    | score_columns(result.average, self.rule.measure)
                )


def report(
    *folders: str | os.PathLike[str],
    selection: str = SOURCE_VALIDATION.name,
    measure: str = "accuracy",
    names: Mapping[str, str] | None = None,
) -> Report:
    """Reads every run of pmdg or DomainBed below `folders`.

    Parameters
    ----------
    folders
        Folders that hold runs, at any depth.
    selection
        How checkpoints and hyperparameters are chosen: source-validation, leave-one-out or oracle.
    measure
        What to tabulate: accuracy, balanced_accuracy, macro_f1, auroc or calibration_error.
    names
        Display names for algorithms and transforms, as in {"my_module:Mine": "Ours"}.

    Examples
    --------
    >>> print(pmdg.report("results", selection="oracle"))
    """
    rule = find_rule(selection).showing(measure)
    return Report(read_runs(folders), rule, names)


def score_columns(score: SeedScores, measure: str = "accuracy") -> dict[str, Any]:
    missing = " ".join(f"{gap.why} Run: {gap.command}" if gap.command else gap.why for gap in score.gaps)
    return {
        measure: score.mean,
        "standard_error": score.error,
        "seeds": len(score.by_seed),
        "missing": missing,
    }


def count_states(records: Sequence[Record]) -> str:
    states = Counter(record.state for record in records)
    counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    return f"{len(records):,} run{'s' * (len(records) != 1)}: {counts}."


def to_csv(rows: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(list(row) for row in rows[:1])
    writer.writerows(map(_csv_value, row.values()) for row in rows)
    return text.getvalue()


def _csv_value(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 4)
    return spreadsheet_text(value) if isinstance(value, str) else value


def data_frame(rows: list[dict[str, Any]]) -> "DataFrame":
    import pandas as pd  # The command line never needs it.

    frame = pd.DataFrame(rows)
    return frame.astype(dict.fromkeys(frame.columns.intersection(_MAY_BE_MISSING), float))
