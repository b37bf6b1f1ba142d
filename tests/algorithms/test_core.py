"""The parts that the algorithms share, and the cases that the oracles do not reach."""

from functools import partial

import numpy as np
import pytest
import torch
from algorithms.toys import CLASSES, build, float64, toy_batch, toy_featurizer
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

from pmdg import algorithms
from pmdg.algorithms import Minibatch, Objective, Optimization, Outputs, Problem
from pmdg.algorithms.core.distances import coral_distance, gaussian_kernel
from pmdg.algorithms.core.draws import StepDraws
from pmdg.algorithms.core.optimizer import Optimizer
from pmdg.algorithms.fishr import _gradient_variances
from pmdg.algorithms.rsc import below_quantile
from pmdg.batch import Batch
from pmdg.errors import PmdgError
from pmdg.models.heads import make_head
from pmdg.registry import ALGORITHMS
from pmdg.training.swad import Swad

OBJECTIVES = [name for name in ALGORITHMS.built_in if issubclass(getattr(algorithms, name), Objective)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_an_objective_works_in_a_plain_loop(name):
    objective = getattr(algorithms, name)(Problem(num_classes=3, num_domains=2, batch_size=4, num_features=8))
    features, head = torch.randn(2, 4, 8, requires_grad=True), nn.Linear(8, 3)
    out = Outputs.stacked(features, head(features), torch.randint(3, (2, 4)), step=10**4, head=head)
    objective(out).value.backward()
    assert features.grad.isfinite().all() and features.grad.any() and head.weight.grad.any()


def test_a_plain_loop_is_told_what_it_left_out():
    features, logits, labels = torch.randn(2, 4, 8), torch.randn(2, 4, 3), torch.randint(3, (2, 4))
    with pytest.raises(PmdgError, match=r"GroupDRO\(Problem"):
        algorithms.GroupDRO()
    with pytest.raises(PmdgError, match="num_features"):
        algorithms.SelfReg(Problem(3, 2, 4))
    with pytest.raises(PmdgError, match="head=head"):
        algorithms.RSC()(Outputs.stacked(features, logits, labels, step=0))
    with pytest.raises(PmdgError, match="not 8×8, 8×3, 8"):
        Outputs.stacked(features.flatten(0, 1), logits.flatten(0, 1), labels.flatten(), step=0)


def test_a_minibatch_shares_the_images_of_its_batch():
    images = torch.rand(2, 3, 4, 4, 3).permute(0, 1, 4, 2, 3)
    batch = Minibatch.from_batch(Batch(images, torch.randint(5, (2, 3))), 5)
    assert batch.domain(1).images.data_ptr() == images[1].data_ptr()


def test_the_learning_rate_rises_and_then_falls_to_its_floor():
    schedule = Optimization(schedule="cosine", total_steps=14, warmup_steps=4, final_lr=0.2)
    rates = [schedule.learning_rate(1, step) for step in (0, 3, 4, 9, 14, 99)]
    assert rates == pytest.approx([0.25, 1, 1, 0.6, 0.2, 0.2])


@pytest.mark.parametrize(
    ("rule", "plain"),
    [
        ("adam", torch.optim.Adam),
        ("adamw", torch.optim.AdamW),
        ("sgd", partial(torch.optim.SGD, momentum=0.9, nesterov=True)),
    ],
)
@float64()
def test_each_optimizer_steps_as_torchs_own(rule, plain):
    schedule = Optimization(rule, "cosine", total_steps=4, warmup_steps=2)
    algorithm, model = (
        build("ERM", {"lr": 0.1, "weight_decay": 0.1}, optimization=schedule),
        build("ERM").network,
    )
    optimizer = plain(model.parameters(), weight_decay=0.1)
    for step in range(4):
        batch = toy_batch(step)
        optimizer.param_groups[0]["lr"] = schedule.learning_rate(0.1, step)
        assert algorithm.learning_rate == optimizer.param_groups[0]["lr"]
        algorithm.update(batch)
        cross_entropy(model(batch.images), batch.soft_labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(algorithm.network.state_dict(), model.state_dict())


def test_a_gradient_in_another_memory_layout_reaches_the_right_weights():
    layer = nn.Conv2d(4, 4, 3, bias=False).to(memory_format=torch.channels_last)
    options = {
        "lr": 1,
        "weight_decay": 0,
        "rule": "adam",
        "betas": (0.9, 0.999),
        "device": layer.weight.device,
    }
    before, gradient = layer.weight.detach().clone(), torch.randn(4, 4, 3, 3).sign()
    Optimizer([layer], Optimization(), **options).apply([gradient], step=0)
    torch.testing.assert_close(before - layer.weight, gradient)


def test_dropout_follows_the_seed_and_the_step_and_spares_the_global_generator():
    def loss(seed, step):
        algorithm = build("ERM", {"resnet_dropout": 0.5})
        algorithm.context, algorithm.step = algorithms.Context(seed=seed), step
        state = torch.get_rng_state()
        logs = algorithm.update(toy_batch(0))
        assert torch.equal(torch.get_rng_state(), state)
        return logs["loss"].item()

    assert loss(0, 0) == loss(0, 0)
    assert len({loss(0, 0), loss(0, 1), loss(1, 0)}) == 3


@given(st.lists(st.integers(0, 3), min_size=1, max_size=20), st.integers(0, 100))
def test_draws_stay_within_classes(labels, step):
    labels, draws = torch.tensor(labels), StepDraws(0, step)
    partners = draws.permutation_within_classes("partners", labels)
    assert sorted(partners.tolist()) == list(range(len(labels))) and torch.equal(labels[partners], labels)
    counts = labels.bincount()
    for (first, second), count in zip(draws.distinct_pairs("pairs", counts).tolist(), counts, strict=True):
        assert (first != second and max(first, second) < count) if count >= 2 else first == second == 0


def test_draws_reach_every_outcome():
    draws = [StepDraws(0, step) for step in range(60)]
    assert len({tuple(each.distinct_pairs("a", torch.tensor([3]))[0].tolist()) for each in draws}) == 6
    assert len({tuple(each.permutation_within_classes("a", torch.zeros(3)).tolist()) for each in draws}) == 6
    assert {each.below("a", (3,))[0] for each in draws} == {0, 1, 2}


@given(st.integers(2, 9), st.integers(2, 9), st.integers(2, 30))
def test_coral_without_covariance_matrices_gives_the_same_number(rows, other_rows, width):
    a, b = torch.randn(rows, width).double(), torch.randn(other_rows, width).double()
    expected = (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()
    torch.testing.assert_close(coral_distance(a, b), expected)


def test_the_kernel_of_large_float32_features_has_an_exact_diagonal():
    assert torch.equal(gaussian_kernel(50 * torch.rand(32, 2048), [1000]), torch.eye(32))


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.integers(0, 16))
def test_rscs_mask_is_that_of_numpys_quantile(values, sixteenths):
    expected = np.array(values) < np.quantile(values, sixteenths / 16)
    assert below_quantile(torch.tensor(values), sixteenths / 16).tolist() == expected.tolist()


def test_rsc_spares_42_of_64_rows_as_domainbed_does():
    assert below_quantile(torch.randn(64), 1 - 1 / 3).sum() == 42


@float64()
def test_fishr_takes_the_variance_of_per_row_gradients_in_a_deep_head():
    head, features = make_head(16, 3, deep=True), torch.randn(1, 5, 16)
    out = Outputs.stacked(features, head(features), torch.randint(3, (1, 5)), step=0, head=head)
    by_row = [
        torch.autograd.grad(loss, list(head.parameters()), retain_graph=True) for loss in out.row_losses
    ]
    expected = torch.stack([nn.utils.parameters_to_vector(row) for row in by_row]).var(0, correction=0)
    torch.testing.assert_close(_gradient_variances(out)[0].sort().values, expected.sort().values)


@float64()
def test_ridg_with_more_classes_than_rows_follows_its_formula():
    ridg, head = algorithms.RIDG(Problem(9, 1, 4, num_features=5), momentum=0.3, ridg_reg=1), nn.Linear(5, 9)
    bank = {}
    for labels in ([0, 0, 7, 3], [7, 7, 7, 1], [2, 0, 1, 8]):
        features, labels = torch.randn(1, 4, 5), torch.tensor([labels])
        out = Outputs.stacked(features, head(features), labels, step=0, head=head)
        expected = out.cross_entropy
        for label in labels.unique().tolist():
            rationales = head.weight * features[labels == label][:, None]
            bank[label] = bank.get(label, rationales.mean(0)).lerp(rationales.mean(0), 0.3)
            expected = expected + (rationales - bank[label]).square().sum() / (9 * len(rationales))
        torch.testing.assert_close(ridg(out).value, expected)


def test_a_ridg_bank_beyond_memory_is_refused_before_it_is_allocated():
    with pytest.raises(PmdgError, match="RIDG's bank for 100,000 classes"):
        algorithms.build_algorithm("RIDG", {}, Problem(100_000, 3, 4), toy_featurizer(), algorithms.Context())


@pytest.mark.parametrize(
    ("name", "hparams", "message"),
    [
        ("TRM", {"nonlinear_classifier": True}, "linear head"),
        ("EQRM", {"eqrm_quantile": 0}, "between 0 and 1"),
        ("DANN", {"d_steps_per_g_step": 4}, "at least 4 steps"),
    ],
)
def test_what_cannot_work_is_refused(name, hparams, message):
    with pytest.raises(PmdgError, match=message):
        build(name, hparams, optimization=Optimization(total_steps=3))


@pytest.mark.parametrize(
    ("name", "hparams", "domains", "message"),
    [
        ("SD", {}, 1, ""),
        ("Mixup", {}, 1, "Mixup is meant for 2 or more domains"),
        ("MLDG", {}, 2, "lowers n_meta_test to 1"),
        ("VREx", {}, 2, "vrex_penalty_anneal_iters"),
        ("VREx", {"vrex_penalty_anneal_iters": 99}, 2, ""),
        ("ERM++", {}, 1, "only the head"),
        ("ERM", {"vit_dropout": 0.1}, 1, "takes resnet_dropout"),
    ],
)
def test_what_would_surprise_is_said(name, hparams, domains, message, capsys):
    build(name, hparams, domains=domains, optimization=Optimization(total_steps=100))
    said = capsys.readouterr().err
    assert message in said if message else not said


@pytest.mark.parametrize("freeze_bn", [False, True])
def test_swad_estimates_the_statistics_of_live_batch_norm_only(freeze_bn):
    algorithm = build("ERM", make_featurizer=toy_featurizer(batch_norm=True, freeze_bn=freeze_bn))
    classifier, images = algorithm.classifier, [toy_batch(step).images for step in range(3)]
    swad = Swad(classifier, {"swad_bn_batches": 2})
    algorithm.update(toy_batch(CLASSES))
    swad.after_update()
    swad.after_evaluation(1.0)
    classifier.eval()
    swad.finish(lambda count: images[:count])

    featurizer = classifier.featurizer
    estimate = featurizer.conv1(torch.cat(images[:2])).mean((0, 2, 3))
    torch.testing.assert_close(featurizer.bn.running_mean, estimate * (not freeze_bn))
    assert featurizer.bn.momentum == 0.1 and not classifier.training
