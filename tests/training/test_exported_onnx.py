import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from training.tiny import PMDG, TINY

import pmdg
from pmdg.data import load_labelled
from pmdg.errors import PmdgError
from pmdg.exporting import int8, layers
from pmdg.exporting.any_size import framing_model
from pmdg.exporting.checks import Answers, Comparison
from pmdg.inference.exported import _ONE_PRODUCT, ExportedModel, as_float_input, open_session
from pmdg.inference.framing import Framing
from pmdg.inference.predictor import softmax

EXAMPLE = Path(__file__).parents[2] / "examples" / "run_onnx.py"
OPSET = onnx.helper.make_model(
    onnx.GraphProto(), ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 20)]
)


@pytest.fixture(scope="module")
def plain(finished, tmp_path_factory):
    return pmdg.export(finished, tmp_path_factory.mktemp("exported") / "model.onnx")


@pytest.fixture(scope="module")
def cropping(shapes, tmp_path_factory):
    """A transformer with a centre crop."""
    options = TINY | {"backbone": "test_vit", "preprocessing": "imagenet"}
    return pmdg.train(shapes, out=tmp_path_factory.mktemp("cropping"), **options)


def confidences(model, images):
    """Of every class, in a fixed order."""
    return [each.confidence for each in sorted(model.predict(images, top_k=99))]


def test_an_exported_file_predicts_as_its_run_does(shapes, finished, plain):
    exported, model = ExportedModel(plain), pmdg.load(finished, precision="fp32")
    assert (exported.classes, exported.framing) == (model.classes, model.framing)
    assert [each[:2] for each in exported.predict(shapes / "ink")] == [
        each[:2] for each in model.predict(shapes / "ink")
    ]
    assert confidences(exported, shapes / "ink") == pytest.approx(
        confidences(model, shapes / "ink"), abs=1e-4
    )
    images = load_labelled(shapes / "neon", classes=model.classes, image_size=32).sets["neon"]
    assert np.array_equal(exported.logits_of(images).argmax(1), model.score({"": images})[""].predictions)


def test_a_model_that_looks_at_its_batch_gets_the_same_batches(shapes, tmp_path):
    run = pmdg.train(shapes, out=tmp_path / "run", **TINY | {"algorithm": "MTL", "steps": 2})
    exported, model = ExportedModel(pmdg.export(run, tmp_path / "m.onnx")), pmdg.load(run, precision="fp32")
    assert confidences(exported, shapes) == pytest.approx(confidences(model, shapes), abs=1e-4)
    with pytest.raises(PmdgError, match="whole batches"):
        pmdg.export(run, tmp_path / "m.onnx", any_size=True)


def test_an_exported_file_runs_without_torch(shapes, plain):
    code = "import sys; sys.modules['torch'] = None; from pmdg.inference.exported import ExportedModel; "
    code += "print(ExportedModel(sys.argv[1]).predict(sys.argv[2])[0].label)"
    image = shapes / "ink" / "star" / "000.png"
    printed = subprocess.check_output([sys.executable, "-c", code, plain, image], text=True)
    assert printed.strip() == ExportedModel(plain).predict(image)[0].label


def test_ones_own_network_exports_once_it_is_named(shapes, tmp_path, monkeypatch):
    layers = "nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten()"
    (tmp_path / "to_ship.py").write_text(f"from torch import nn\ndef make(): return nn.Sequential({layers})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    run = pmdg.train(shapes, out=tmp_path / "run", **TINY | {"backbone": "to_ship:make", "steps": 1})
    subprocess.run(
        [*PMDG, "export", run, "--out", tmp_path / "m.onnx", "--backbone", "to_ship:make"], check=True
    )
    assert ExportedModel(tmp_path / "m.onnx").classes == pmdg.load(run).classes


def test_bad_files_are_named(shapes, plain, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(plain.read_bytes()[:5000])
    onnx.save(framing_model(Framing(8), OPSET), tmp_path / "other.onnx")
    for name, cause in (("cut", "is damaged"), ("other", "lacks the class names"), ("none", "no model")):
        with pytest.raises(PmdgError, match=cause):
            ExportedModel(tmp_path / f"{name}.onnx")
    (tmp_path / "bad.png").write_bytes(b"")
    files, skipped = [tmp_path / "bad.png", shapes / "ink" / "star" / "000.png"], []
    assert [each.path for each in ExportedModel(plain).stream(files, 1, skipped.append)] == [str(files[1])]
    assert [error.name for error in skipped] == [str(files[0])]


def test_the_trial_product_is_what_its_comment_says():
    text = "g (uint8[8, 16] a, int8[16, 8] b) => (int32[8, 8] c) { c = MatMulInteger(a, b) }"
    assert onnx.load_from_string(_ONE_PRODUCT).graph == onnx.parser.parse_graph(text)


def test_opencv_runs_a_convnet(plain):
    network = pytest.importorskip("cv2").dnn.readNetFromONNX(str(plain))
    pictures = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)
    network.setInput(as_float_input(pictures))
    assert network.forward() == pytest.approx(ExportedModel(plain).outputs(pictures)["logits"], abs=1e-3)
    # Version 4 cannot load integer arithmetic on shapes.
    assert not {"Shape", "Range"} & {node.op_type for node in onnx.load(plain).graph.node}


@given(st.integers(1, 150), st.integers(1, 150), st.sampled_from([None, 0.875]), st.booleans())
@example(32, 32, None, False)
@example(32, 90, None, False)
@example(1000, 1501, 0.875, False)
def test_the_graph_frames_as_pillow_does(height, width, crop_share, is_bicubic):
    framing = Framing(32, crop_share, "bicubic" if is_bicubic else "bilinear")
    picture = np.random.default_rng(0).integers(40, 216, (height, width, 3), np.uint8)
    [framed] = open_session(framing_model(framing, OPSET).SerializeToString()).run(None, {"picture": picture})
    assert np.abs(framed - as_float_input([framing(picture)])).max() < 1.5 / 255


@pytest.mark.parametrize("any_size", [False, True])
def test_both_forms_and_the_example_agree_with_predict(shapes, cropping, tmp_path, any_size):
    path = pmdg.export(cropping, tmp_path / "model.onnx", any_size=any_size)
    exported, model = ExportedModel(path), pmdg.load(cropping, precision="fp32")
    assert exported.takes_any_size == any_size
    logits_of, session = runpy.run_path(str(EXAMPLE))["logits_of"], open_session(path.read_bytes())
    for number, size in enumerate([(200, 45), (31, 90), (700, 500)]):
        Image.open(shapes / "neon" / "moon" / f"00{number}.png").resize(size).save(file := tmp_path / "a.png")
        expected = pytest.approx(confidences(model, file), abs=2e-3)
        assert confidences(exported, file) == expected
        assert softmax(logits_of(session, str(file))[None])[0].tolist() == expected


def test_int8_is_smaller_and_as_accurate(shapes, finished, plain, tmp_path, capsys):
    path = pmdg.export(finished, tmp_path / "small.onnx", int8=True, any_size=True)
    printed = capsys.readouterr().err
    assert "12 real images" in printed and "96 shifted images" in printed and "without pseudo" not in printed
    assert path.stat().st_size < plain.stat().st_size / 2
    expected = confidences(ExportedModel(plain), shapes / "studio")
    assert confidences(ExportedModel(path), shapes / "studio") == pytest.approx(expected, abs=0.03)


def test_int8_leaves_the_callers_logging_alone(finished, tmp_path):
    code = "import logging, sys, pmdg; pmdg.export(sys.argv[1], sys.argv[2], int8=True); "
    code += "print(logging.root.handlers, logging.getLevelName(logging.root.level))"
    command = [sys.executable, "-c", code, finished.folder, tmp_path / "small.onnx"]
    assert subprocess.check_output(command, text=True).strip() == "[] WARNING"


def test_int8_spares_more_layers_and_then_refuses(cropping, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Comparison, "loses_at_most_a_point", False)
    monkeypatch.setattr(int8, "_SPARED_SHARES", ((0, 0.15), (0.5, 1)))
    with pytest.raises(PmdgError, match="without --int8"):
        pmdg.export(cropping, tmp_path / "model.onnx", int8=True)
    printed = capsys.readouterr().err
    assert "21 in int8, 4 in blockwise int8." in printed and "24 in blockwise int8, 1 in float32." in printed
    assert not list(tmp_path.iterdir())


def test_int8_without_the_runs_images_needs_others(shapes, finished, tmp_path):
    alone = shutil.copy(finished.model_path, tmp_path)
    with pytest.raises(PmdgError, match="--data"):
        pmdg.export(alone, tmp_path / "model.onnx", int8=True)
    assert ExportedModel(pmdg.export(alone, tmp_path / "model.onnx", int8=True, data=shapes / "studio"))


@pytest.mark.parametrize(
    ("lost_real", "lost_shifted", "lost_belief", "passes"),
    [(1, 1, 0.009, True), (2, 0, 0, False), (0, 3, 0, False), (0, 0, 0.011, False)],
)
def test_a_loss_of_over_a_point_fails(lost_real, lost_shifted, lost_belief, passes):
    right, belief = np.ones(200, bool), np.full(200, 0.9)
    fewer = right.copy()
    fewer[:lost_real] = fewer[50 : 50 + lost_shifted] = False
    comparison = Comparison(
        Answers(right, right, belief), Answers(fewer, fewer, belief - lost_belief), real=50
    )
    assert comparison.loses_at_most_a_point == passes


def test_smoothing_keeps_the_result_and_tames_an_outlying_channel():
    rng = np.random.default_rng(0)
    inputs = (rng.normal(size=(50, 4)) * [1, 1, 400, 0]).astype(np.float32)
    weights = rng.normal(size=(4, 9)).astype(np.float32)
    graph = onnx.parser.parse_graph("g (float[n, 4] images) => (float[n, 9] y) { y = MatMul(images, w) }")
    graph.node[0].name = "linear"
    graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=OPSET.opset_import)
    before = layers.measure_channels(model, layers.weighted_layers(model), [inputs])
    after = layers.smooth_linear_layers(model, before)
    geometric_means = np.sqrt(np.abs(inputs).max(0) * np.abs(weights).max(1))
    assert after["linear"].peak == pytest.approx(geometric_means, rel=1e-5)
    [result] = open_session(model.SerializeToString()).run(None, {"images": inputs})
    assert result == pytest.approx(inputs @ weights, abs=1e-3)
