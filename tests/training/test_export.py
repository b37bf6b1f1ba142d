import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from training.tiny import PMDG, TINY

import pmdg
from pmdg.errors import PmdgError
from pmdg.exporting import api, tracing
from pmdg.inference.calibration import best_temperature

EXAMPLE = Path(__file__).parents[2] / "examples" / "run_onnx.py"
WITHOUT_PMDG = """
import runpy, sys
sys.modules.update(pmdg=None, torch=None)
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_the_onnx_example_needs_neither_pmdg_nor_torch(shapes, finished, tmp_path):
    path, image = pmdg.export(finished, tmp_path / "model.onnx"), shapes / "studio" / "moon" / "000.png"
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_PMDG, EXAMPLE, path, image], text=True)
    assert printed.strip() == pmdg.load(finished, precision="fp32").predict(image)[0].label
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "options", [{"backbone": "test_vit"}, {"algorithm": "MTL"}, {"algorithm": "ARM"}], ids=str
)
def test_pt2_gives_the_confidences_of_predict(shapes, tmp_path, options, capsys):
    run = pmdg.train(shapes, out=tmp_path / "run", **TINY | options | {"steps": 2})
    capsys.readouterr()
    about = {"classes": "", "image_size": ""}
    program = torch.export.load(pmdg.export(run, tmp_path / "model.pt2"), extra_files=about)
    model = pmdg.load(run, precision="fp32")
    assert ("depends on the images beside it" in capsys.readouterr().err) == model.depends_on_batch
    assert (tuple(json.loads(about["classes"])), about["image_size"]) == (model.classes, "32")

    pixels = [model.framing(pmdg.read_image(path)) for path in sorted(shapes.glob("ink/*/000.png"))]
    logits = program.module()(torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2).contiguous() / 255)
    expected = [prediction.confidence for prediction in model.predict(pixels)]
    assert logits.softmax(1).amax(1).tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["model.onnx", "model.pt2"])
def test_an_export_holds_no_path_of_this_machine(finished, tmp_path, name):
    assert bytes(Path(pmdg.__file__).parent) not in pmdg.export(finished, tmp_path / name).read_bytes()


def test_a_model_too_large_for_onnx_is_refused(finished, tmp_path, monkeypatch):
    monkeypatch.setattr(tracing, "_LARGEST_ONNX_FILE", 1000)
    with pytest.raises(PmdgError, match="pt2"):
        pmdg.export(finished, tmp_path / "model.onnx")


def test_a_wrong_export_leaves_the_old_file(finished, tmp_path, monkeypatch):
    def trace_wrongly(network):
        network.temperature *= -1
        graph = tracing.to_onnx(network)
        network.temperature *= -1
        return graph

    monkeypatch.setattr(api, "to_onnx", trace_wrongly)
    (tmp_path / "model.onnx").write_text("old")
    with pytest.raises(PmdgError, match="nothing was written"):
        pmdg.export(finished, tmp_path / "model.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_pt2_moves_to_another_device(shapes, tmp_path):
    run = pmdg.train(shapes, out=tmp_path / "run", **TINY | {"backbone": "test_vit", "steps": 1})
    module = torch.export.load(pmdg.export(run, tmp_path / "model.pt2")).module().to("meta")
    logits = module(torch.empty(3, 3, 32, 32, device="meta"))
    assert (logits.shape, logits.device.type) == ((3, 6), "meta")


def test_a_full_disk_is_an_error_and_leaves_nothing(finished, tmp_path):
    resource = pytest.importorskip("resource")
    done = subprocess.run(
        [*PMDG, "export", finished, "--out", tmp_path / "model.pt2"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and done.stderr.endswith(f"File too large: {tmp_path / 'model.pt2'}\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("temperature", [0.3, 4])
def test_calibration_finds_the_true_temperature(temperature):
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 5, generator=generator)
    labels = logits.softmax(1).multinomial(1, generator=generator)[:, 0]
    assert best_temperature(logits * temperature, labels) == pytest.approx(temperature, rel=0.08)


def test_a_few_right_answers_do_not_give_certainty():
    logits = torch.eye(2).repeat(4, 1)
    assert 0.85 < (logits / best_temperature(logits, logits.argmax(1))).softmax(1).max() < 0.97


def test_top_k_is_ordered_and_sums_to_one(shapes, finished):
    ranked = pmdg.load(finished).predict(shapes / "ink" / "star" / "000.png", top_k=99)
    confidences = [prediction.confidence for prediction in ranked]
    assert len({prediction.label for prediction in ranked}) == 6
    assert confidences == sorted(confidences, reverse=True)
    assert sum(confidences) == pytest.approx(1)
