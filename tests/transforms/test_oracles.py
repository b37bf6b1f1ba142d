"""The image stage against the outputs of the original authors' code."""

import numpy as np
import pytest
from PIL import Image
from transforms.statistics import ORACLES, failing_features
from transforms.steps import run_steps, whole

from pmdg import PseudoDomains
from pmdg.transforms.core.levels import common_operations
from pmdg.transforms.kernels.chains import Mixer, Operation
from pmdg.transforms.methods.augmix import AugMix
from pmdg.transforms.methods.ipmix import IPMix

OPERATIONS = dict(np.load(ORACLES / "ops.npz"))
IMAGE, PARTNER = OPERATIONS.pop("input"), OPERATIONS.pop("partner")


@pytest.mark.parametrize("key", OPERATIONS)
def test_single_operations(key):
    name, *words = key.split()
    numbers = {word.split("=")[0]: float(word.split("=")[1]) for word in words if "=" in word}
    if name in ("add", "multiply"):
        step = {"operation": Operation.PICTURE, "mixer": Mixer[name.upper()], "wrap": "wrap" in words}
        step |= numbers | whole(IMAGE)
    elif name == "invert":
        step = {"operation": Operation.SOLARIZE, "amount": 0}
    else:
        level, sign = numbers.get("level", 1), numbers.get("sign", 1)
        amounts = dict(common_operations(level, sign, 64, 64, extra=False))
        operation = Operation[name.upper()]
        step = {"operation": operation, "amount": amounts.get(operation, 0), "bilinear": True}
    assert (run_steps(IMAGE, step, picture=PARTNER) != OPERATIONS[key]).mean() <= 0.01


def drawn_by(views):
    def draw(image, count):
        for _ in range(count // 25):
            yield from views([image] * 25, [0] * 25).images[0].numpy()

    return draw


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for index, picture in enumerate(np.load(ORACLES / "mixing_pictures.npz")["pictures"]):
        Image.fromarray(picture).save(folder / f"{index}.png", compress_level=0)
    return str(folder)


def test_default_augmentation_has_the_reference_distribution():
    assert failing_features("default", drawn_by(PseudoDomains("Org"))) == {}


def test_augmix_has_the_reference_distribution():
    assert failing_features("augmix", drawn_by(PseudoDomains("AM", augmentation="none"))) == {}


@pytest.mark.parametrize("overflow", ["wrap", "clip"])
def test_ipmix_has_the_reference_distribution(overflow, pictures):
    views = PseudoDomains([IPMix(pictures=pictures, overflow=overflow)], augmentation="none")
    assert failing_features(f"ipmix_{overflow}", drawn_by(views)) == {}


def test_the_distribution_test_notices_a_wrong_severity():
    views = PseudoDomains([AugMix(severity=3)], augmentation="none")
    assert failing_features("augmix", drawn_by(views))
