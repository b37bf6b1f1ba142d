"""The plot of `pmdg advise`."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from pmdg.features.choice import Advice, Candidate
from pmdg.reports.figures import encode, house_style


def plot(advice: Advice, suffix: str) -> bytes:
    with house_style():
        figure = Figure(figsize=(11, 4.6))
        places, overlaps = figure.subplots(1, 2)
        _draw_places(places, advice)
        _draw_overlaps(overlaps, advice)
        figure.suptitle(f"Proposed: {advice.pseudo_domains}")
        return encode(figure, suffix)


def _draw_places(axes: Axes, advice: Advice) -> None:
    proposed = advice.pseudo_domains.split("+")
    axes.axvline(1, color="0.8", linestyle="--")
    for each in advice.candidates:
        place, colour = (each.distance, 100 * each.label_kept), "C1" if each.name in proposed else "C0"
        axes.plot(*place, "o", color=colour)
        offset = (0, -12) if any(_is_just_above(other, each) for other in advice.candidates) else (0, 6)
        axes.annotate(each.name, place, xytext=offset, textcoords="offset points", ha="center", color=colour)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(0.1)
    axes.set(
        title="A useful pseudo-domain lies to the upper right",
        xlabel="Distance from the source (1 is another sample of the source)",
        ylabel="Lead over chance that is kept (%)",
    )


def _is_just_above(upper: Candidate, lower: Candidate) -> bool:
    return 0.8 < upper.distance / lower.distance < 1.25 and 0 < upper.label_kept - lower.label_kept < 0.04


def _draw_overlaps(axes: Axes, advice: Advice) -> None:
    names = [each.name for each in advice.candidates]
    matrix = [[each.overlap.get(name, 1) for name in names] for each in advice.candidates]
    axes.figure.colorbar(axes.imshow(matrix, vmin=0, vmax=1, cmap="Blues"))
    axes.set_xticks(range(len(names)), names, rotation=90)
    axes.set_yticks(range(len(names)), names)
    axes.set_title("How much candidates repeat each other")
