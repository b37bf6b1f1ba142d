"""Run folders that an earlier release wrote still open, predict, evaluate, export, report and resume."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import pmdg
from pmdg.cli import main

STORED = Path(__file__).parent / "stored" / "format1"
EXPECTED = json.loads((STORED / "expected.json").read_bytes())
# Another CPU rounds differently, and a few steps of training magnify that.
SAME_WEIGHTS, SAME_TRAINING = 1e-4, 2e-3


@pytest.fixture
def root(tmp_path):
    """A copy of the stored runs that knows where it is."""
    folder = shutil.copytree(STORED, tmp_path / "stored").resolve()
    shutil.unpack_archive(folder / "shapes.zip", folder / "shapes")
    for path in (*folder.rglob("*.toml"), *folder.rglob("*.json")):
        path.write_text(path.read_text("utf-8").replace("@ROOT@", folder.as_posix()), "utf-8")
    return folder


@pytest.fixture
def command(capsys):
    def run(*words):
        capsys.readouterr()
        main([str(word) for word in words])
        return capsys.readouterr()

    return run


def assert_confidences(run, expected, tolerance):
    model = pmdg.load(run, device="cpu", precision="fp32")
    for image, by_class in expected.items():
        predictions = model.predict(run.parent / "shapes" / image, top_k=len(by_class))
        assert {each.label: each.confidence for each in predictions} == pytest.approx(by_class, abs=tolerance)


def test_a_finished_run_opens(root):
    run = pmdg.Run(root / "finished")
    assert run.finished
    assert (run.config.algorithm, run.config.pseudo_domains, run.config.steps) == ("SD", "Org+IM+IM", 121)
    assert [record["step"] for record in run.metrics] == [0, 40, 80, 120]
    assert run.result["validation"] | run.result["test"] == EXPECTED["finished"]["eval"]["accuracy"]


def test_it_predicts_as_before(root):
    assert_confidences(root / "finished", EXPECTED["finished"]["confidences"], SAME_WEIGHTS)


def test_it_scores_its_own_splits_as_before(root, command):
    printed = command("eval", root / "finished", "--json", "--device", "cpu", "--precision", "fp32")
    scores, expected = json.loads(printed.out), EXPECTED["finished"]["eval"]
    assert {key: scores[key] for key in expected} == expected


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_its_export_gives_the_same_confidences(root, suffix):
    expected = EXPECTED["finished"]["confidences"]
    pixels = np.stack([pmdg.read_image(root / "shapes" / image) for image in expected])
    images = pixels.transpose(0, 3, 1, 2).astype(np.float32) / 255
    path = pmdg.export(root / "finished", root / f"model{suffix}")
    if suffix == ".onnx":
        logits = torch.from_numpy(onnxruntime.InferenceSession(path).run(None, {"images": images})[0])
    else:
        logits = torch.export.load(path).module()(torch.from_numpy(images))
    wanted = torch.tensor([[row[name] for name in sorted(row)] for row in expected.values()])
    torch.testing.assert_close(logits.softmax(1), wanted, atol=SAME_WEIGHTS, rtol=0)


@pytest.mark.parametrize("name", ["finished", "sweep"])
def test_reports_give_the_same_rows(root, command, name):
    expected = list(csv.DictReader(EXPECTED[name]["report"].splitlines()))
    rows = csv.DictReader(command("report", root / name, "--format", "csv").out.splitlines())
    assert [{column: row[column] for column in expected[0]} for row in rows] == expected


def test_repeating_a_finished_run_leaves_it_alone(root, command):
    run = root / "finished"
    before = {path: path.read_bytes() for path in run.iterdir()}
    assert "already finished" in command("train", "--recipe", run / "config.toml", "--out", run).err
    assert {path: path.read_bytes() for path in before} == before


def test_repeating_a_finished_sweep_plans_no_new_run(root, command):
    (sweep_file,) = (root / "sweep" / "sweeps").iterdir()
    printed = command("sweep", sweep_file, "--out", root / "sweep", "--dry-run")
    assert "2 runs: 2 finished" in printed.out


@pytest.mark.parametrize(("name", "progress"), [("broken-paper", "42 of 45"), ("broken-robust", "17 of 20")])
def test_a_broken_run_resumes_to_the_same_end(root, command, name, progress):
    run, expected = pmdg.Run(root / name), EXPECTED[name]
    printed = command("train", "--recipe", run.folder / "config.toml", "--out", run.folder)
    assert f"Resuming after {progress}" in printed.err

    assert {key: run.result[key] for key in expected["result"]} == expected["result"]
    assert run.metrics[:-1] == expected["metrics"][:-1]
    last, wanted = run.metrics[-1], expected["metrics"][-1]
    assert last["step"] == wanted["step"]
    assert last["losses"] == pytest.approx(wanted["losses"], abs=SAME_TRAINING)
    assert last["validation_loss"] == pytest.approx(wanted["validation_loss"], abs=SAME_TRAINING)
    assert_confidences(run.folder, expected["confidences"], SAME_TRAINING)
