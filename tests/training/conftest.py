import pytest
import timm
import torch
from training.tiny import TINY

import pmdg
from pmdg.experiments.shapes import draw_dataset


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Four domains of six classes, ten images each. Tests that change it take a copy."""
    folder = tmp_path_factory.mktemp("data") / "shapes"
    draw_dataset(folder, images_per_class=10)
    return folder


@pytest.fixture(scope="session")
def finished(shapes, tmp_path_factory):
    """An unbroken run with the settings TINY."""
    return pmdg.train(shapes, out=tmp_path_factory.mktemp("finished"), **TINY)


@pytest.fixture
def random_weights_pass_for_pretrained(monkeypatch):
    create = timm.create_model

    def create_seeded(name, pretrained=False, **rest):
        with torch.random.fork_rng():
            torch.manual_seed(0) if pretrained else None
            return create(name, **rest)

    monkeypatch.setattr(timm, "create_model", create_seeded)
