import csv
import shutil

import numpy as np
import pytest
from page.made_up_scores import Page
from PIL import Image
from training.tiny import TINY, assert_same_run

import pmdg
from pmdg.training.stages import reviewing

STEPS = TINY | {"source": "photos", "steps": 4, "pseudo_domains": "Org", "page": True}
HEAD = {key: STEPS[key] for key in ("backbone", "pretrained", "image_size", "device")}
HEAD |= {"linear_probe": True, "fine_tune": False, "pseudo_domains": "Org"}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Three colours. One red image is labelled blue, one green red, and one has a near-duplicate."""
    folder, random = tmp_path_factory.mktemp("data") / "photos", np.random.default_rng(0)
    for channel, name in enumerate(["=red", "green", "blue"]):
        (folder / name).mkdir(parents=True)
        for number in range(15):
            coarse = random.integers(0, 90, (6, 6, 3)) + 160 * np.eye(3)[channel]
            image = Image.fromarray(coarse.astype(np.uint8)).resize((64, 64), Image.Resampling.BICUBIC)
            image.save(folder / name / f"{channel}-{number}.png")
    shutil.move(folder / "=red/0-0.png", folder / "blue")
    shutil.move(folder / "green/1-0.png", folder / "=red")
    image.save(folder / "blue/again.jpg", quality=95)
    return folder


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_swapped_labels_are_the_suspects(photos, tmp_path):
    run = pmdg.train(photos, out=tmp_path, **HEAD)
    rows = rows_of(run.suspects_path)
    assert {(row["path"], row["label"], row["predicted"]) for row in rows} == {
        (str(photos / "blue/0-0.png"), "blue", "'=red"),
        (str(photos / "=red/1-0.png"), "'=red", "green"),
    }
    assert float(rows[0]["label_probability"]) <= float(rows[1]["label_probability"]) < 0.2
    text = Page(run.page_path).text
    assert "95.7% right on images like those it learnt from" in text
    assert "Of 46 labels, the prediction contradicts 2." in text
    assert "Groups of near-duplicates The largest 1 of 1." in text
    assert "Accuracy under shifts" in text
    assert "The final model has learnt from all of them" in text


def test_the_page_shows_what_was_dropped_and_why(photos, tmp_path):
    run = pmdg.train(photos, out=tmp_path, **HEAD)
    [hue] = (each for each in run.result["candidates"] if each["name"] == "Hue")
    text = Page(run.page_path).text
    assert f"Changes of hue dropped because {hue['dropped_because']}." in text
    assert "Mirroring kept" in text


def test_a_fine_tuned_run_suspects_its_validation_mistakes_with_or_without_a_page(photos, tmp_path):
    run = pmdg.train(photos, out=tmp_path / "with", **STEPS)
    bare = pmdg.train(photos, out=tmp_path / "without", **STEPS | {"page": False})
    assert_same_run(run, bare)
    assert "Only the validation images were checked" in Page(run.page_path).text
    assert not bare.page_path.exists()
    wrong = [row for row in rows_of(run.predictions_path) if row["label"] != row["predicted"]]
    wrong.sort(key=lambda row: -float(row["confidence"]))
    assert wrong
    assert [row["path"] for row in rows_of(bare.suspects_path)] == [row["path"] for row in wrong]


def test_a_failing_page_loses_nothing_else(photos, tmp_path, monkeypatch, capsys):
    def fail(*_):
        assert not (tmp_path / "result.json").exists()
        raise MemoryError("too little")

    monkeypatch.setattr(reviewing, "write_page", fail)
    run = pmdg.train(photos, out=tmp_path, **HEAD)
    assert run.finished and run.suspects_path.exists()
    assert pmdg.load(run).classes == ("=red", "blue", "green")
    assert "MemoryError: too little" in capsys.readouterr().err
