import json
import subprocess

import numpy as np
import pytest
from PIL import Image
from training.tiny import PMDG

import pmdg

SMALL = {"source": "studio", "backbone": "test_resnet", "pretrained": False, "image_size": 32}


def test_advice_ignores_the_other_domains(shapes, tmp_path):
    for domain, original in {"studio": "studio", "fabric": "ink", "ink": "neon", "neon": "ink"}.items():
        (tmp_path / domain).symlink_to(shapes / original)
    advice = pmdg.advise(shapes, candidates="Sketch+CM+RC", **SMALL)
    assert {each.name for each in advice.candidates} == {"Sketch", "CM", "RC", "Flip", "Hue"}
    assert pmdg.advise(tmp_path, candidates="Sketch+CM+RC", **SMALL) == advice


def test_org_alone_is_no_candidate(shapes):
    with pytest.raises(pmdg.PmdgError, match="besides Org"):
        pmdg.advise(shapes, **SMALL, candidates="Org")


def test_advice_is_what_a_run_chooses(shapes, tmp_path):
    advice = pmdg.advise(shapes, **SMALL)
    result = pmdg.train(shapes, out=tmp_path, pseudo_domains="auto", steps=1, batch_size=2, **SMALL).result
    assert (result["pseudo_domains"], result["trained"]["flip"]) == (
        advice.pseudo_domains,
        advice.keeps("Flip"),
    )


def test_the_command_prints_json_and_draws_a_plot(shapes, tmp_path):
    (tmp_path / "small.toml").write_text("backbone = 'test_resnet'\npretrained = false\nimage_size = 32")
    options = ["--recipe", "small.toml", "--candidates", "Sketch+RC", "--json"]
    printed = subprocess.check_output([*PMDG, "advise", shapes / "studio", *options], cwd=tmp_path)
    assert json.loads(printed)["pseudo_domains"].startswith("Org")
    assert np.asarray(Image.open(tmp_path / "advice.png")).std() > 10
