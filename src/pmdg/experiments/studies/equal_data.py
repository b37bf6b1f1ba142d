"""Figure 5: real sources against pseudo-domains, with the same number of training images."""

from collections import defaultdict
from math import nan

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pmdg.errors import PmdgError
from pmdg.experiments.studies.outcomes import Exhibit, Outcomes
from pmdg.reports.methods import Pair
from pmdg.reports.scores import MethodResult, SeedScores, average
from pmdg.reports.selection import Gap
from pmdg.reports.summary import score_columns
from pmdg.reports.tables import Cell, Table, score_cell

_REAL, _PSEUDO = "Real sources", "Pseudo-domains"
_MARKERS = "^svDPX*"

Series = dict[int, SeedScores]
"""By the number of training images."""


def equal_data_plot(outcomes: Outcomes, title: str) -> Exhibit:
    columns = min(len(outcomes.datasets), 2)
    rows = -(-len(outcomes.datasets) // columns)
    figure = Figure(figsize=(6.8 * columns, 3.8 * rows))
    tables, points = [], []
    for place, dataset in enumerate(outcomes.datasets, 1):
        series = _series(outcomes, dataset)
        table = Table(f"{title}. {dataset}: SD with equal training data", ["Images", *series, "Seeds"], 1)
        for images in sorted(series[_REAL]):
            scores = [own[images] for own in series.values()]
            seeds = max(len(score.by_seed) for score in scores)
            table.add_row(
                [f"{images:,}"], [*(score_cell(score, seeds) for score in scores), Cell(str(seeds))]
            )
        table.notes = [
            f"{_REAL}: the images are shared equally among all domains but the target. {_PSEUDO}: "
            "Org+IM+IM of one source, as the mean over the sources and for each. "
            "Both means are over the same targets, with the same weights.",
            *outcomes.notes(outcomes.entries),
        ]
        tables.append(table)
        points += [
            {"dataset": dataset, "series": name, "images": images} | score_columns(score)
            for name, scores in series.items()
            for images, score in scores.items()
        ]
        _draw(figure.add_subplot(rows, columns, place, title=dataset), series)
    return Exhibit(tables, points, figure)


def _series(outcomes: Outcomes, dataset: str) -> dict[str, Series]:
    series: dict[str, Series] = defaultdict(dict, {_REAL: {}, _PSEUDO: {}})
    real: dict[tuple[int, str], SeedScores] = {}
    pseudo: dict[int, dict[Pair, SeedScores]] = {}
    for entry in outcomes.entries:
        assert entry.max_train_images
        images, [result] = entry.max_train_images, outcomes.comparisons[entry, dataset].results
        cells = {pair: _if_equal_data(result, pair, images) for pair in result.cells}
        if entry.real_sources:
            real |= {(images, pair.target): score for pair, score in cells.items()}
        else:
            pseudo[images] = cells
    if not real:
        raise PmdgError(f"Figure 5 needs several real sources and a target, and {dataset} has two domains.")
    for images, cells in pseudo.items():
        # A source is never its own target, so with --source the targets count unequally, or not at all.
        series[_REAL][images] = average([real[images, pair.target] for pair in cells])
        series[_PSEUDO][images] = average(list(cells.values()))
        for source in dict.fromkeys(pair.sources for pair in cells):
            own = [score for pair, score in cells.items() if pair.sources == source]
            series[f"from {source[0]}"][images] = average(own)
    return series


def _if_equal_data(result: MethodResult, pair: Pair, images: int) -> SeedScores:
    """A source that is too small would make the comparison unequal."""
    share = images // len(pair.sources)
    for choice in result.choices[pair].values():
        for source, count in choice.record.images["train"].items():
            if count < share:
                return SeedScores(
                    gaps=(Gap(f"{source} has only {count:,} training images: lower --max-train-images."),)
                )
    return result.cells[pair]


def _draw(axes: Axes, series: dict[str, Series]) -> None:
    for place, (name, scores) in enumerate(series.items()):
        sizes = sorted(scores)
        means = [nan if (mean := scores[size].mean) is None else mean for size in sizes]
        if name in (_REAL, _PSEUDO):
            errors = [scores[size].error or nan for size in sizes]
            axes.errorbar(sizes, means, errors, fmt="none", color=f"C{place}", capsize=3)
            axes.plot(sizes, means, "o-", color=f"C{place}", label=name, zorder=3)
        else:
            marker = _MARKERS[place % len(_MARKERS)]
            axes.plot(sizes, means, ":", marker=marker, markersize=4, color="C1", alpha=0.55, label=name)
    axes.set(xlabel="Training images in all", ylabel="Target accuracy (%)")
    axes.set_xticks(sorted(series[_REAL]))
    axes.grid(color="0.92")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
