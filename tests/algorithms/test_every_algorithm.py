"""What every algorithm in the registry must do."""

import json
from functools import partial

import pytest
import torch
from algorithms.toys import BATCH_SIZE, CLASSES, DOMAINS, SIDE, build, every_phase, toy_batch, toy_featurizer

from pmdg.algorithms import Minibatch, Optimization, resolve_hparams
from pmdg.algorithms.catalogue import describe
from pmdg.errors import PmdgError
from pmdg.models.backbone import Backbone, BackboneSpec
from pmdg.models.classifier import Classifier
from pmdg.registry import ALGORITHMS

pytestmark = pytest.mark.parametrize("name", ALGORITHMS.built_in)


def weights(module):
    return {key: value.detach().clone() for key, value in module.named_parameters()}


def test_every_weight_moves_but_the_frozen_ones(name):
    algorithm = build(name, every_phase(name))
    before = weights(algorithm)
    for step in range(4):
        algorithm.update(toy_batch(step))
    still = {key for key, value in weights(algorithm).items() if torch.equal(value, before[key])}
    assert still == {key for key in before if key.startswith("frozen_")}


def test_it_learns_a_toy_task_with_its_defaults(name):
    hparams = resolve_hparams(name, {}, dataset="ColoredMNIST")
    algorithm = build(name, hparams, toy_featurizer(features=128), size=hparams["batch_size"])
    unseen = toy_batch(10**6, size=32, side=1)
    batches = [toy_batch(step, paired=True, size=hparams["batch_size"], side=1) for step in range(10)]

    def accuracy():
        predicted = algorithm.classifier.eval()(unseen.images).argmax(1)
        algorithm.train()
        return (predicted == unseen.soft_labels.argmax(1)).float().mean()

    assert accuracy() < 0.7
    while accuracy() < 0.95:
        assert algorithm.step < 1000
        for _ in range(10):
            algorithm.update(batches[algorithm.step % len(batches)])


def test_saving_and_loading_midway_changes_nothing(name, tmp_path):
    schedule = Optimization("adam", "cosine", total_steps=5, warmup_steps=2)
    make = partial(build, name, every_phase(name), toy_featurizer(batch_norm=True), optimization=schedule)
    unbroken, resumed = make(), make()
    for step in range(5):
        torch.save(resumed.training_state(), tmp_path / "state")
        resumed = make(seed=step + 1)
        resumed.load_training_state(torch.load(tmp_path / "state", weights_only=True))
        batch = toy_batch(step, mixed=True)
        torch.testing.assert_close(resumed.update(batch), unbroken.update(batch), rtol=0, atol=0)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_it_trains_a_timm_backbone_in_bfloat16_on_mixed_labels(name, backbone):
    make_featurizer = partial(Backbone, BackboneSpec(backbone, 16, pretrained=False, bfloat16=True))
    algorithm = build(name, every_phase(name), make_featurizer, size=2)
    before = weights(algorithm.classifier.featurizer)
    for step in range(3):
        batch = toy_batch(step, mixed=True, size=2, side=16)
        logs = algorithm.update(batch)
        assert "loss" in logs
        for value in logs.values():
            assert (value.shape, value.dtype, value.requires_grad) == ((), torch.float32, False)
            assert value.isfinite()
    classifier = algorithm.classifier.eval()
    assert any(not torch.equal(value, before[key]) for key, value in weights(classifier.featurizer).items())

    reloaded = Classifier.from_layout(json.loads(json.dumps(classifier.layout)), make_featurizer)
    reloaded.load_state_dict(classifier.state_dict())
    with torch.no_grad():
        logits = classifier(batch.images)
        assert logits.dtype == torch.float32 and logits.isfinite().all()
        assert torch.equal(reloaded.eval()(batch.images), logits)


def test_an_update_never_reads_a_value_back_from_the_device(name):
    """Meta tensors hold no values, so `.item()`, `if tensor` and indexing by a mask all raise."""
    with torch.device("meta"):
        algorithm = build(name, every_phase(name), toy_featurizer(batch_norm=True), device="meta")
    rows = DOMAINS * BATCH_SIZE
    images, soft_labels = torch.empty(rows, 3, SIDE, SIDE), torch.empty(rows, CLASSES)
    batch = Minibatch(images.to("meta"), soft_labels.to("meta"), (BATCH_SIZE,) * DOMAINS)
    for algorithm.step in (1, 2):
        assert algorithm.update(batch)["loss"].is_meta


@pytest.mark.parametrize(("domains", "size"), [(1, 1), (1, 4), (2, 1), (2, 4)])
def test_a_small_problem_is_refused_or_trains(name, domains, size):
    hparams = {key: value for key, value in every_phase(name).items() if key != "n_meta_test"}
    try:
        algorithm = build(name, hparams, domains=domains, size=size)
    except PmdgError as error:
        assert "at least" in str(error)
        assert size == 1 or domains < describe(name)["least_domains"]
        return
    before = weights(algorithm.classifier.featurizer)
    for step in range(3):
        assert all(
            value.isfinite()
            for value in algorithm.update(toy_batch(step, domains=domains, size=size)).values()
        )
    for key, value in weights(algorithm.classifier.featurizer).items():
        assert value.isfinite().all() and not torch.equal(value, before[key])


def test_identical_domains_stay_finite(name):
    """Org+Org without augmentation: equal risks, zero distances and zero variances."""
    algorithm = build(name, every_phase(name) | {"resnet_dropout": 0})
    for step in range(4):
        one = toy_batch(step, domains=1)
        images, soft_labels = one.images.repeat(DOMAINS, 1, 1, 1), one.soft_labels.repeat(DOMAINS, 1)
        algorithm.update(Minibatch(images, soft_labels, one.sizes * DOMAINS))
    assert all(value.isfinite().all() for value in algorithm.state_dict().values())


def test_it_says_whether_predictions_depend_on_the_batch(name, capsys):
    classifier = build(name, make_featurizer=toy_featurizer(batch_norm=True)).classifier.eval()
    images = toy_batch(0).images
    depends = not torch.allclose(classifier(images)[:1], classifier(images[:1]), atol=1e-6)
    assert classifier.depends_on_batch == depends == ("depends on the images" in capsys.readouterr().err)
