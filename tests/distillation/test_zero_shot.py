import json
import shutil
import signal

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from training.tiny import assert_same_run

import pmdg
from pmdg.distillation import trainer, zero_shot
from pmdg.distillation.teacher import Teacher
from pmdg.distillation.zero_shot import fits, imagenet_weights, weights_for_names, zero_shot_head
from pmdg.errors import Interrupted
from pmdg.features.ridge import LinearHead
from pmdg.models.backbone import BackboneSpec
from pmdg.training.selection import KeepLatestSound, weights_of

RESNET = "resnet18.tv_in1k"
SMALL = {"backbone": RESNET, "image_size": 32, "steps": 4, "batch_size": 2}
SMALL |= {"page": False, "abstention": False, "precision": "fp32"}


def with_verdict(run, folder, **verdict):
    shutil.copytree(run.folder, folder)
    (folder / "result.json").write_text(json.dumps(run.result | {"class_names": verdict}))
    return Teacher.open(folder, "cpu", None)


@pytest.fixture
def offered(monkeypatch):
    """Stands in for the text tower with the closed-form head, or with that head's classes mixed up."""
    state, start = {"roll": 0}, trainer.StudentTrainer.start

    def starting(student, problem):
        head = problem.fit().head
        state["head"] = head._replace(weight=head.weight.roll(state["roll"], 0))
        monkeypatch.setattr(trainer, "zero_shot_head", lambda *_: state["head"])
        fit = start(student, problem)
        state["start"] = weights_of(student.model.classifier)
        return fit

    monkeypatch.setattr(trainer.StudentTrainer, "start", starting)
    return state


def stored_weights(run):
    return weights_of(pmdg.load(run).classifier)


@given(st.integers(0, 1000))
def test_a_name_gets_the_weights_of_the_known_names_like_it(seed):
    generator = torch.Generator().manual_seed(seed)
    known, known_weights, noise = (torch.randn(rows, 64, generator=generator) for rows in (30, 30, 3))
    shared_by_all_sentences = 5 * torch.ones(64)
    names = known[[7, 2, 19]] + 0.3 * noise
    weight = weights_for_names(
        names + shared_by_all_sentences, known + shared_by_all_sentences, known_weights
    )
    assert (weight @ normalize(known_weights).T).argmax(1).tolist() == [7, 2, 19]


def test_a_head_that_gives_every_image_one_class_does_not_fit():
    labels = torch.arange(4).repeat(20)
    features, head = torch.eye(4)[labels], LinearHead(torch.eye(4), torch.zeros(4))
    assert fits(head, features, labels.numpy())
    assert not fits(head, features + torch.tensor([2, 0, 0, 0]), labels.numpy())


def test_only_a_published_imagenet_classifier_has_known_weights(finished):
    published = timm.create_model(RESNET, pretrained=True).fc.weight
    assert torch.equal(imagenet_weights(BackboneSpec(RESNET, 32)), published)
    assert imagenet_weights(BackboneSpec(RESNET, 32, pretrained=False)) is None
    assert imagenet_weights(BackboneSpec("vit_small_patch14_dinov2.lvd142m", 28)) is None
    assert imagenet_weights(BackboneSpec(str(finished.folder), 32)) is None


def test_names_are_used_only_if_the_teacher_trusts_them_all(finished, tmp_path, monkeypatch):
    asked = []

    def embed_names(tower, names, prompts):
        asked.append(names)
        return torch.randn(len(names), 8)

    monkeypatch.setattr(zero_shot, "embed_names", embed_names)
    student, classes = BackboneSpec(RESNET, 32), finished.result["data"]["classes"]
    for teacher in (
        Teacher.open(finished, "cpu", None),
        with_verdict(finished, tmp_path / "distrusted", trust=0.0, left_out=[]),
        with_verdict(finished, tmp_path / "misled", trust=1.0, left_out=classes[:1]),
    ):
        assert zero_shot_head(teacher, student) is None
    head = zero_shot_head(with_verdict(finished, tmp_path / "trusted", trust=1.0, left_out=[]), student)
    assert head.weight.shape == (len(classes), 512)
    assert (asked[0][:2], len(asked[0]), asked[1]) == (["tench", "goldfish"], 1000, classes)


def test_the_weights_go_back_as_far_as_validation_allows(finished, offered, tmp_path, monkeypatch):
    tuned = pmdg.distil(finished, out=tmp_path / "last", keep="last", **SMALL)
    assert tuned.result["distillation"]["zero_shot_share"] == 0
    assert any(torch.equal(each, offered["head"].weight) for each in offered["start"].values())

    for refusals, share in enumerate([*trainer._ZERO_SHOT_SHARES, 0]):
        # The first two verdicts are on the first and the last step.
        verdicts = iter([True, True, *[False] * refusals, True])
        monkeypatch.setattr(KeepLatestSound, "accepts", lambda *_, verdicts=verdicts: next(verdicts))
        run = pmdg.distil(finished, out=tmp_path / str(refusals), **SMALL)
        assert run.result["distillation"]["zero_shot_share"] == share
        wanted = {
            name: (1 - share) * value + share * offered["start"][name] if value.is_floating_point() else value
            for name, value in stored_weights(tuned).items()
        }
        torch.testing.assert_close(stored_weights(run), wanted, atol=1e-6, rtol=1e-6)
        assert pmdg.evaluate(run).accuracy == run.result["validation"] | run.result["test"]


def test_names_that_the_student_does_not_bear_out_are_left_aside(finished, offered, tmp_path):
    offered["roll"] = 1
    run = pmdg.distil(finished, out=tmp_path, **SMALL)
    assert run.result["distillation"]["zero_shot_share"] == 0
    assert not any(torch.equal(each, offered["head"].weight) for each in offered["start"].values())


def test_a_broken_run_remembers_its_start(finished, offered, tmp_path):
    def stop(event):
        if (event.kind, event.step) == ("step", 1):
            signal.raise_signal(signal.SIGINT)

    whole = pmdg.distil(finished, out=tmp_path / "whole", **SMALL)
    assert whole.result["distillation"]["zero_shot_share"] > 0
    with pytest.raises(Interrupted):
        pmdg.distil(finished, out=tmp_path / "broken", callback=stop, **SMALL)
    assert_same_run(pmdg.distil(finished, out=tmp_path / "broken", **SMALL), whole)
