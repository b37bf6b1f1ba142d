"""The stages of the default recipe, on a tiny network. test_real_weights.py has its accuracy."""

import csv
import json
import shutil

import pytest
import timm
import torch
from training.tiny import HEAD, HUES, TINY, VIT, assert_close_weights, assert_same_run, tinted, work_for

import pmdg
from pmdg.cli import main
from pmdg.errors import PmdgError
from pmdg.models.backbone import Backbone
from pmdg.reports.methods import group_methods
from pmdg.reports.reading import read_runs
from pmdg.training.initial_head import start_from_closed_form
from pmdg.training.selection import KeepLatestSound
from pmdg.training.stages.fitting import fit_head
from pmdg.training.trainer import Trainer

pytestmark = pytest.mark.usefixtures("random_weights_pass_for_pretrained")


@pytest.fixture
def forward_passes(monkeypatch):
    """The sizes of the batches that reach a backbone."""
    sizes, forward = [], Backbone.forward
    monkeypatch.setattr(
        Backbone, "forward", lambda self, images: (sizes.append(len(images)), forward(self, images))[1]
    )
    return sizes


@pytest.mark.parametrize("algorithm", ["SD", "ARM", "MTL", "ADRMX", "ERM++", "URM"])
def test_the_closed_form_start_changes_only_the_last_layer(tmp_path, algorithm):
    options = TINY | {"source": None, "linear_probe": True, "pseudo_domains": "Org+Org", "precision": "fp32"}
    work = work_for(tinted(tmp_path / "hues", HUES), **options | {"hue_jitter": False}, algorithm=algorithm)
    fit_head(work, pmdg.Run(tmp_path))
    network = Trainer(work).algorithm.network
    before = {name: value.clone() for name, value in network.state_dict().items()}
    start_from_closed_form(network, work.head.problem, work.is_training_image)
    changed = [name for name, value in network.state_dict().items() if not torch.equal(value, before[name])]
    assert changed == list(before)[-2:]
    if algorithm != "ARM":  # Its network has one more channel, so without pretraining it has other weights.
        model = pmdg.Model(network, work.splits.classes, work.plan.framing, work.device)
        assert model.score(work.splits.validation)["hues"].accuracy > 0.9


def test_a_resumed_run_does_not_fit_the_head_again(shapes, tmp_path, monkeypatch):
    options = TINY | {"linear_probe": True}
    unbroken, update = pmdg.train(shapes, out=tmp_path / "unbroken", **options), Trainer.update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "update", lambda self, batch: (1 / (self.updates - 6), update(self, batch))[1])
        pmdg.train(shapes, out=tmp_path / "broken", **options)
    assert_same_run(pmdg.train(shapes, out=tmp_path / "broken", **options), unbroken)


@pytest.mark.parametrize(
    ("curve", "images", "kept"),
    [([1, 0.9, 0.86], 100, 2), ([1, 0.9, 0.8], 100, 1), ([0.9, 0.2, 0.3], 100, 0), ([1, 0.5], 4, 0)],
)
def test_the_latest_weights_are_kept_unless_they_have_collapsed(curve, images, kept):
    layer = torch.nn.Linear(1, 1).requires_grad_(False)
    selection = KeepLatestSound(layer, validation_images=images, num_classes=2 if images == 4 else 7)
    for step, accuracy in enumerate(curve):
        layer.weight.fill_(step)
        selection.after_evaluation(step, accuracy, loss=0)
    selection.finish(None)
    assert selection.step == layer.weight == kept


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


def test_hues_that_decide_the_class_are_left_alone(tmp_path, capsys):
    data, other = tinted(tmp_path / "hues", HUES), tinted(tmp_path / "other", HUES, seed=1)
    result = pmdg.train(data, target=other, out=tmp_path / "run", **VIT, steps=20).result
    assert "changing the hue changes the class" in capsys.readouterr().err
    assert (result["trained"]["hue_jitter"], result["trained"]["flip"]) == (False, True)
    assert "Sketch" not in result["pseudo_domains"] and result["test"]["other"] > 0.9


def test_the_head_is_validated_on_every_image_and_then_fitted_to_all(tmp_path, capsys):
    data = tinted(tmp_path / "noise", {"a": 128, "b": 128}, count=15, seed=4)
    run = pmdg.train(data, out=tmp_path / "run", **HEAD)
    result = run.result
    assert result["data"]["images"] == {"train": {"noise": 30}, "validation": {"noise": 30}, "test": {}}
    # The labels mean nothing, so only a head that has seen an image gets it right.
    assert result["near_chance"] and result["validation"]["noise"] < 0.7
    assert pmdg.evaluate(run, data).accuracy["noise"] > 0.85
    assert pmdg.evaluate(run).accuracy == result["validation"]
    assert len(list(csv.DictReader(run.predictions_path.open()))) == 30

    capsys.readouterr()
    main(["eval", str(run.folder), "--suite", "shifts", "--json"])
    assert json.loads(capsys.readouterr().out) == result["robustness"]
    main(["train", "--recipe", str(run.config_path), "--out", str(run.folder)])
    assert "near chance" in capsys.readouterr().out


def test_given_validation_images_are_never_fitted_to(tmp_path):
    data, held = (tinted(tmp_path / name, HUES, seed=seed) for seed, name in enumerate(["hues", "held"]))
    other = tinted(tmp_path / "other", HUES, seed=2)
    runs = [
        pmdg.train(data, validation=each, out=tmp_path / f"run-{each.name}", **HEAD) for each in (held, other)
    ]
    assert not runs[0].result["trained_on_validation"]
    assert_close_weights(*runs, 0)


def test_targets_do_not_influence_the_head(shapes, tmp_path):
    runs = [
        pmdg.train(shapes, source="studio", target=name, out=tmp_path / name, **HEAD)
        for name in ("ink", "neon")
    ]
    assert runs[0].model_path.read_bytes() == runs[1].model_path.read_bytes()
    assert pmdg.evaluate(runs[0]).accuracy["ink"] == runs[0].result["test"]["ink"]


def test_other_labels_and_seeds_find_their_features_in_the_cache(tmp_path, forward_passes):
    data = tinted(tmp_path / "hues", HUES, seed=5)
    pmdg.train(data, out=tmp_path / "first", **HEAD)
    first = sum(forward_passes)
    (data / "red").rename(data / "another name")
    (data / "green" / "0.png").rename(data / "blue" / "moved.png")
    pmdg.train(data, out=tmp_path / "second", seed=1, **HEAD)
    assert sum(forward_passes) - first < first / 20


def test_a_damaged_cache_of_features_changes_no_result(tmp_path, monkeypatch):
    monkeypatch.setenv("PMDG_CACHE", str(tmp_path / "cache"))
    data = tinted(tmp_path / "hues", HUES)
    first = pmdg.train(data, out=tmp_path / "first", **HEAD)
    for name, share in (("rows", 0.5), ("header", 0)):
        pmdg.train(data, out=tmp_path / f"before-{name}", **HEAD)
        [database] = (tmp_path / "cache" / "features").glob("*.sqlite")
        start = int(share * database.stat().st_size)
        with database.open("r+b") as file:
            file.seek(start)
            file.write(bytes(range(256)) * 40)
        assert_close_weights(pmdg.train(data, out=tmp_path / name, **HEAD), first, 1e-4)


def test_fine_tuning_is_tried_only_where_the_head_fails_and_kept_only_if_it_wins(tmp_path, capsys):
    options = VIT | {"fine_tune": "auto", "steps": 4}
    easy = pmdg.train(tinted(tmp_path / "hues", HUES, count=25), out=tmp_path / "easy", **options)
    assert easy.result["selection"] == "head" and "fine-tuning" not in capsys.readouterr().err.lower()
    hard = pmdg.train(
        tinted(tmp_path / "noise", {"a": 128, "b": 128}, count=25), out=tmp_path / "hard", **options
    )
    assert hard.result["selection"] == "head" and "did not clearly beat" in capsys.readouterr().err
    assert pmdg.evaluate(hard).accuracy == hard.result["validation"]


@pytest.mark.parametrize(
    "options", [{"algorithm": "VREx"}, {"algorithm": "MTL"}, {"pseudo_domains": "Org+MU+CM"}], ids=str
)
def test_a_frozen_backbone_trains_on_cached_features(shapes, tmp_path, forward_passes, options):
    options = (
        VIT
        | {
            "source": "studio",
            "freeze_backbone": True,
            "page": False,
            "pseudo_domains": "Org+RC",
            "steps": 30,
        }
        | options
    )
    run = pmdg.train(shapes, out=tmp_path / "first", **options)
    forward_passes.clear()
    other = pmdg.train(shapes, out=tmp_path / "second", **options, hp={"lr": 0.01})
    assert not forward_passes and other.metrics != run.metrics
    trained = pmdg.load(run).classifier.featurizer.network.state_dict()
    torch.testing.assert_close(
        trained,
        timm.create_model("test_vit", pretrained=True, num_classes=0, in_chans=3, img_size=32).state_dict(),
    )
    assert pmdg.evaluate(run).accuracy == run.result["validation"] | run.result["test"]


def test_an_algorithm_that_needs_images_is_refused_a_frozen_backbone(shapes, tmp_path):
    with pytest.raises(PmdgError, match=r"MIRO.*cannot train with --freeze-backbone"):
        pmdg.train(
            shapes, out=tmp_path / "run", source="studio", algorithm="MIRO", freeze_backbone=True, **VIT
        )
    assert not (tmp_path / "run").exists()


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
