"""The default recipe and its parts: the linear probe, the length by effort, and conditional settings."""

import shutil
from dataclasses import replace

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import linear, one_hot
from training.tiny import TINY, assert_close_weights, assert_same_run, trainer_for

import pmdg
from pmdg.data import load_splits
from pmdg.errors import PmdgError
from pmdg.recipes import configure
from pmdg.registry import ALGORITHMS
from pmdg.reports.methods import group_methods
from pmdg.reports.reading import read_runs
from pmdg.runtime.ranks import Ranks
from pmdg.training import plan
from pmdg.training.probe import ridge_classifier
from pmdg.training.selection import KeepLatestSound
from pmdg.training.trainer import Trainer

VIT = {"backbone": "test_vit", "image_size": 32, "device": "cpu"}


@pytest.fixture
def random_weights_pass_for_pretrained(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **rest: create(name, **rest))


def resolved(shapes, recipe=None, **options):
    config = configure(recipe, **{"data": shapes, "source": "studio"} | options)
    return plan.complete(config, load_splits(config))


@given(
    count=st.integers(8, 60), width=st.integers(1, 20), batch_size=st.integers(1, 60), seed=st.integers(0, 99)
)
def test_the_probe_is_ridge_regression_however_it_is_batched(count, width, batch_size, seed):
    features = torch.randn(count, width, generator=torch.Generator().manual_seed(seed)) + 3
    targets = one_hot(torch.arange(count) % 3).float()
    weight, bias = ridge_classifier(
        zip(features.split(batch_size), targets.split(batch_size), strict=True), Ranks()
    )

    centred = features - features.mean(0)
    penalty = (5 * centred.square().sum(0).mean()).sqrt() * torch.eye(width)
    wanted = torch.cat([targets - targets.mean(0), torch.zeros(width, 3)])
    expected = torch.linalg.lstsq(torch.cat([centred, penalty]), wanted).solution.T
    torch.testing.assert_close(weight / weight.norm(), expected / expected.norm(), atol=2e-3, rtol=0)
    torch.testing.assert_close(linear(features, weight, bias).mean(0), torch.zeros(3), atol=1e-3, rtol=0)


@pytest.mark.parametrize("classes", [2, 7, 100])
def test_the_probe_is_nine_tenths_sure_of_clean_classes(classes):
    targets = torch.eye(classes)
    logits = linear(40 * targets, *ridge_classifier([(40 * targets, targets)], Ranks()))
    torch.testing.assert_close(logits.softmax(1).diagonal(), torch.full([classes], 0.9))


def test_the_probe_is_undecided_on_identical_images():
    weight, bias = ridge_classifier([(torch.ones(4, 5), torch.eye(2).repeat(2, 1))], Ranks())
    assert not weight.any() and not bias.any()


@pytest.mark.parametrize("algorithm", ["SD", "ARM", "MTL", "ADRMX", "ERM++", "URM"])
def test_the_probe_changes_only_the_last_layer_and_beats_chance(shapes, algorithm):
    trainer = trainer_for(
        shapes, algorithm=algorithm, freeze_bn=True, pseudo_domains="Org+Org", batch_size=48
    )
    network = trainer.algorithm.network
    before = {name: value.clone() for name, value in network.named_parameters()}
    trainer.probe()
    changed = [name for name, value in network.named_parameters() if not torch.equal(value, before[name])]
    assert changed == list(before)[-2:]
    batches = trainer.loader.batches(range(trainer.total_steps, trainer.total_steps + 3))
    right = [network(batch.images[0]).argmax(1) == batch.labels[0] for batch in batches]
    assert torch.cat(right).float().mean() > 1.4 / 6


def test_a_resumed_run_does_not_probe_again(shapes, tmp_path, monkeypatch):
    options = TINY | {"linear_probe": True}
    unbroken, update = pmdg.train(shapes, out=tmp_path / "unbroken", **options), Trainer.update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "update", lambda self, batch: (1 / (self.updates - 6), update(self, batch)))
        pmdg.train(shapes, out=tmp_path / "broken", **options)
    assert_same_run(pmdg.train(shapes, out=tmp_path / "broken", **options), unbroken)


@pytest.mark.parametrize(("curve", "kept"), [([1, 0.9, 0.86], 2), ([1, 0.9, 0.8], 1), ([0.9, 0.2, 0.3], 0)])
def test_the_latest_weights_are_kept_unless_they_have_collapsed(curve, kept):
    layer = torch.nn.Linear(1, 1).requires_grad_(False)
    selection = KeepLatestSound(layer, validation_images=100)
    for step, accuracy in enumerate(curve):
        layer.weight.fill_(step)
        selection.after_evaluation(step, accuracy, loss=0)
    selection.finish(None)
    assert selection.step == layer.weight == kept


def test_the_default_follows_the_backbone_and_the_sources(shapes):
    default = resolved(shapes)
    assert (default.backbone, default.pseudo_domains) == ("vit_small_patch14_dinov2.lvd142m", "Org+Sketch+IM")
    assert (default.linear_probe, default.keep, default.steps, default.when) == (True, "sound", None, {})

    convnet = resolved(shapes, backbone="resnet18.tv_in1k")
    assert convnet.freeze_bn and convnet.effort > default.effort and convnet.hp["lr"] > default.hp["lr"]
    assert resolved(shapes, source=["studio", "ink"]).pseudo_domains == "Org"
    untrained = resolved(shapes, backbone="resnet18", pretrained=False)
    assert (untrained.freeze_bn, untrained.linear_probe, untrained.steps) == (False, False, 5001)


def test_options_and_later_recipes_outrank_conditions(shapes, tmp_path):
    config = resolved(shapes, steps=7, freeze_bn=False, hp={"LR": 0.5}, pseudo_domains="Org+RC")
    assert (config.steps, config.effort, config.freeze_bn, config.hp["lr"]) == (7, None, False, 0.5)
    assert (config.pseudo_domains, config.linear_probe) == ("Org+RC", True)
    assert not resolved(shapes, epochs=2).class_balanced

    (tmp_path / "mine.toml").write_text('extends = "robust"\neffort = 3\n[When.One-Source]\nfinal_lr = 1e-7')
    mine = resolved(shapes, tmp_path / "mine.toml")
    assert (mine.effort, mine.final_lr, mine.pseudo_domains) == (3, 1e-7, "Org+Sketch+IM")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[when.pretrainde]\nsteps = 3", "Did you mean pretrained"),
        ("[when.pretrained]\nimage_size = 64", "cannot depend on a condition"),
        ("[when.pretrained]\nstepz = 3", "Did you mean steps"),
        ("when = 3", "must be a table"),
    ],
)
def test_a_bad_condition_names_the_cause(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(PmdgError, match=message):
        configure(tmp_path / "bad.toml")


def test_the_length_grows_with_the_effort_and_the_root_of_the_data(shapes):
    config = resolved(shapes, batch_size=1)
    splits = load_splits(config)
    quarter = load_splits(replace(config, max_train_images=12))
    assert plan.total_steps(config, splits) == pytest.approx(2 * plan.total_steps(config, quarter), abs=2)
    assert plan.total_steps(replace(config, effort=3), splits) == pytest.approx(
        3 * plan.total_steps(config, splits), abs=3
    )


@pytest.mark.parametrize("algorithm", ALGORITHMS.built_in)
def test_every_algorithm_leaves_its_warm_up_within_an_effort(shapes, algorithm):
    trainer = trainer_for(shapes, algorithm=algorithm, steps=None, effort=1)
    assert not [remark for remark in trainer.algorithm.remarks() if " run" in remark.replace("running", "")]


@pytest.mark.usefixtures("random_weights_pass_for_pretrained")
def test_the_default_runs_from_ten_images_a_class_and_stays_one_method(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "shapes")
    for path in data.glob("ink/*/00[0-4].png"):
        path.unlink()
    options = VIT | {"batch_size": 2}
    runs = [
        pmdg.train(data, out=tmp_path / "runs" / name, source=name, **options) for name in ("studio", "ink")
    ]
    assert [run.metrics[-1]["step"] for run in runs] == [84, 59]
    assert len(group_methods(read_runs([tmp_path / "runs"]).records)) == 1
    assert_same_run(pmdg.train(out=tmp_path / "again", recipe=runs[1].config_path), runs[1])


def test_compiling_changes_no_result_and_skips_evaluation(shapes, tmp_path):
    graphs = []

    def count(graph, inputs):
        graphs.append(graph)
        return graph.forward

    options = TINY | {"precision": "fp32", "steps": 3}
    with torch.compiler.set_stance(force_backend=count):
        compiled = pmdg.train(shapes, out=tmp_path / "compiled", compile=True, **options)
    assert len(graphs) == 1
    assert_close_weights(compiled, pmdg.train(shapes, out=tmp_path / "eager", **options), 0)
    with pytest.raises(PmdgError, match="only a loss"):
        pmdg.train(shapes, out=tmp_path / "iga", compile=True, algorithm="IGA", **options)
