"""Users' own transforms, starting with the examples in docs/transforms.md."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from transforms.steps import noise

from pmdg import PmdgError, PseudoDomains
from pmdg.registry import TRANSFORMS
from pmdg.transforms import Transform
from pmdg.transforms.catalogue import describe
from pmdg.transforms.methods.augmix import AugMix

MANUAL = (Path(__file__).parents[2] / "docs" / "transforms.md").read_text(encoding="utf-8")
IMAGES, LABELS = [noise(16, 16)] * 4, [0] * 4


def views_of(spec, **options):
    return PseudoDomains(spec, 16, augmentation="none", **options)(IMAGES, LABELS).images


def example(containing):
    return next(code for code in re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL) if containing in code)


@pytest.fixture
def fog_module(tmp_path, monkeypatch):
    (tmp_path / "fog.py").write_text(example("class Fog"), encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    sys.modules.pop("fog", None)


def test_the_manuals_class_works_by_its_module_and_takes_settings(fog_module):
    original, foggy = views_of("Org+fog:Fog")
    assert (foggy >= original - 1e-6).all()
    assert len(set(foggy.mean(dim=(1, 2, 3)).tolist())) == 4
    assert torch.allclose(views_of("fog:Fog", settings={"fog:Fog": {"density": "0"}})[0], original)
    assert describe("fog:Fog")["settings"] == [{"name": "density", "default": 0.7}]


def test_the_manuals_entry_point_gives_the_class_a_name(fog_module, monkeypatch):
    section = example("entry-points").replace('project.entry-points."', "").replace('"', "")
    (installed := fog_module / "fog-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: fog\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(section)
    monkeypatch.setitem(vars(TRANSFORMS), "plugins", type(TRANSFORMS).plugins.func(TRANSFORMS))
    assert torch.equal(views_of("Org+fog"), views_of("Org+fog:Fog"))


def test_the_manuals_function_and_batch_stage_work():
    scope = {"pmdg": sys.modules["pmdg"], "np": np, "torch": torch, "Transform": Transform}
    exec(example("def shuffle_channels") + example("class Dim"), scope)
    assert scope["views"].names == ["Org", "IM", "shuffle_channels"]
    original, shuffled, dimmed = views_of(["Org", scope["shuffle_channels"], scope["Dim"]])
    assert torch.equal(shuffled.sort(dim=1).values, original.sort(dim=1).values)
    assert not torch.equal(shuffled, original)
    assert (dimmed.sum(dim=(1, 2, 3)) < original.sum(dim=(1, 2, 3))).all()


def invert_in_place(image):
    image ^= 255
    return image


@dataclass
class Subtract:
    start: int = 0

    def __call__(self, image):
        return self.start - image


@pytest.mark.parametrize(
    "invert",
    [
        invert_in_place,
        lambda image, generator: 1 - image / 255,
        lambda image, top=255, rng=None: top - image if rng else image,
        lambda image: ImageOps.invert(Image.fromarray(image)),
        Subtract(255),
        "numpy:invert",
    ],
)
def test_any_callable_will_do_and_cannot_harm_other_domains(invert):
    inverted, original = views_of([invert, "Org"])
    assert torch.equal(original, views_of("Org")[0])
    assert torch.allclose(inverted, 1 - original, atol=1e-6)


def test_a_subclass_can_wrap_a_built_in_image_stage():
    class GreenAugMix(AugMix):
        def image_stage(self, image, rng):
            return super().image_stage(image, rng) * [0, 1, 0]

    assert views_of([GreenAugMix()]).amax(dim=(0, 1, 3, 4)).bool().tolist() == [False, True, False]


class Halve(Transform):
    def batch_stage(self, images, rng, rows):
        return images[..., ::2]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda image: None, "must return a uint8 or float image"),
        (lambda image: image[..., 0], r"of shape \(16, 16, 3\)"),
        (lambda image: image * 0.5, "Return 0 to 1, or uint8"),
        (lambda image: image * np.nan, "reaches nan"),
        (Halve, "Halve must return a float tensor"),
    ],
)
def test_a_wrong_result_is_named(transform, message):
    with pytest.raises(PmdgError, match=message):
        views_of([transform])


def test_settings_that_would_be_ignored_are_refused():
    with pytest.raises(PmdgError, match="takes no settings"):
        views_of("numpy:invert", settings={"numpy:invert": {"strength": 1}})
