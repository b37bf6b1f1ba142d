"""One class differs from the other only in a red square, which lies anywhere. The map must find it."""

import numpy as np
import pytest
import torch
from page.made_up_scores import Page, scored
from torch import nn

from pmdg.features.ridge import ridge_head
from pmdg.inference.framing import Framing
from pmdg.inference.model import Model
from pmdg.models.backbone import Backbone, BackboneSpec
from pmdg.page import write_page
from pmdg.page.attribution import Attribution

SIDE, CUE = 96, 16


def planted(random, label):
    pixels = random.integers(96, 160, (SIDE, SIDE, 3), np.uint8)
    place = random.integers(0, SIDE // CUE, 2) * CUE
    if label:
        pixels[place[0] : place[0] + CUE, place[1] : place[1] + CUE] = (255, 0, 0)
    return pixels, place + CUE / 2


def network_of(name):
    if name == "without named layers":
        return nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    name, _, rich = name.partition(" ")
    return Backbone(BackboneSpec(name, SIDE, pretrained=False, rich_features=bool(rich)))


@pytest.mark.parametrize(
    "name", ["test_resnet", "test_vit", "test_vit3", "test_vit3 rich", "without named layers"]
)
def test_the_map_peaks_at_a_planted_cue(name):
    torch.manual_seed(0)
    random, network = np.random.default_rng(0), network_of(name).eval()
    images = torch.tensor(np.stack([planted(random, row % 2)[0] for row in range(64)]))
    with torch.no_grad():
        features = network(images.permute(0, 3, 1, 2) / 255)
    head = nn.Linear(features.shape[1], 2)
    head.weight.data, head.bias.data = ridge_head(features, torch.eye(2).repeat(32, 1), torch.ones(64))
    model = Model(nn.Sequential(network, head), ("plain", "marked"), Framing(SIDE), torch.device("cpu"))

    attribution, hits = Attribution(model), 0
    for _ in range(10):
        pixels, centre = planted(random, 1)
        heat = attribution.evidence(pixels, 1, 0)
        peak = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) * SIDE / len(heat)
        hits += np.abs(peak - centre).max() <= CUE / 2
    assert hits >= 9
    assert all(weight.grad is None for weight in model.classifier.parameters())


@pytest.mark.parametrize("has_gradients", [True, False])
def test_mistakes_are_explained_where_the_network_has_gradients(tmp_path, has_gradients):
    network = network_of("without named layers")
    if not has_gradients:
        network.forward = torch.no_grad()(network.forward)
    model = Model(nn.Sequential(network, nn.Linear(16, 2)), ("cat", "dog"), Framing(32), torch.device("cpu"))
    write_page(tmp_path / "page.html", model, {"whole": {"shop": scored([0, 0, 1], [1, 1, 1])}})
    page = Page(tmp_path / "page.html")
    assert page.text.count("labelled cat taken for dog") == 2
    assert page.html.count('alt="Where the model looked"') == 2 * has_gradients
