"""What every built-in image stage promises, and what sets each apart."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from transforms.steps import as_bytes, noise

from pmdg import PseudoDomains
from pmdg.registry import TRANSFORMS
from pmdg.settings import build
from pmdg.transforms.core.draws import RowDraws
from pmdg.transforms.kernels.chains import Mixer, Operation
from pmdg.transforms.methods.ipmix import IPMix
from pmdg.transforms.methods.pixmix import PixMix
from pmdg.transforms.methods.sketch import Sketch
from pmdg.transforms.methods.toon import Toon

STRONGEST = {
    "IM": {"severity": 10, "extra_operations": True, "chains": 5, "depth": 6},
    "AM": {"severity": 10, "extra_operations": True, "depth": 6},
    "PixMix": {"severity": 10, "beta": 0.1},
    "RA": {"magnitude": 30, "operations": 8},
    "TA": {},
    "Sketch": {"detail": 10, "line_width": 4},
    "Toon": {"detail": 10, "line_width": 4, "min_colours": 64, "max_colours": 64},
}


@pytest.mark.parametrize("name", STRONGEST)
@given(
    st.integers(1, 48),
    st.integers(1, 48),
    st.sampled_from([None, 0, 130, 255]),
    st.booleans(),
    st.integers(0, 99),
)
@example(1, 1, None, True, 0)
@example(1, 300, None, True, 1)
@example(300, 2, None, True, 2)
def test_in_range_repeatable_and_input_unchanged(name, height, width, fill, strongest, seed):
    transform = build(TRANSFORMS.load(name), STRONGEST[name] if strongest else {}, "setting")
    image = noise(height, width) if fill is None else np.full((height, width, 3), fill, np.uint8)
    before = image.copy()
    first, second = (transform.image_stage(image, np.random.default_rng(seed)) for _ in range(2))
    assert first.shape == image.shape
    assert ((first >= 0) & (first <= 1)).all()
    assert np.array_equal(first, second)
    assert np.array_equal(image, before)


@pytest.mark.parametrize("name", STRONGEST)
def test_each_image_and_each_repeat_has_its_own_draws_and_the_shared_image_is_untouched(name):
    image = disc(64)
    batch = PseudoDomains(f"{name}+{name}+Org", 64, augmentation="none")([image] * 12, [0] * 12)
    first, second, original = batch.images.numpy()
    assert len({view.tobytes() for view in first}) >= 6
    assert not np.array_equal(first, second)
    assert (as_bytes(original.transpose(0, 2, 3, 1)) == image).all()


def plan_of(transform, side):
    return transform.draw(RowDraws(np.random.default_rng(0), 300), side, side)


@pytest.mark.parametrize(("extra", "choices"), [(False, 9), (True, 14)])
def test_ipmix_draws_its_extra_operations_only_when_asked(extra, choices):
    steps = plan_of(IPMix(extra_operations=extra), 16).steps
    assert len(set(steps["operation"].ravel()) - {Operation.IDENTITY, Operation.PICTURE}) == choices


def test_ipmix_fits_its_patches_to_a_small_image():
    steps = plan_of(IPMix(overflow="clip"), 20).steps
    assert steps["left"].min() == steps["top"].min() == 0
    assert steps["right"].max() == steps["bottom"].max() == 20
    assert np.argsort(np.bincount((steps["right"] - steps["left"]).ravel()))[-4:].sum() == 4 + 8 + 16 + 20
    assert not steps["wrap"].any()
    assert plan_of(IPMix(), 20).steps["wrap"].all()


def test_pixmix_mixes_whole_images_up_to_four_times_and_clips():
    steps = plan_of(PixMix(), 16).steps[:, 0]
    start, rounds = steps[:, 0], steps[:, 1:]
    assert not start["mixer"].any()
    assert (start["operation"] == Operation.IDENTITY).mean() == pytest.approx(0.5, abs=0.1)
    assert np.bincount((rounds["mixer"] > 0).sum(axis=1)) / len(steps) == pytest.approx([0.2] * 5, abs=0.07)
    mixing = rounds[rounds["mixer"] > 0]
    assert set(mixing["mixer"]) == {Mixer.ADD, Mixer.MULTIPLY}
    assert (mixing["operation"] == Operation.PICTURE).mean() == pytest.approx(0.5, abs=0.1)
    assert set(mixing[["left", "top", "right", "bottom", "wrap"]].tolist()) == {(0, 0, 16, 16, False)}


def radii(side):
    return np.hypot(*(np.indices((side, side)) + 0.5 - side / 2))


def disc(side):
    """Red on green of nearly the same brightness, with grain."""
    colours = np.where(radii(side)[..., None] < side / 3, [200, 60, 60], [40, 140, 70])
    return (colours + noise(side, side) // 20).astype(np.uint8)


@pytest.mark.parametrize("side", [64, 224, 600])
def test_sketch_draws_the_whole_outline_and_not_the_grain(side):
    sketch = Sketch().image_stage(disc(side), np.random.default_rng(0))
    assert (sketch == sketch[..., :1]).all()
    assert (sketch[np.abs(radii(side) - side / 3) > 2 + side / 70] == 1).all()
    down, across = np.nonzero(sketch[..., 0] < 0.5)
    assert np.histogram(np.arctan2(down - side / 2, across - side / 2), 24, (-np.pi, np.pi))[0].all()


def test_sketch_of_a_flat_picture_is_blank_and_wider_lines_take_more_ink():
    assert (Sketch().image_stage(np.full((40, 40, 3), 90, np.uint8), np.random.default_rng(0)) == 1).all()
    thin, wide = (
        1 - Sketch(line_width=width).image_stage(disc(224), np.random.default_rng(0)) for width in (1, 3)
    )
    assert wide.sum() / thin.sum() == pytest.approx(3, abs=0.7)


def test_toon_has_few_colours_of_the_same_hues_inside_an_outline():
    toon = as_bytes(Toon(min_colours=3, max_colours=3).image_stage(disc(224), np.random.default_rng(0)))
    offsets = radii(224) - 224 / 3
    assert len(np.unique(toon[np.abs(offsets) > 6], axis=0)) <= 3
    assert (toon[offsets < -6].argmax(axis=1) == 0).all()
    assert (toon[offsets > 6].argmax(axis=1) == 1).all()
    assert (toon[np.abs(offsets) < 0.5].max(axis=1) < 110).mean() > 0.8
