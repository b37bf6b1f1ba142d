"""The flip, the hue jitter and the random greyscale can each be turned off, and nothing else changes."""

import numpy as np
import pytest
import torch

from pmdg import PmdgError, PseudoDomains
from pmdg.registry import TRANSFORMS

SIDE, COUNT = 32, 200
NEED_DOWNLOADS = {"ST", "CG", "ED", "TEED"}
NOISE = np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)
RED = np.full((SIDE, SIDE, 3), (160, 40, 40), np.uint8)


def views_of(image, spec="Org", **options):
    return PseudoDomains(spec, SIDE, **options)([image] * COUNT, [0] * COUNT).images[0]


def same_rows(first, second):
    return (first == second).flatten(1).all(1)


def is_grey(images):
    return same_rows(images, images.roll(1, dims=1))


@pytest.mark.parametrize("augmentation", ["domainbed", "imagenet"])
def test_without_the_flip_half_of_the_images_are_mirrored_back(augmentation):
    usual, unflipped = (views_of(NOISE, augmentation=augmentation, flip=flip) for flip in (None, False))
    kept = same_rows(usual, unflipped)
    assert 0.4 < kept.float().mean() < 0.6
    torch.testing.assert_close(usual[~kept].flip(-1), unflipped[~kept], atol=3 / 255, rtol=0)


def test_without_hue_jitter_red_stays_red_and_is_as_often_grey():
    usual, kept = views_of(RED), views_of(RED, hue=False)
    assert (usual[:, 1] > usual[:, 0]).any()
    assert torch.equal(kept[:, 1], kept[:, 2]) and (kept[:, 0] >= kept[:, 1]).all()
    assert len(kept[:, 0].unique()) > 50, "brightness, contrast and saturation still vary"
    assert torch.equal(is_grey(usual), is_grey(kept))


def test_without_greyscale_only_the_grey_images_change():
    usual, coloured = views_of(NOISE), views_of(NOISE, grey=False)
    assert is_grey(usual).any() and not is_grey(coloured).any()
    assert torch.equal(same_rows(usual, coloured), ~is_grey(usual))


def test_switches_that_agree_with_the_augmentation_change_nothing():
    assert torch.equal(views_of(NOISE), views_of(NOISE, flip=True, hue=True, grey=True))
    imagenet = views_of(NOISE, augmentation="imagenet")
    assert torch.equal(imagenet, views_of(NOISE, augmentation="imagenet", flip=True, hue=False, grey=False))


def test_a_step_can_be_turned_on_alone():
    plain, greyed = (views_of(NOISE, augmentation="imagenet", grey=grey) for grey in (None, True))
    assert is_grey(greyed).any() and torch.equal(same_rows(plain, greyed), ~is_grey(greyed))
    turned = views_of(RED, augmentation="none", hue=True)
    assert (turned[:, 1] > turned[:, 0]).any()
    assert (turned.amax(1) * 255).round().unique().tolist() == [160]


def mirrored_share(name, **options):
    """The share of views that are more like the mirrored image than like the image, up to sign."""
    grey = np.random.default_rng(1).integers(0, 256, (SIDE, SIDE, 1), np.uint8)
    views = views_of(grey.repeat(3, axis=2), name, augmentation="none", **options).mean(1).flatten(1)
    patterns = torch.from_numpy(np.stack([grey.ravel(), grey[:, ::-1].ravel()])).float()
    upright, mirrored = torch.corrcoef(torch.cat([patterns, views]))[:2, 2:].abs()
    return ((mirrored > upright) & (mirrored > 0.3)).float().mean()


@pytest.mark.parametrize("name", sorted(set(TRANSFORMS.names()) - NEED_DOWNLOADS))
def test_without_the_flip_no_transform_mirrors(name):
    assert mirrored_share(name, flip=False) == 0


def test_ipmix_mirrors_unless_told_not_to():
    given = TRANSFORMS.load("IM")()
    assert mirrored_share([given], flip=False) == 0
    assert mirrored_share([given]) > 0, "the caller's transform is left as it was"
    usual, unflipped = (views_of(NOISE, "IM", augmentation="none", flip=flip) for flip in (None, False))
    assert 0.6 < same_rows(usual, unflipped).float().mean() < 1


def test_a_switch_must_be_true_or_false():
    with pytest.raises(PmdgError, match="flip"):
        PseudoDomains("Org", SIDE, flip="sometimes")
