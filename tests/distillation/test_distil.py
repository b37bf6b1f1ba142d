import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from cyclopts import App
from training.tiny import TINY, assert_same_run, flags, snapshot

import pmdg
from pmdg.batch import Batch
from pmdg.cli.distil import distil as distil_command
from pmdg.distillation.api import distil
from pmdg.distillation.request import student_request
from pmdg.distillation.teacher import Teacher
from pmdg.distillation.trainer import StudentTrainer
from pmdg.errors import Interrupted, PmdgError
from pmdg.features.choice import HIDES_THE_CLASS
from pmdg.features.extractor import Extractor
from pmdg.recipes.request import Situation

SMALL = {"backbone": "test_resnet", "pretrained": False, "image_size": 24, "steps": 6, "batch_size": 4}


@pytest.fixture(scope="module")
def student(finished, shapes, tmp_path_factory):
    return distil(finished, out=tmp_path_factory.mktemp("student"), unlabelled=shapes / "ink", **SMALL)


@pytest.fixture
def trainers(monkeypatch):
    """The trainers of the test's students, each with its lessons."""
    made, init = [], StudentTrainer.__init__

    def recording(trainer, work, lessons):
        made.append((trainer, lessons))
        init(trainer, work, lessons)

    monkeypatch.setattr(StudentTrainer, "__init__", recording)
    return made


def paths(images):
    return [images.path(row) for row in range(len(images))]


def probabilities(run, pictures):
    model = pmdg.load(run)
    arrays = [model.framing.read(each) if isinstance(each, str) else each for each in pictures]
    images = np.stack([model.framing(pixels) for pixels in arrays])
    with torch.no_grad():
        logits = model.classifier(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
    return (logits / model.temperature).softmax(1)


def edited(run, folder, **changes):
    shutil.copytree(run.folder, folder)
    (folder / "result.json").write_text(json.dumps(run.result | changes))
    return folder


def test_the_labels_are_the_teachers_and_half_the_truth(finished, shapes, tmp_path, trainers):
    distil(finished, out=tmp_path, unlabelled=shapes / "ink", **SMALL)
    [(trainer, lessons)] = trainers
    source, new = (each.student for each in lessons.taught)
    wanted = probabilities(finished, paths(source) + paths(new))
    wanted[: len(source)] = (wanted[: len(source)] + torch.eye(6)[source.labels]) / 2
    torch.testing.assert_close(lessons.soft_labels, wanted, atol=1e-3, rtol=0)

    of_source, of_site = next(trainer.loader.batches([0])).labels.split([2, 5])
    assert of_source.max() < len(source) <= of_site.min()
    mixture = Batch(torch.zeros(1, 1, 3, 2, 2), *map(torch.tensor, ([[3]], [[70]], [[0.25]])))
    mixed = 0.75 * lessons.soft_labels[3] + 0.25 * lessons.soft_labels[70]
    torch.testing.assert_close(trainer.minibatch(mixture).soft_labels[0], mixed)


def test_neither_targets_nor_held_out_images_are_taught(finished, shapes, tmp_path, trainers):
    run = distil(finished, out=tmp_path / "plain", **SMALL)
    distil(finished, out=tmp_path / "more", unlabelled=[shapes / "studio", shapes / "ink"], **SMALL)
    (trainer, plain), (_, more) = trainers
    assert [paths(each.student) for each in plain.taught] == [paths(trainer.splits.train["studio"])]
    assert {Path(path).parents[1].name for path in paths(more.unlabelled.student)} == {"ink"}
    assert "saw_target" not in run.result
    with pytest.raises(PmdgError, match="Every unlabelled image is in the source"):
        distil(finished, out=tmp_path / "none", unlabelled=shapes / "studio", **SMALL)


def test_the_names_of_unlabelled_folders_do_not_matter(finished, shapes, student, tmp_path):
    (tmp_path / "heap").mkdir()
    for number, path in enumerate(sorted((shapes / "ink").glob("*/*"), reverse=True)):
        shutil.copy(path, tmp_path / "heap" / f"{number}.png")
    assert_same_run(distil(finished, out=tmp_path / "run", unlabelled=tmp_path / "heap", **SMALL), student)


def test_the_side_by_side_figures(finished, shapes, student):
    result = student.result
    domains = result["distillation"]["domains"]
    for name, split in {"studio": "validation", "ink": "test", "neon": "test"}.items():
        wanted = {"teacher": finished.result[split][name], "student": result[split][name]}
        assert domains[name]["accuracy"] == wanted
    assert (domains["ink"]["given_unlabelled"], domains["neon"]["given_unlabelled"]) == (48, 0)
    assert student.page_path.exists()
    assert "48 of the 48 scored images of ink" in result["saw_target"]
    assert result["config"]["distilled"].endswith("with unlabelled images")

    files = [
        line.split(",")[0] for line in student.predictions_path.read_text().splitlines() if "neon" in line
    ]
    first, second = (probabilities(run, files).argmax(1) for run in (finished, student))
    assert domains["neon"]["agreement"] == pytest.approx((first == second).double().mean().item())
    megabytes = result["distillation"]["student"]["megabytes"]
    assert megabytes == pytest.approx(student.model_path.stat().st_size / 1e6, abs=0.03)


def test_an_adapted_teacher_passes_on_that_it_saw_the_target(finished, shapes, tmp_path):
    teacher = pmdg.adapt(finished, shapes / "ink", out=tmp_path / "adapted")
    run = distil(teacher, out=tmp_path / "run", **SMALL)
    assert "adapted to 60 target images" in run.result["saw_target"]
    assert pmdg.load(run).saw_target == run.result["saw_target"]
    on_ink = run.result["distillation"]["domains"]["ink"]["accuracy"]
    assert on_ink["teacher"] == teacher.result["test"]["ink"]


def test_a_student_is_an_ordinary_run(finished, shapes, student, tmp_path):
    assert pmdg.evaluate(student).accuracy == student.result["validation"] | student.result["test"]
    assert pmdg.adapt(student, shapes / "neon", out=tmp_path / "site").finished
    assert distil(student, out=tmp_path / "smaller", **SMALL).finished


@pytest.mark.parametrize(
    ("has_unlabelled", "options", "wanted"),
    [
        (True, {}, (False, False, 6e-4, 3)),
        (False, {}, (True, "auto", 1.5e-4, 6)),
        (True, {"backbone": "resnet18.tv_in1k"}, (False, False, 2e-4, 3)),
        (False, {"hp": {"lr": 0.1}, "freeze_bn": False}, (False, "auto", 0.1, 6)),
    ],
)
def test_the_settings_follow_the_images_and_the_network(finished, has_unlabelled, options, wanted):
    request = student_request(Teacher.open(finished, "cpu", None), options, has_unlabelled)
    config = request.config(Situation(transformer=False, image_text=False))
    assert (config.freeze_bn, config.hue_jitter, config.hp["lr"], config.batch_size) == wanted


def test_only_what_the_teacher_kept_is_used(finished, tmp_path):
    verdicts = {"RC": "it hides the class", "TA": None, "Flip": "mirroring changes the class", "Hue": None}
    candidates = [{"name": name, "dropped_because": reason} for name, reason in verdicts.items()]
    switches = {"flip": False, "hue_jitter": False}
    teacher = edited(finished, tmp_path / "teacher", candidates=candidates, trained=switches)
    result = distil(teacher, out=tmp_path / "run", **SMALL).result
    assert set(result["pseudo_domains"].split("+")) == {"Org", "IM", "TA"}
    assert (result["trained"]["flip"], result["trained"]["hue_jitter"]) == (False, False)
    pretrained = student_request(Teacher.open(teacher, "cpu", None), {}, has_unlabelled=False)
    assert pretrained.config(Situation()).hue_jitter is False
    with pytest.raises(PmdgError, match="did not show that RC keeps the class"):
        distil(teacher, out=tmp_path / "other", pseudo_domains="Org+RC", **SMALL)
    with pytest.raises(PmdgError, match="flip"):
        distil(teacher, out=tmp_path / "other", flip=True, **SMALL)


def test_a_student_takes_a_harder_pseudo_domain_than_its_teacher(finished, tmp_path):
    verdicts = {"RC": (0.55, HIDES_THE_CLASS), "TA": (0.45, HIDES_THE_CLASS), "AM": (1.0, "another reason")}
    candidates = [
        {"name": name, "label_kept": kept, "dropped_because": reason}
        for name, (kept, reason) in verdicts.items()
    ]
    teacher = Teacher.open(edited(finished, tmp_path / "teacher", candidates=candidates), "cpu", None)
    assert teacher.kept_transforms == ["Org", "IM", "RC"]


def test_mirror_images_get_their_own_labels_where_the_flip_was_dropped(finished, shapes, tmp_path, trainers):
    teacher = edited(finished, tmp_path / "teacher", trained={"flip": False, "hue_jitter": True})
    run = distil(teacher, out=tmp_path / "run", unlabelled=shapes / "ink", **SMALL)
    [(_, lessons)] = trainers
    given, taught = lessons.unlabelled.student, lessons.taught[-1].student
    assert run.result["distillation"]["unlabelled_images"] == len(given) < len(taught) < 4 * len(given)
    mirrors = list(taught)[len(given) :]
    possible = {np.flip(image, axes).tobytes() for image in given for axes in (0, 1, (0, 1))}
    assert {image.tobytes() for image in mirrors} <= possible

    of_given, of_mirrors = lessons.soft_labels[-len(taught) :].split([len(given), len(mirrors)])
    torch.testing.assert_close(of_mirrors, probabilities(finished, mirrors), atol=1e-3, rtol=0)
    assert of_mirrors.amax(1).min() >= of_given.amax(1).median()


def test_more_unlabelled_images_lengthen_the_training(finished, shapes, tmp_path):
    options = SMALL | {"steps": None, "epochs": 1, "batch_size": 24}
    run = distil(finished, out=tmp_path, unlabelled=[shapes / "ink", shapes / "neon"], **options)
    assert run.result["trained"]["steps"] == 120 / 24


def test_a_teacher_of_format_1(tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "format1"
    run = distil(stored / "finished", data=stored / "shapes.zip", out=tmp_path, **SMALL)
    kept = Teacher.open(stored / "finished", "cpu", None).result["pseudo_domains"]
    assert set(run.result["pseudo_domains"].split("+")) == set(kept.split("+"))
    assert run.result["format"] == 2


def test_a_frozen_teachers_own_run_has_filled_the_cache(shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("PMDG_CACHE", str(tmp_path / "cache"))
    head_alone = {"linear_probe": True, "fine_tune": False, "pseudo_domains": "Org"}
    teacher = pmdg.train(shapes, out=tmp_path / "teacher", **TINY | head_alone)
    computed, compute = set(), Extractor._compute

    def recording(extractor, images, view, together, keys, rows):
        computed.update(view.key for _ in rows)
        return compute(extractor, images, view, together, keys, rows)

    monkeypatch.setattr(Extractor, "_compute", recording)
    result = distil(teacher, out=tmp_path / "run", abstention=False, **SMALL).result
    assert computed == {"Turn", "Tile", "Crop"}
    held_out = result["distillation"]["domains"]["studio"]["accuracy"]["teacher"]
    assert held_out == teacher.result["validation"]["studio"]


def test_a_teacher_that_looks_at_its_whole_batch(shapes, tmp_path):
    teacher = pmdg.train(shapes, out=tmp_path / "teacher", **TINY | {"algorithm": "ARM", "steps": 2})
    domains = distil(teacher, out=tmp_path / "run", **SMALL).result["distillation"]["domains"]
    assert domains["ink"]["accuracy"]["teacher"] == teacher.result["test"]["ink"]


def test_data_in_memory(tmp_path):
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (32, 32, 3), np.uint8) for _ in range(24)]
    pairs = list(zip(images[:20], "ab" * 10, strict=True))
    teacher = pmdg.train(pairs, out=tmp_path / "teacher", **TINY | {"source": None, "steps": 2})
    with pytest.raises(PmdgError, match="Give it again"):
        distil(teacher, out=tmp_path / "run", **SMALL)
    run = distil(teacher, data=iter(pairs), unlabelled=images[20:], out=tmp_path / "run", **SMALL)
    assert run.result["distillation"]["unlabelled_images"] == 4


def test_a_broken_run_resumes_exactly(finished, shapes, student, tmp_path):
    def stop(event):
        if (event.kind, event.step) == ("step", 2):
            signal.raise_signal(signal.SIGINT)

    options = {"out": tmp_path, "unlabelled": shapes / "ink", **SMALL}
    with pytest.raises(Interrupted, match="after 3 of 6"):
        distil(finished, callback=stop, **options)
    with pytest.raises(PmdgError, match="was distilled from"):
        pmdg.train(recipe=tmp_path / "config.toml", out=tmp_path)
    assert_same_run(distil(finished, **options), student)


def test_changed_inputs_never_get_the_old_result(finished, shapes, student, tmp_path):
    before = snapshot(student.folder)
    distil(finished, out=student, unlabelled=shapes / "ink", **SMALL)
    other = pmdg.train(shapes, out=tmp_path, **TINY | {"steps": 2})
    for teacher, images in ((other, shapes / "ink"), (finished, shapes / "neon"), (finished, None)):
        with pytest.raises(PmdgError, match="another teacher or other unlabelled images"):
            distil(teacher, out=student, unlabelled=images, **SMALL)
    assert snapshot(student.folder) == before


def test_refusals(finished, shapes, tmp_path):
    with pytest.raises(PmdgError, match="is not a run"):
        distil(shapes, out=tmp_path / "run")
    with pytest.raises(PmdgError, match="is the teacher"):
        distil(finished, out=finished)
    fewer = shutil.copytree(shapes, tmp_path / "fewer")
    shutil.rmtree(next((fewer / "studio").iterdir()))
    with pytest.raises(PmdgError, match="no longer those of the teacher"):
        distil(finished, data=fewer, out=tmp_path / "run", **SMALL)
    assert not (tmp_path / "run").exists()


def test_the_command(finished, shapes, tmp_path, capsys):
    app = App(default_command=distil_command, result_action="return_none")
    images = ["--unlabelled", str(shapes / "ink"), str(shapes / "neon")]
    app([str(finished.folder), *images, "--out", str(tmp_path), *flags(SMALL)], exit_on_error=False)
    out = capsys.readouterr().out
    assert "Agreement" in out
    assert "learnt from 48 of these 48 images of neon" in out
