"""The main job on a dataset that is drawn on the spot."""

from pathlib import Path

from pmdg.experiments.shapes import STYLES, draw_dataset
from pmdg.options import TrainOptions
from pmdg.progress import say
from pmdg.runs import Run
from pmdg.training.api import train

SOURCE = "studio"

# The heads are fitted in closed form, so the gain holds across seeds and thread counts.
_METHODS: dict[str, tuple[str, TrainOptions]] = {
    "plain": ("The source alone", {"pseudo_domains": "Org", "flip": False, "hue_jitter": False}),
    "pmdg": ("With pseudo-domains", {}),
}


def run_demo(out: Path) -> dict[str, Run]:
    """The two finished runs, by title. They differ only in the pseudo-domains."""
    data = out / "shapes"
    say(f"Drawing a synthetic dataset in {data}: the same shapes in four styles ({', '.join(STYLES)}).")
    draw_dataset(data)

    runs = {}
    for folder, (title, options) in _METHODS.items():
        say(f"\n{title}")
        runs[title] = train(
            data, out=out / folder, recipe="demo", **options | {"source": SOURCE, "fine_tune": False}
        )
    return runs
