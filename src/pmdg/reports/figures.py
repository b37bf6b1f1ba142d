"""The figures of a report, and the look that the paper's figures share with them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from statistics import fmean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pmdg.reports.layout import label_of, source_title
from pmdg.reports.methods import Pair
from pmdg.reports.records import CurvePoint
from pmdg.reports.scores import Comparison, MethodResult

MOST_CURVES = 10
"""As many as there are colours to tell apart."""


@contextmanager
def house_style() -> Iterator[None]:
    """Figures are made and saved inside it."""
    with matplotlib.rc_context(
        {
            "text.parse_math": False,  # Domains and classes are named by users.
            "font.size": 9,
            "axes.titlesize": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "figure.constrained_layout.use": True,
            "svg.fonttype": "none",
            "svg.hashsalt": "pmdg",
            "savefig.dpi": 150,
        }
    ):
        yield


def encode(figure: Figure, suffix: str) -> bytes:
    buffer = BytesIO()
    figure.savefig(buffer, format=suffix, metadata={"Date": None} if suffix == "svg" else None)
    return buffer.getvalue()


def averages_figure(comparison: Comparison, title: str) -> Figure | None:
    """Each method's mean and standard error, over the dots of its seeds."""
    scores = [(label_of(result), result.average) for result in comparison.results]
    scores = [(label, score) for label, score in scores if score.by_seed]
    if not scores:
        return None
    figure = Figure(figsize=(9, 1.1 + 0.25 * len(scores)))
    axes = figure.subplots()
    for row, (_, score) in enumerate(scores):
        seeds = [100 * accuracy for accuracy in score.by_seed.values()]
        axes.plot(seeds, [row] * len(seeds), "o", color="0.75", markersize=4)
        axes.errorbar(fmean(seeds), row, xerr=score.error, fmt="D", color="C0", markersize=5, capsize=3)
    axes.set_yticks(range(len(scores)), [str(label) for label, _ in scores])
    axes.set(ylim=(len(scores) - 0.5, -0.5), xlabel="Target accuracy (%): mean, standard error and each seed")
    axes.grid(axis="x", color="0.92")
    figure.suptitle(title)
    return figure


def curves_figure(comparison: Comparison) -> Figure | None:
    """A column for each source. A line is the mean over the seeds of the runs that the rule selected."""
    columns: dict[str, list[Pair]] = defaultdict(list)
    for pair in comparison.pairs:
        held_out = comparison.protocol == "leave one domain out"
        columns[f"without {pair.target}" if held_out else f"from {source_title(comparison, pair)}"].append(
            pair
        )
    results = [result for result in comparison.results if any(result.choices.values())][:MOST_CURVES]
    rows = {
        name: [[_mean_curve(result, pairs, value_of) for result in results] for pairs in columns.values()]
        for name, value_of in _MEASURES.items()
    }
    rows = {name: panels for name, panels in rows.items() if any(any(curves) for curves in panels)}
    if not rows:
        return None

    figure = Figure(figsize=(max(9, 1.6 * len(columns)), 0.6 + 1.9 * len(rows) + 0.1 * len(results)))
    grid = figure.subplots(len(rows), len(columns), sharex=True, sharey="row", squeeze=False)
    for row, (name, panels) in zip(grid, rows.items(), strict=True):
        row[0].set_ylabel(name)
        for axes, curves in zip(row, panels, strict=True):
            _draw_curves(axes, curves)
    for top, bottom, title in zip(grid[0], grid[-1], columns, strict=True):
        top.set_title(title)
        bottom.set_xlabel("Step")
    handles = [Line2D([], [], color=f"C{index}") for index in range(len(results))]
    figure.legend(handles, [str(label_of(result)) for result in results], loc="outside lower center", ncols=2)
    return figure


_Measure = Callable[[CurvePoint, str], float | None]
_MEASURES: dict[str, _Measure] = {
    "Training loss": lambda point, target: point.loss,
    "Source validation (%)": lambda point, target: 100 * point.validation,
    "Targets (%)": lambda point, target: 100 * point.test[target] if point.test else None,
}


def _mean_curve(result: MethodResult, pairs: Sequence[Pair], value_of: _Measure) -> dict[int, float]:
    values = defaultdict(list)
    for pair in pairs:
        for choice in result.choices[pair].values():
            for point in choice.record.curve:
                if (value := value_of(point, pair.target)) is not None:
                    values[point.step].append(value)
    return {step: fmean(values[step]) for step in sorted(values)}


def _draw_curves(axes: Axes, curves: Sequence[dict[int, float]]) -> None:
    for index, curve in enumerate(curves):
        axes.plot(list(curve), list(curve.values()), ".-", color=f"C{index}", linewidth=1.2, markersize=3)
    axes.locator_params(axis="x", nbins=4, integer=True)
    axes.locator_params(axis="y", nbins=4)
    axes.grid(color="0.92")
