"""RandConv, Pro-RandConv, MixUp, CutMix and amplitude mixing."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transforms.statistics import failing_features

from pmdg.errors import PmdgError
from pmdg.transforms.base import Mixture, Rows
from pmdg.transforms.methods.fourier import AmplitudeMix, mix_amplitudes
from pmdg.transforms.methods.label_mixing import CutMix, MixUp
from pmdg.transforms.methods.randconv import ProRandConv, RandConv, _convolve_3x3, _warp_in_place


def apply(transform, images, seed=0):
    return transform.batch_stage(images, np.random.default_rng(seed), Rows(slice(None), len(images)))


def pixels(result):
    return result.images if isinstance(result, Mixture) else result


def noise(*shape, dtype=torch.float32):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0), dtype=dtype)


@pytest.mark.parametrize("mode", ["mix", "img"])
def test_randconv_has_the_authors_distribution(mode):
    rng = np.random.default_rng(0)

    def draw(image, count):
        batch = torch.tensor(image).permute(2, 0, 1)[None] / 255
        for _ in range(count):
            yield RandConv(mode=mode).batch_stage(batch, rng, Rows(slice(None), 1))[0].numpy()

    assert failing_features(f"randconv_{mode}", draw) == {}


@pytest.mark.parametrize("kind", [RandConv, ProRandConv, MixUp, CutMix, AmplitudeMix])
@given(
    count=st.integers(1, 4),
    side=st.integers(1, 40),
    fill=st.sampled_from([None, 0.0, 0.5, 1.0]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
    seed=st.integers(0, 1000),
)
def test_finite_repeatable_and_input_unchanged(kind, count, side, fill, dtype, layout, seed):
    images = noise(count, 3, side, side, dtype=dtype).contiguous(memory_format=layout)
    if fill is not None:
        images.fill_(fill)
    before = images.clone()
    result = pixels(apply(kind(), images, seed))
    assert (result.shape, result.dtype) == (images.shape, dtype)
    assert result.isfinite().all()
    assert torch.equal(result, pixels(apply(kind(), images, seed)))
    assert torch.equal(images, before)


@pytest.mark.parametrize("kind", [RandConv, ProRandConv])
def test_one_draw_serves_the_batch_however_it_is_shared_out(kind):
    images = noise(5, 3, 200, 200, dtype=torch.float64)
    whole = apply(kind(), images)
    part = kind().batch_stage(images[3:], np.random.default_rng(0), Rows(slice(3, 5), 5))
    torch.testing.assert_close(part, whole[3:])
    assert not torch.allclose(whole, apply(kind(), images, seed=1))


@given(height=st.integers(1, 9), width=st.integers(1, 9))
def test_the_matrix_product_is_a_convolution(height, width):
    images, weight = noise(2, 3, height, width), noise(3, 3, 3, 3) - 0.5
    torch.testing.assert_close(_convolve_3x3(images, weight), torch.conv2d(images, weight, padding=1))


@pytest.mark.parametrize("axis", [0, 1])
def test_the_warp_reads_each_pixel_at_its_offset(axis):
    ramp = torch.from_numpy(np.indices((9, 9), np.float32)[axis])
    offsets = torch.zeros(2, 9, 9)
    offsets[axis] = 2 * noise(9, 9) - 1
    expected = (ramp + offsets[axis]).clamp(0, 8)
    _warp_in_place(ramp, offsets.clamp(min=0), offsets.clamp(max=0))
    torch.testing.assert_close(ramp, expected)


def test_pro_randconv_keeps_an_edge_in_place_and_stays_within_tanh():
    image = torch.zeros(1, 3, 96, 96)
    image[..., 48:] = 1
    for seed in range(10):
        result = apply(ProRandConv(max_repeats=3), image, seed)[0]
        steps = result[:, 16:-16, 16:-16].diff().abs().sum((0, 1))
        assert abs(steps.argmax() + 16 - 47) <= 4
        assert result.min() >= 0.406 - 0.2251
        assert result.max() <= 0.485 + 0.2291


@pytest.mark.parametrize("transform", [MixUp(alpha=1), CutMix()])
@given(seed=st.integers(0, 1000))
def test_labels_are_mixed_as_the_pixels_are(transform, seed):
    levels = torch.linspace(0, 1, 6)
    mixed, partners, share = apply(transform, levels.view(6, 1, 1, 1).repeat(1, 3, 17, 17), seed)
    assert sorted(partners) == list(range(6))
    torch.testing.assert_close(mixed.mean((1, 2, 3)), (1 - share) * levels + share * levels[partners])


def test_cutmix_pastes_one_box_as_often_as_asked():
    images = torch.arange(8.0).view(8, 1, 1, 1).repeat(1, 3, 32, 32)
    results = [apply(CutMix(probability=0.5), images, seed) for seed in range(200)]
    assert 80 < sum(result.partner_share > 0 for result in results) < 120
    for result in results:
        changed = (result.images != images).any(0).any(0)
        assert torch.equal(changed, changed.any(1)[:, None] & changed.any(0))


def test_amplitude_mixing_follows_its_formula():
    own, other = noise(2, 2, 3, 15, 20, dtype=torch.float64)
    shares = torch.tensor([0.3, 1.0], dtype=torch.float64)
    spectra, share = np.fft.fft2(torch.stack([own, other]).numpy()), shares.numpy().reshape(2, 1, 1, 1)
    amplitude = (1 - share) * abs(spectra[0]) + share * abs(spectra[1])
    expected = np.fft.ifft2(amplitude * np.exp(1j * np.angle(spectra[0]))).real.clip(0, 1)
    np.testing.assert_allclose(mix_amplitudes(own, other, shares), expected, atol=1e-12)


def test_amplitude_mixing_draws_for_each_image_and_never_pairs_it_with_itself():
    images = torch.tensor([0.2, 0.8]).view(2, 1, 1, 1).repeat(1, 3, 14, 14)
    for seed in range(10):
        moved = (apply(AmplitudeMix(), images, seed) - images).mean((1, 2, 3))
        assert moved[0] > 1e-4 and moved[1] < -1e-4
        assert abs(moved.sum()) > 1e-4


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (RandConv, {"kernel_sizes": (2,)}),
        (RandConv, {"kernel_sizes": ()}),
        (ProRandConv, {"max_repeats": 0}),
        (MixUp, {"alpha": 0}),
        (CutMix, {"probability": 2}),
        (AmplitudeMix, {"max_share": -1}),
    ],
)
def test_bad_settings_are_named(kind, settings):
    with pytest.raises(PmdgError, match=next(iter(settings))):
        kind(**settings)
