import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import pmdg
from pmdg.cli.app import app
from pmdg.inference.framing import Framing
from pmdg.models.backbone import Backbone, BackboneSpec


@pytest.fixture(scope="module")
def model(finished):
    return pmdg.load(finished, precision="fp32")


def test_every_form_of_an_image_gives_the_same_features(model, image):
    pixels = pmdg.read_image(image)
    tensor = torch.tensor(pixels).permute(2, 0, 1)
    forms = [pixels, Image.fromarray(pixels), tensor, tensor / 255, tensor[None], pixels[None]]
    with torch.no_grad():
        expected = model.classifier.features(torch.tensor(model.framing(pixels)).permute(2, 0, 1)[None] / 255)
    np.testing.assert_allclose(model.embed(forms), expected.expand(6, -1), atol=1e-4)
    assert [each[:2] for each in model.predict(forms)] == [(None, model.predict(pixels)[0].label)] * 6
    assert model.predict(np.array([str(image)])) == model.predict(image)


def test_a_deep_picture_is_scaled_as_its_file_is(model, tmp_path):
    picture = Image.fromarray(np.arange(1024, dtype=np.uint16).reshape(32, 32))
    picture.save(tmp_path / "deep.png")
    deep = replace(model, framing=replace(model.framing, value_range=(0, 1023)))
    np.testing.assert_array_equal(deep.embed(picture), deep.embed(tmp_path / "deep.png"))


def test_a_published_classifier_embeds_without_its_head(image):
    network = Backbone(BackboneSpec("test_resnet", 32, pretrained=False), keep_head=True)
    model = pmdg.Model(network, (), Framing(32), torch.device("cpu"))
    assert model.embed(image).shape == (1, network.network.num_features)


@pytest.mark.parametrize("wrong", [3, b"bytes", torch.ones(5), torch.full((3, 8, 8), -2.0), []], ids=type)
def test_what_is_no_image_is_refused(model, wrong):
    with pytest.raises(pmdg.PmdgError, match="image"):
        model.embed(wrong)


def test_predict_names_skipped_files_and_keeps_odd_names_in_one_row(finished, image, tmp_path, capsys):
    names = ["a\rb.png", 'c\n"d",e.png']
    for name in names:
        shutil.copy(image, tmp_path / name)
    (tmp_path / "scan.dcm").write_bytes(bytes(128) + b"DICM")
    for _ in range(2):
        app(["predict", str(finished.folder), str(tmp_path), "--out", str(tmp_path / "out.csv")])
    assert "scan.dcm" in capsys.readouterr().err.replace("\n", "")
    with (tmp_path / "out.csv").open(newline="") as file:
        assert [row["path"] for row in csv.DictReader(file)] == [str(tmp_path / name) for name in names]


def test_evaluate_repeats_the_runs_result(finished, model):
    assert pmdg.evaluate(finished).accuracy == finished.result["validation"] | finished.result["test"]
    with pytest.raises(pmdg.PmdgError, match="does not know its data"):
        pmdg.evaluate(model)


def test_imbalanced_data_shows_balanced_accuracy(finished, model, shapes, tmp_path, capsys):
    common, rare = sorted((shapes / "studio").iterdir())[:2]
    files = [*sorted(common.iterdir()), min(rare.iterdir())]
    listing = tmp_path / "site.csv"
    listing.write_text("shot,truth\n" + "".join(f"{file},{file.parent.name}\n" for file in files))
    predictions = model.predict(files)
    right = [each.label == file.parent.name for each, file in zip(predictions, files, strict=True)]
    balanced = (np.mean(right[:-1]) + right[-1]) / 2

    [score] = pmdg.evaluate(model, listing, image_column="shot", label_column="truth").scores.values()
    assert score.confidences == pytest.approx([each.confidence for each in predictions], abs=1e-4)
    command = ["eval", str(finished.folder), str(listing), "--precision", "fp32"]
    command += ["--image-column", "shot", "--label-column", "truth"]
    app([*command, "--json"])
    assert json.loads(capsys.readouterr().out)["balanced_accuracy"] == {"site": pytest.approx(balanced)}
    app(command)
    assert f"site 11 {np.mean(right):.1%} {balanced:.1%}" in " ".join(capsys.readouterr().out.split())


def test_pairs_in_memory_score_as_their_files_do(model, shapes):
    pairs = [(pmdg.read_image(file), file.parent.name) for file in (shapes / "ink").glob("*/*.png")]
    from_files = pmdg.evaluate(model, shapes / "ink").to_dict()
    assert pmdg.evaluate(model, {"ink": pairs}).to_dict()["confusion"] == from_files["confusion"]
