"""Changed inputs never get the old result, and data from Python trains like files."""

import shutil
import sys

import pandas as pd
import pytest
from PIL import Image
from training.tiny import TINY, assert_same_run

import pmdg
from pmdg.errors import PmdgError

QUICK = TINY | {"steps": 2, "pseudo_domains": "Org"}
OWN_CODE = """
from dataclasses import dataclass
from pmdg.algorithms import Loss, Objective
from pmdg.transforms import Transform

class Mine(Objective):
    def forward(self, out):
        return Loss(out.cross_entropy)

@dataclass
class Same(Transform):
    pass
"""


def train(data, out, **options):
    return pmdg.train(data, out=out, **options)


def sweep(data, out, **options):
    assert set(pmdg.sweep(data, out=out, seeds=0, **options).state) == {"finished"}


@pytest.mark.parametrize("command", [train, sweep])
@pytest.mark.parametrize(
    ("option", "message"), [("target", "target data"), ("validation", "validation data")]
)
def test_changed_images_are_refused(shapes, tmp_path, command, option, message):
    other = shutil.copytree(shapes / "ink", tmp_path / "other")
    options = QUICK | {"target": "neon", option: str(other)}
    command(shapes, tmp_path / "out", **options)
    Image.new("RGB", (40, 40), "red").save(other / "star" / "000.png")
    with pytest.raises(PmdgError, match=f"{message} has changed"):
        command(shapes, tmp_path / "out", **options)


@pytest.mark.parametrize(
    "options", [{"algorithm": "own_code:Mine"}, {"pseudo_domains": "own_code:Same"}], ids=str
)
def test_changed_code_is_refused(shapes, tmp_path, monkeypatch, options):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "own_code", raising=False)
    (tmp_path / "own_code.py").write_text(OWN_CODE)
    first = pmdg.train(shapes, out=tmp_path / "run", **QUICK | options).result
    assert pmdg.train(shapes, out=tmp_path / "run", **QUICK | options).result == first
    (tmp_path / "own_code.py").write_text(OWN_CODE + "WEIGHT = 2")
    with pytest.raises(PmdgError, match=r"source.* changed"):
        pmdg.train(shapes, out=tmp_path / "run", **QUICK | options)


def test_changed_pictures_and_weights_are_refused(shapes, finished, tmp_path):
    pictures = shutil.copytree(shapes / "studio" / "star", tmp_path / "pictures")
    weights = shutil.copy(finished.model_path, tmp_path / "weights.safetensors")
    options = QUICK | {"pseudo_domains": "IM", "transforms": {"IM": {"pictures": str(pictures)}}}
    options |= {"backbone": weights, "pretrained": True}
    run = pmdg.train(shapes, out=tmp_path / "run", **options)
    (pictures / "000.png").unlink()
    with pytest.raises(PmdgError, match="pictures have changed"):
        pmdg.train(shapes, out=tmp_path / "run", **options)
    shutil.copy(run.model_path, weights)
    with pytest.raises(PmdgError, match="backbone's weights"):
        pmdg.train(shapes, out=tmp_path / "run", **options)


def test_pairs_and_data_frames_train_resume_and_report_each_step(shapes, tmp_path):
    files = {name: sorted((shapes / name).glob("*/*.png")) for name in ("studio", "ink")}
    pairs = {name: [(Image.open(path), path.parent.name) for path in paths] for name, paths in files.items()}
    events = []
    unbroken = pmdg.train(pairs, out=tmp_path / "unbroken", callback=events.append, **TINY)
    assert [event.step for event in events if event.kind == "step"] == list(range(12))
    assert events[0].values.keys() == {"loss", "penalty", "learning_rate"}
    scores = [event.values["validation/studio"] for event in events if event.kind == "evaluation"]
    assert scores == [record["validation"]["studio"] for record in unbroken.metrics]

    with pytest.raises(ZeroDivisionError):
        pmdg.train(pairs, out=tmp_path / "broken", callback=lambda event: 1 / (event.step - 6), **TINY)
    events.clear()
    assert_same_run(pmdg.train(pairs, out=tmp_path / "broken", callback=events.append, **TINY), unbroken)
    assert events[0].step == 5

    frame = pd.DataFrame(
        {"path": map(str, files["studio"]), "kind": [path.parent.name for path in files["studio"]]}
    )
    run = pmdg.train(frame, out=tmp_path / "frame", label_column="kind", **QUICK | {"source": None})
    assert run.result["data"]["classes"] == unbroken.result["data"]["classes"]
    with pytest.raises(PmdgError, match="memory"):
        pmdg.evaluate(run)
