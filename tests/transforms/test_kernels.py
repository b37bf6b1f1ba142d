"""The kernels, at fixed parameters, against Pillow and torchvision."""

import colorsys

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps
from torchvision import transforms
from torchvision.transforms.autoaugment import _apply_op
from transforms.steps import difference, noise, run_steps, whole

from pmdg.transforms.augmentation import AUGMENTATIONS
from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.kernels import colour
from pmdg.transforms.kernels.chains import Mixer, Operation
from pmdg.transforms.kernels.pixels import byte_rows, pack, unpack
from pmdg.transforms.kernels.resize import resized_crop
from pmdg.transforms.methods.randaugment import RandAugment, TrivialAugment

sides = st.integers(1, 70)
# Not square, and with a narrow range of tones, which gives autocontrast and equalize work to do.
PICTURE = np.asarray(Image.fromarray(noise(12, 16) // 2 + 40).resize((80, 60), Image.Resampling.BICUBIC))


@given(sides, sides, sides, st.booleans(), st.integers(0, 5), st.integers(0, 5))
@example(1, 1, 16, False, 0, 0)
@example(3, 3000, 16, True, 0, 0)
@example(375, 500, 224, True, 2, 0)
def test_resized_crop_is_pillows(height, width, size, flip, left, top):
    image, target = noise(top + height + 1, left + width + 1), np.empty((size, size), np.uint32)
    resized_crop(byte_rows(image), np.array([left, top, width, height]), flip, target)
    crop = Image.fromarray(image[top : top + height, left : left + width])
    expected = crop.resize((size, size), Image.Resampling.BILINEAR)
    assert difference(unpack(target), ImageOps.mirror(expected) if flip else expected).max() <= 1


@pytest.mark.parametrize("box", [(1, 0, 8, 8), (0, 1, 8, 8), (-1, 0, 4, 4), (0, 0, 0, 4)])
def test_a_crop_outside_the_image_is_refused(box):
    with pytest.raises(ValueError, match="inside"):
        resized_crop(byte_rows(noise(8, 8)), np.array(box), False, np.empty((4, 4), np.uint32))


@pytest.mark.parametrize(("name", "least_area"), [("domainbed", 0.7), ("imagenet", 0.08)])
@pytest.mark.parametrize(("width", "height"), [(500, 375), (227, 227), (90, 1000), (1, 1)])
def test_crops_are_distributed_as_torchvisions(name, least_area, width, height):
    torch.manual_seed(0)
    count, image = 1500, Image.new("L", (width, height))
    theirs = [
        transforms.RandomResizedCrop.get_params(image, (least_area, 1), (3 / 4, 4 / 3)) for _ in range(count)
    ]
    ours = AUGMENTATIONS[name].draw_boxes(
        np.tile([width, height], (count, 1)), RowDraws(np.random.default_rng(0), count)
    )
    assert (ours[:, :2] + ours[:, 2:] <= [width, height]).all()
    for own, other in zip(ours.T, np.array(theirs).T[[1, 0, 3, 2]], strict=True):
        points = np.union1d(own, other)[:, None]
        assert np.abs((own <= points).mean(1) - (other <= points).mean(1)).max() < 2.3 * np.sqrt(2 / count)


def jittered(image, order, amounts, grey=False):
    pixels = pack(image)
    colour.jitter(pixels.reshape(1, -1), np.array([order]), np.array([amounts]), np.array([grey]))
    return unpack(pixels)


def enhanced(enhancer, factor):
    """Pillow's result, rounded down as Pillow 12 does. Pillow 13.1 rounds to the nearest level."""
    neutral, image = np.float32(enhancer.degenerate), np.float32(enhancer.image)
    result = (neutral + np.float32(factor) * (image - neutral)).clip(0, 255).astype(np.uint8)
    assert np.isin(np.int16(enhancer.enhance(factor)) - result, [0, 1]).all()
    return Image.fromarray(result)


def test_jitter_is_pillows_in_the_order_given():
    expected = enhanced(ImageEnhance.Color(Image.fromarray(PICTURE)), 1.27)
    expected = enhanced(ImageEnhance.Contrast(enhanced(ImageEnhance.Brightness(expected), 1.9)), 0.73)
    order = [colour.SATURATION, colour.HUE, colour.BRIGHTNESS, colour.CONTRAST]
    assert difference(jittered(PICTURE, order, [1.9, 0.73, 1.27, 0]), expected).mean() < 0.1
    grey = jittered(PICTURE, order, [1.9, 0.73, 1.27, 0], grey=True)
    assert difference(grey, expected.convert("L").convert("RGB")).mean() < 0.1


@given(st.floats(-0.5, 0.5))
def test_hue_turns_in_hsv(turns):
    image = noise(10, 10)
    expected = [colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3).tolist()]
    expected = [colorsys.hsv_to_rgb((hue + turns) % 1, *rest) for hue, *rest in expected]
    assert np.abs(jittered(image, range(4), [1, 1, 1, turns]).reshape(-1, 3) - expected).max() <= 0.501


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RandAugment(), transforms.RandAugment()._augmentation_space(31, PICTURE.shape[:2])),
        (TrivialAugment(), transforms.TrivialAugmentWide()._augmentation_space(31)),
    ],
)
@pytest.mark.parametrize("magnitude", [0, 9, 17, 30])
@pytest.mark.parametrize("sign", [-1, 1])
def test_every_operation_of_randaugment_and_trivialaugment_is_torchvisions(ours, theirs, magnitude, sign):
    menu = ours.limits(*PICTURE.shape[:2]).menu(magnitude, sign)
    for (operation, amount), (name, (amounts, signed)) in zip(menu, theirs.items(), strict=True):
        # torchvision says how far the picture moves, and a step how far away it reads.
        their_sign = -sign if name.startswith("Translate") else sign if signed else 1
        their_amount = their_sign * float(amounts[magnitude]) if amounts.ndim else 0
        nearest = transforms.InterpolationMode.NEAREST
        expected = _apply_op(Image.fromarray(PICTURE), name, their_amount, nearest, None)
        result = run_steps(PICTURE, {"operation": operation, "amount": amount})
        assert (difference(result, expected) > 1).mean() <= 0.01, name


def test_autocontrast_ignores_the_extremes_as_pillow_does():
    result = run_steps(PICTURE, {"operation": Operation.AUTOCONTRAST, "amount": 9.4})
    assert difference(result, ImageOps.autocontrast(Image.fromarray(PICTURE), 9.4)).max() <= 1


@pytest.mark.parametrize("operation", list(Operation))
def test_a_patch_comes_from_the_operation_on_the_whole_original(operation):
    step, picture = {"operation": operation, "amount": 3, "bilinear": True}, noise(70, 90)
    replace_patch = {"mixer": Mixer.PIXEL_MASK, "a": 0, "left": 5, "top": 11, "right": 30, "bottom": 40}
    invert = {"operation": Operation.SOLARIZE}
    expected = 255 - PICTURE
    expected[11:40, 5:30] = run_steps(PICTURE, step, picture=picture, corner=(7, 2))[11:40, 5:30]
    assert np.array_equal(
        run_steps(PICTURE, invert, step | replace_patch, picture=picture, corner=(7, 2)), expected
    )


def test_the_picture_is_read_from_its_corner_and_never_beyond_its_end():
    step, picture = {"operation": Operation.PICTURE}, noise(70, 90)
    assert np.array_equal(run_steps(PICTURE, step, picture=picture, corner=(10, 2)), picture[2:62, 10:])
    with pytest.raises(ValueError, match="cover"):
        run_steps(PICTURE, step, picture=picture, corner=(11, 2))


@pytest.mark.parametrize(("mixer", "whole_pixels"), [(Mixer.PIXEL_MASK, 0.3), (Mixer.ELEMENT_MASK, 0.3**3)])
def test_masks_keep_their_share(mixer, whole_pixels):
    white = np.full((100, 100, 3), 255, np.uint8)
    step = {"operation": Operation.SOLARIZE, "mixer": mixer, "a": 0.3} | whole(white)
    kept, other = (run_steps(white, step | {"seed": seed}) == 255 for seed in (1, 2**32 - 1))
    assert kept.mean() == pytest.approx(0.3, abs=0.015)
    assert kept.all(axis=2).mean() == pytest.approx(whole_pixels, abs=0.015)
    for unrelated in (other, np.roll(kept, 1, axis=0), np.roll(kept, 1, axis=1)):
        assert (kept & unrelated).mean() == pytest.approx(0.09, abs=0.015)


@pytest.mark.parametrize(("wrap", "expected"), [(True, 0), (False, 255)])
def test_dividing_by_black_overflows_in_a_defined_way(wrap, expected):
    white = np.full((4, 40, 3), 255, np.uint8)
    step = {"operation": Operation.SOLARIZE, "mixer": Mixer.MULTIPLY, "a": 2, "b": -1, "wrap": wrap}
    assert (run_steps(white, step | whole(white)) == expected).all()
