import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize, one_hot

from pmdg.features.choice import energy_distance, judge
from pmdg.features.examples import Examples
from pmdg.features.head import HeadProblem, HeldOutHeads
from pmdg.features.names import in_words, name_prior
from pmdg.features.ridge import ridge_head
from pmdg.results import is_near_chance

CLASSES = tuple("abcdef")
LABELS = np.arange(120) % 6
FOLDS = np.arange(120) // 6 % 5
AXES = torch.eye(16)


def noise(seed, width=16):
    return torch.randn(len(LABELS), width, generator=torch.Generator().manual_seed(seed))


def classes_in_noise(seed, labels=LABELS):
    return AXES[labels] + 0.15 * noise(seed)


def examples(features):
    return Examples(features, np.arange(len(features))[:, None], torch.ones(len(features), 1))


@given(count=st.integers(8, 60), width=st.integers(1, 80), seed=st.integers(0, 99))
def test_both_forms_are_weighted_ridge_regression(count, width, seed):
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(count, width, generator=generator) + 3
    wanted, repeats = (
        one_hot(torch.arange(count) % 3).float(),
        torch.randint(1, 4, [count], generator=generator),
    )
    head = ridge_head(features, wanted, repeats.float())

    features, wanted = features.repeat_interleave(repeats, 0), wanted.repeat_interleave(repeats, 0)
    centred = features - features.mean(0)
    penalty = (centred.square().sum() / 150).sqrt() * torch.eye(width)
    right_side = torch.cat([wanted - wanted.mean(0), torch.zeros(width, 3)])
    expected = torch.linalg.lstsq(torch.cat([centred, penalty]), right_side).solution.T
    torch.testing.assert_close(
        head.weight / head.weight.norm(), expected / expected.norm(), atol=2e-3, rtol=0
    )
    torch.testing.assert_close(head(features).mean(0), torch.zeros(3), atol=1e-3, rtol=0)


@pytest.mark.parametrize("classes", [2, 7, 100])
def test_clean_classes_lead_by_one(classes):
    features = 40 * torch.eye(classes)
    best, second = ridge_head(features, torch.eye(classes), torch.ones(classes))(features).topk(2).values.T
    torch.testing.assert_close(best - second, torch.ones(classes))


def test_identical_images_leave_the_head_undecided():
    head = ridge_head(torch.ones(4, 5), torch.eye(2).repeat(2, 1), torch.ones(4))
    assert not head.weight.any() and not head.bias.any()


def test_held_out_heads_do_not_reward_memorising_a_pseudo_domains_copy():
    source = examples(noise(0, width=500))
    heads = HeldOutHeads(HeadProblem(LABELS, 6, [source, examples(source.features + 0.01)]), FOLDS)
    assert (heads.logits(source).argmax(1).numpy() == LABELS).mean() < 0.3


def test_a_mixture_with_a_held_out_image_is_held_out_too():
    mixed = Examples(
        torch.zeros(3, 1), np.array([[0, 1], [1, 2], [0, 2]]), torch.tensor([[0.5, 0.5], [0.5, 0.5], [1, 0]])
    )
    assert mixed.among(np.array([True, True, False])).images.tolist() == [[0, 1], [0, 2]]


def test_a_pseudo_domain_teaches_the_head_to_ignore_its_shift():
    shift = 3 * (AXES[0] + AXES[9])
    source, target = examples(classes_in_noise(0)), classes_in_noise(1) + shift

    def accuracy(*domains):
        return (HeadProblem(LABELS, 6, domains).fit().head(target).argmax(1).numpy() == LABELS).mean()

    assert accuracy(source) < 0.5 and accuracy(source, examples(source.features + shift)) > 0.9


def prior_for(names):
    features = classes_in_noise(0)
    return name_prior(names, features, LABELS, features.mean(0))


def test_true_names_are_trusted_and_classify_on_their_own():
    prior = prior_for(AXES[:6])
    assert (prior.trust, prior.misleading) == (1, {})
    assert (prior.head(classes_in_noise(1)).argmax(1).numpy() == LABELS).mean() > 0.95


@given(st.permutations(range(6)).filter(lambda order: sum(a == b for a, b in enumerate(order)) <= 3))
def test_shuffled_names_have_no_weight(order):
    assert not prior_for(AXES[list(order)]).head.weight.any()


def test_two_swapped_names_are_left_out_and_the_others_stay():
    prior = prior_for(AXES[[1, 0, 2, 3, 4, 5]])
    assert prior.trust > 0 and prior.misleading == {0: 1, 1: 0}
    assert prior.head.weight.any(1).tolist() == [False, False, True, True, True, True]


@pytest.mark.parametrize(
    ("name", "words"),
    [("012.Golden_retriever", "Golden retriever"), ("AlarmClock", "Alarm Clock"), ("7", "7"), ("1.5", "1.5")],
)
def test_folder_names_become_words(name, words):
    assert in_words(name) == words


def test_a_lost_label_and_a_repeat_are_passed_over():
    source = classes_in_noise(0)
    mirrored = np.array([1, 0, 2, 3, 4, 5])[LABELS]
    views = {
        "same": source,
        "lost": 0.15 * noise(2) + 3 * AXES[6],
        "strong": source + 2 * AXES[7],
        "twin": source + 1.9 * AXES[7],
        "other": source + 1.2 * AXES[8],
        "Flip": classes_in_noise(3, mirrored),
        "Hue": classes_in_noise(4),
    }
    views = {name: examples(normalize(features)) for name, features in views.items()}
    advice = judge(examples(normalize(source)), views, LABELS, FOLDS, CLASSES)
    reasons = {each.name: each.dropped_because for each in advice.candidates if each.dropped_because}
    assert reasons.keys() == {"same", "lost", "Flip"} and "mirroring changes the class" in reasons["Flip"]
    assert advice.pseudo_domains == "Org+strong+other+twin"


def test_features_that_see_nothing_allow_neither_flip_nor_hue():
    views = {name: examples(noise(seed)) for seed, name in enumerate(["Flip", "Hue", "IM", "Sketch"])}
    advice = judge(examples(noise(9)), views, LABELS, FOLDS, CLASSES)
    assert advice.pseudo_domains == "Org+IM" and not advice.keeps("Flip") and not advice.keeps("Hue")


@given(st.integers(0, 1000))
def test_energy_distance_is_symmetric_and_zero_only_for_the_same_sample(seed):
    first, second = classes_in_noise(seed), classes_in_noise(seed + 1)
    assert energy_distance(first, first.flip(0)) == pytest.approx(0, abs=1e-6)
    assert energy_distance(first, second) == pytest.approx(energy_distance(second, first))
    assert energy_distance(first, second) > 1e-3


@pytest.mark.parametrize(
    ("accuracy", "classes", "images", "expected"),
    [
        (0.55, 2, 10_000, True),
        (0.7, 2, 10, True),
        (1, 2, 2, False),
        (0.7, 2, 100, False),
        (0.1, 1000, 5000, False),
    ],
)
def test_what_counts_as_near_chance(accuracy, classes, images, expected):
    assert is_near_chance(accuracy, classes, images) == expected
