"""The default recipe with its real backbone, which these tests download."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

import pmdg
from pmdg.models.backbone import Backbone, BackboneSpec
from pmdg.models.siglip import TextTower

SIGLIP = "google/siglip2-base-patch16-224"
ARROW = np.array([(-1, -0.2), (0.2, -0.2), (0.2, -0.6), (1, 0), (0.2, 0.6), (0.2, 0.2), (-1, 0.2)])
CLASSES = {
    "red_left": ("red", -1),
    "red_right": ("red", 1),
    "blue_left": ("blue", -1),
    "blue_right": ("blue", 1),
}


def arrows(seed, background):
    rng, pairs = np.random.default_rng(seed), []
    for name, (colour, direction) in CLASSES.items():
        for _ in range(6):
            picture = Image.fromarray(rng.normal(background, 10, (96, 96, 3)).clip(0, 255).astype(np.uint8))
            corners = ARROW * (direction, 1) * rng.uniform(22, 32) + rng.uniform(40, 56, 2)
            ImageDraw.Draw(picture).polygon(corners.flatten().tolist(), fill=colour)
            pairs.append((picture, name))
    return pairs


@torch.no_grad()
def test_both_towers_agree_with_transformers():
    transformers = pytest.importorskip("transformers")
    reference = transformers.AutoModel.from_pretrained(SIGLIP).eval()
    sentences, images = (
        ["a photo of a cat.", "ein fluss"],
        torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(0)),
    )
    tokens = transformers.AutoTokenizer.from_pretrained(SIGLIP)(
        sentences, padding="max_length", max_length=64, return_tensors="pt"
    )
    expected = reference.text_model(tokens["input_ids"]).pooler_output
    torch.testing.assert_close(TextTower(SIGLIP).eval()(sentences), expected, atol=1e-3, rtol=0)
    expected = reference.vision_model(2 * images - 1).pooler_output
    torch.testing.assert_close(
        Backbone(BackboneSpec(SIGLIP, 224)).eval()(images), expected, atol=1e-3, rtol=0
    )


def test_classes_that_differ_by_hue_or_by_a_mirror_hold_up_on_a_new_background(tmp_path):
    data = {"light": arrows(0, (220, 220, 220)), "green": arrows(1, (90, 150, 90))}
    run = pmdg.train(data, source="light", out=tmp_path, image_size=112)
    assert run.result["test"]["green"] >= 0.9 and not run.result["trained"]["flip"]
    assert "Sketch" not in run.result["pseudo_domains"]
    assert pmdg.load(run).predict(np.zeros((50, 50, 3), np.uint8), abstain=True)[0].label is None


def test_the_default_on_real_photos_and_sketches(shared, tmp_path):
    pacs = shared / "data" / "pacs-mini"
    pairs = [
        (path, path.parent.name)
        for folder in (pacs / "photo").iterdir()
        for path in sorted(folder.iterdir())[:5]
    ]
    result = pmdg.train(pairs, target=pacs / "sketch", out=tmp_path, page=False).result
    assert result["test"]["sketch"] > 0.9 and result["class_names"]["trust"] == 1
