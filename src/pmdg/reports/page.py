"""The report as one HTML page that needs no other file."""

import html
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

from matplotlib.figure import Figure

from pmdg.reports import figures
from pmdg.reports.layout import METHOD_COLUMNS, average_tables, label_of, pair_table, target_order
from pmdg.reports.scores import Comparison, MethodResult
from pmdg.reports.selection import SOURCE_VALIDATION, Rule
from pmdg.reports.tables import Table, number_cell, to_html

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2026; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d5d9de; }
h3, summary { font-size: 1rem; font-weight: 600; margin: 1.5rem 0 .5rem; }
summary { cursor: pointer; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .7rem; text-align: left; white-space: nowrap; }
th { border-bottom: 2px solid #1c2026; }
tbody tr:nth-child(even) { background: #f4f6f8; }
.notes { list-style: none; padding: 0; font-size: .85rem; color: #4b535e; }
code { background: #eef0f3; padding: 0 .25rem; overflow-wrap: anywhere; user-select: all; }
img { display: block; max-width: 100%; margin: 1rem 0; }
"""


def html_page(title: str, parts: Iterable[str]) -> str:
    """`parts` are HTML already."""
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style>"
    )
    body = "\n".join([f"<h1>{html.escape(title)}</h1>", *parts])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'


def image_tag(figure: Figure, description: str) -> str:
    picture = b64encode(figures.encode(figure, "svg")).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/svg+xml;base64,{picture}">'


def report_page(titles: dict[Comparison, str], rule: Rule, remarks: Sequence[str]) -> str:
    parts = [f"<p>{html.escape(remark)}</p>" for remark in remarks]
    parts += map(to_html, average_tables(titles, rule))
    with figures.house_style():
        for comparison, title in titles.items():
            parts += _section(comparison, title, rule)
    return html_page(f"pmdg report, {rule.title}", parts)


def _section(comparison: Comparison, dataset_title: str, rule: Rule) -> Iterator[str]:
    table = pair_table(comparison, dataset_title, rule)
    yield f"<h2>{html.escape(dataset_title)}, {comparison.protocol}</h2>"
    if figure := figures.averages_figure(comparison, table.title):
        yield image_tag(figure, "Each method's mean accuracy on the targets")
    yield to_html(table)

    if figure := figures.curves_figure(comparison):
        which = f" of the first {figures.MOST_CURVES} methods" * (
            len(comparison.results) > figures.MOST_CURVES
        )
        yield f"<h3>Learning curves{which}, mean of the seeds</h3>"
        yield image_tag(figure, "Loss and accuracy against the step")

    if rule.name != SOURCE_VALIDATION.name:
        yield "<p>Accuracy per class is recorded only for the weights that source validation kept.</p>"
    elif (per_class := _per_class_table(comparison)).rows:
        yield f"<details open><summary>Accuracy per class</summary>{to_html(per_class)}</details>"


def _per_class_table(comparison: Comparison) -> Table:
    rows = [
        ([*label_of(result), target], _per_class(result, target))
        for target in target_order(comparison)
        for result in comparison.results
    ]
    classes = sorted({name for _, accuracies in rows for name in accuracies})
    table = Table("Mean over the sources and seeds, in percent", [*METHOD_COLUMNS, "Target", *classes], 4)
    for labels, accuracies in rows:
        if accuracies:
            table.add_row(labels, [number_cell(accuracies.get(name)) for name in classes])
    table.notes = ["Only seeds that have every source count. A dash marks a class that the target lacks."]
    return table


def _per_class(result: MethodResult, target: str) -> dict[str, float]:
    by_source = [choices for pair, choices in result.choices.items() if pair.target == target]
    accuracies = defaultdict(list)
    for seed in set.intersection(*map(set, by_source)):
        for choices in by_source:
            for name, accuracy in choices[seed].record.per_class.get(target, {}).items():
                accuracies[name].append(accuracy)
    return {name: 100 * fmean(values) for name, values in accuracies.items()}
