"""An algorithm whose `needs_images` is None trains on features that were computed beforehand."""

from dataclasses import replace

import pytest
import torch
from algorithms.toys import build, every_phase, float64, toy_batch, toy_featurizer

from pmdg.algorithms import Algorithm, Objective
from pmdg.models.classifier import Classifier
from pmdg.models.featurizer import Featurizer
from pmdg.registry import ALGORITHMS

REASONS = {name: ALGORITHMS.load(name).needs_images for name in ALGORITHMS.built_in}
ON_FEATURES = [name for name, reason in REASONS.items() if reason is None]


class PassThrough(Featurizer):
    num_features = 32

    def forward(self, features):
        return features


@pytest.fixture
def backbone():
    with float64():
        torch.manual_seed(1)
        yield toy_featurizer(PassThrough.num_features)().requires_grad_(False)


def trained(name, featurizer, prepare=torch.clone, **hparams):
    algorithm = build(name, every_phase(name) | hparams, lambda: featurizer)
    for step in range(6):
        batch = toy_batch(step, mixed=True)
        algorithm.update(replace(batch, images=prepare(batch.images), soft_labels=batch.soft_labels.double()))
    return algorithm.classifier.eval()


@pytest.mark.parametrize("deep_head", [False, True])
@pytest.mark.parametrize("name", ON_FEATURES)
def test_features_give_the_model_that_images_give(name, deep_head, backbone):
    deep_head = deep_head and not ALGORITHMS.load(name).needs_linear_head
    on_images = trained(name, backbone, nonlinear_classifier=deep_head)
    on_features = trained(name, PassThrough(), backbone, nonlinear_classifier=deep_head)

    shipped = Classifier.from_layout(on_features.layout, lambda: backbone).eval()
    shipped.head.load_state_dict(on_features.head.state_dict())
    images = toy_batch(99).images
    torch.testing.assert_close(shipped(images), on_images(images), atol=1e-12, rtol=0)


@pytest.mark.parametrize("name", [name for name in ON_FEATURES if name != "ERM"])
def test_on_features_it_trains_and_is_not_erm(name, backbone):
    features = backbone(toy_batch(99).images)
    untrained = build(name, {}, PassThrough).classifier.eval()
    own, erm = (trained(each, PassThrough(), backbone, resnet_dropout=0) for each in (name, "ERM"))
    for other in (untrained, erm):
        assert not torch.allclose(own(features), other(features), atol=1e-9, rtol=0)


@pytest.mark.parametrize("name", [name for name, reason in REASONS.items() if "plain" in (reason or "")])
def test_a_reason_that_names_a_plainer_method_is_true(name, backbone):
    # The optimiser restarts when a warm-up ends, which would set the two apart.
    no_warm_up = {"ib_penalty_anneal_iters": 0} if name.startswith("IB_") else {}
    own = trained(name, backbone, resnet_dropout=0, **no_warm_up)
    plain = trained(REASONS[name].split()[-1], backbone, resnet_dropout=0)
    torch.testing.assert_close(own.head.state_dict(), plain.head.state_dict(), atol=1e-12, rtol=0)


def test_every_refusal_names_its_own_algorithm():
    assert len(ON_FEATURES) >= 10
    assert all(reason.startswith(name) for name, reason in REASONS.items() if reason)


def test_a_new_loss_is_accepted_and_a_new_update_must_declare_itself():
    assert Objective.needs_images is None
    assert "needs_images = None" in Algorithm.needs_images
    assert build("SD").needs_images is None and build("CORAL").needs_images == REASONS["CORAL"]
