"""The manual's examples run, with a tiny network and drawn data, and its links lead somewhere."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pmdg
from pmdg import recipes
from pmdg.cli.app import app
from pmdg.experiments.shapes import draw_dataset
from pmdg.recipes.merging import merge

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
TINY = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "steps": 2, "batch_size": 2}
# These need a cluster, a download, ImageNet, hundreds of runs or data of their own.
ONLY_PARSED = re.compile(
    r"torchrun|/shared/|data (get|clear)|pmdg paper|imagenet|TEED|\+ED|/PACS|domainbed-sweep"
    r"|welds|scans|second-shoot"
)


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = (line for kind, text in blocks(page) if kind in ("sh", "bash") for line in text.splitlines())
    return [line for line in lines if re.match(r"pmdg |torchrun ", line)]


def arguments(command):
    words = shlex.split(command, comments=True)
    return words[words.index("pmdg") + 1 :]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The files that the examples speak of."""
    folder = tmp_path_factory.mktemp("desk")
    draw_dataset(folder / "shapes", images_per_class=5)
    copies = {"photos": "studio", "new-photos": "ink", "other-photos": "neon", "my-textures": "fabric"}
    for dataset in ("pacs", "vlcs"):
        copies |= {f"{dataset}/photo": "studio", f"{dataset}/sketch": "ink", f"{dataset}/art": "neon"}
    for name, style in copies.items():
        shutil.copytree(folder / "shapes" / style, folder / name)
    for name in ("cat.jpg", "dog.jpg"):
        Image.new("RGB", (40, 30), "brown").save(folder / name)
    return folder


@pytest.fixture
def at_desk(desk, tmp_path, monkeypatch):
    """Shrinks the built-in recipes, and makes sure that no known dataset is downloaded."""
    read = recipes.read_toml

    def read_tiny(path):
        values = read(path)
        return merge(values, TINY) if path in recipes.built_in_recipes().values() else values

    monkeypatch.setattr(recipes, "read_toml", read_tiny)
    monkeypatch.setattr(
        "pmdg.data.sources.open_known", lambda name, column: pytest.fail(f"{name} is missing")
    )
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    monkeypatch.syspath_prepend(tmp_path / "desk")


def prepare(page):
    """What the page takes for granted. Returns the variables of its Python examples."""
    for kind, text in blocks(page):
        if kind == "toml" and "[[case]]" in text:
            Path("grid.toml").write_text(text)
        elif kind == "toml" and "[project" not in text:
            Path("mine.toml").write_text(text)
            assert recipes.configure("mine.toml").transforms["IM"]
        elif "class Fog" in text:
            Path("fog.py").write_text(text)
    if page.stem in ("reports", "networks"):
        pmdg.train("pacs", out="runs/a", source="photo")
    if page.stem == "without-targets":
        pmdg.train("photos", out="run")
    if page.stem == "algorithms":
        logits = torch.randn(3, 4, 2, requires_grad=True)
        return {"features": torch.randn(3, 4, 5), "logits": logits, "labels": logits.argmax(2), "step": 0}
    return {"pmdg": pmdg, "images": [np.zeros((40, 50, 3), np.uint8)] * 2, "labels": [0, 1]}


@pytest.mark.usefixtures("at_desk")
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_the_examples_run(page):
    variables = prepare(page)
    for command in commands(page):
        if ONLY_PARSED.search(command) or page.stem == "figures":
            function, _, _ = app.parse_args(arguments(command), exit_on_error=False)
            assert function.__module__.startswith("pmdg.cli")
            continue
        words = arguments(command)
        if words[0] == "sweep":
            words += ["--dry-run"] if "--search" in command else ["--seeds", "0", "--source", "photo"]
        app(words, exit_on_error=False)
        if "--out" in words and "--dry-run" not in words:
            assert Path(words[words.index("--out") + 1]).exists()
    for kind, text in blocks(page):
        if kind == "python":
            exec(text, variables)


@pytest.mark.usefixtures("at_desk")
def test_the_tracker_example_logs_each_step(monkeypatch):
    monkeypatch.setattr("sys.argv", ["tracker.py", "photos", "run"])
    runpy.run_path(str(ROOT / "examples" / "tracker.py"))
    logs = EventAccumulator("run-logs").Reload()
    assert [event.step for event in logs.Scalars("loss")] == list(range(20))
    assert logs.Scalars("validation/photos")[-1].value == pytest.approx(
        pmdg.Run(Path("run")).metrics[-1]["validation"]["photos"]
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
