import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pmdg.adaptation.correction import Labels, site_correction, strength_for
from pmdg.adaptation.site import distance_from_source, worth_labelling

CLASSES, WIDTH = 6, 64
NO_LABELS = Labels(np.empty(0, np.int64), np.empty(0, np.int64))


def site(counts, offset=0.0, seed=0):
    """The model reads only the first features, which are noisy. Others tell the classes apart as well."""
    labels = np.repeat(np.arange(len(counts)), counts)
    generator = torch.Generator().manual_seed(seed)
    features = 0.35 * torch.randn(len(labels), WIDTH, generator=generator)
    for start in range(0, 4 * CLASSES, CLASSES):
        features[np.arange(len(labels)), start + labels] += 1
    features[:, 0] += offset
    return features, 7 * features[:, :CLASSES], labels


def accuracies(features, logits, labels, given=NO_LABELS):
    correction = site_correction(features, logits, strength_for(len(labels), CLASSES), given)
    return [
        float((each.argmax(1).numpy() == labels).mean()) for each in (logits, logits + correction(features))
    ]


@given(st.integers(0, 99))
def test_an_offset_is_removed(seed):
    before, after = accuracies(*site([30] * CLASSES, offset=0.8, seed=seed))
    assert before < 0.8 and after > 0.9


@given(st.integers(0, 99), st.sampled_from([[60, 38, 24, 15, 10, 6], [30, 30, 30], [60]]))
def test_unequal_and_absent_classes_are_not_taken_for_a_shift(seed, counts):
    before, after = accuracies(*site(counts, seed=seed))
    assert after >= before - 0.02


def test_without_strength_or_labels_nothing_changes():
    features, logits, _ = site([30] * CLASSES, offset=0.8)
    correction = site_correction(features, logits, 0, NO_LABELS)
    assert not correction.weight.any() and not correction.bias.any()


def test_labels_mend_what_no_unlabelled_image_can():
    features, logits, labels = site([30] * CLASSES)
    swapped, rows = logits[:, [1, 0, 2, 3, 4, 5]], np.flatnonzero(np.arange(len(labels)) % 30 < 8)
    assert (
        accuracies(features, swapped, labels)[1]
        < 0.7
        < 0.8
        < accuracies(features, swapped, labels, Labels(rows, labels[rows]))[1]
    )


def test_the_source_is_at_distance_one_from_itself():
    source, same, shifted = (site([30] * CLASSES, offset, seed)[0] for seed, offset in enumerate([0, 0, 3]))
    assert distance_from_source(source, same) == pytest.approx(1, abs=0.3)
    assert distance_from_source(source, shifted) > 5


def test_the_images_worth_labelling_are_doubtful_distinct_and_unlabelled():
    features, _, labels = site([30] * CLASSES)
    logits = 20 * torch.eye(CLASSES)[labels] * torch.from_numpy(labels >= 2)[:, None]
    assert sorted(labels[worth_labelling(features, logits, 2, NO_LABELS.rows)]) == [0, 1]
    assert sorted(worth_labelling(features, logits, 999, np.arange(100))) == list(range(100, 180))
