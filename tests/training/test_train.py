import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training.tiny import TINY, assert_same_run, snapshot, trainer_for, work_for

import pmdg
from pmdg.errors import Diverged, PmdgError
from pmdg.evaluation.scoring import score_own_splits
from pmdg.inference.scores import accuracies
from pmdg.reports.methods import group_methods
from pmdg.reports.reading import read_runs
from pmdg.runtime.ranks import Ranks


def first_batch(shapes, ranks=None, **options):
    return next(trainer_for(shapes, ranks, **options).loader.batches([0]))


def test_the_run_folder(finished):
    assert set(snapshot(finished.folder)) - {".lock"} == {
        "config.toml",
        "metrics.jsonl",
        "model.safetensors",
        "predictions.csv",
        "result.json",
        "source.safetensors",
        "suspects.csv",
    }
    assert [record["step"] for record in finished.metrics] == [0, 4, 8, 11]
    assert not any("test" in record for record in finished.metrics)
    result = finished.result
    assert result["format"] == 2
    assert result["data"]["images"] == {
        "train": {"studio": 48},
        "validation": {"studio": 12},
        "test": {"fabric": 48, "ink": 48, "neon": 48},
    }


def test_it_learns_and_keeps_the_earliest_best_weights(shapes, tmp_path):
    options = TINY | {
        "steps": 200,
        "eval_every": 20,
        "batch_size": 16,
        "algorithm": "erm",
        "pseudo_domains": "Org",
    }
    run = pmdg.train(shapes, out=tmp_path / "best", **options)
    best = max(run.metrics, key=lambda record: record["validation"]["studio"])
    assert (run.result["selected_step"], run.result["validation"]) == (best["step"], best["validation"])
    assert best["validation"]["studio"] > 0.55

    stopped_there = pmdg.train(
        shapes, out=tmp_path / "last", **options | {"steps": best["step"] + 1, "keep": "last"}
    )
    assert run.model_path.read_bytes() == stopped_there.model_path.read_bytes()


def test_the_paper_recipe_resolves_to_the_papers_settings(shapes):
    config = work_for(shapes, recipe="paper", source="studio").plan.config
    assert (config.algorithm, config.pseudo_domains, config.backbone) == (
        "SD",
        "Org+IM+IM",
        "resnet50.tv_in1k",
    )
    assert (config.steps, config.eval_every, config.batch_size, config.hp["lr"]) == (5001, 300, 32, 5e-5)


def test_the_stored_config_repeats_the_run_with_any_number_of_loader_threads(finished, tmp_path):
    assert_same_run(pmdg.train(out=tmp_path, recipe=finished.config_path, threads=3), finished)


def test_another_seed_gives_another_run(shapes, finished, tmp_path):
    assert pmdg.train(shapes, out=tmp_path, **TINY, seed=1).metrics != finished.metrics


def test_targets_have_no_influence(shapes, finished, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "shapes")
    shutil.rmtree(data / "ink" / "star")
    shutil.copytree(data / "studio" / "moon", data / "neon" / "a class of its own")
    assert_same_run(pmdg.train(data, out=tmp_path / "run", **TINY), finished)


def test_tracking_targets_changes_nothing_else(shapes, finished, tmp_path):
    run = pmdg.train(shapes, out=tmp_path, **TINY, track_targets=True, tensorboard=True)
    assert run.model_path.read_bytes() == finished.model_path.read_bytes()
    by_step = {record["step"]: record for record in run.metrics}
    assert by_step[run.result["selected_step"]]["test"] == run.result["test"]
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("target_holdout/ink")
    assert [event.step for event in logged] == list(by_step)
    rates = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("steps/learning_rate")
    assert {event.step: event.value for event in rates} == pytest.approx(dict.fromkeys(range(12), 0.003))


def test_the_callers_random_state_is_left_alone(shapes, tmp_path):
    before = torch.get_rng_state()
    pmdg.load(pmdg.train(shapes, out=tmp_path, **TINY | {"steps": 1}))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "options",
    [
        {"backbone": "test_vit", "precision": "fp32"},
        {"algorithm": "ARM"},
        {"algorithm": "MTL", "source": ["studio", "ink"]},
        {"algorithm": "ERM++", "pseudo_domains": "Org+MU+CM", "freeze_bn": True},
        {"algorithm": "URM", "source": ["studio", "ink"], "pseudo_domains": "RC+CM"},
        {"swad": True, "freeze_bn": True},
        {"steps": None, "epochs": 2, "preprocessing": "imagenet", "optimizer": "sgd", "schedule": "cosine"},
    ],
    ids=str,
)
def test_reloading_reproduces_the_reported_accuracy(shapes, tmp_path, options):
    run = pmdg.train(shapes, out=tmp_path, **TINY | options)
    model = pmdg.load(run, device="cpu")
    for split, scores in score_own_splits(model, run).items():
        assert accuracies(scores) == run.result[split]
        assert {name: score.per_class(model.classes) for name, score in scores.items()} == run.result[
            "per_class"
        ][split]


def test_frozen_batch_norm_keeps_its_statistics(shapes, finished, tmp_path):
    def moved(run):
        return {
            bool(value.any()) for name, value in load_file(run.model_path).items() if "running_mean" in name
        }

    assert moved(pmdg.train(shapes, out=tmp_path, **TINY, freeze_bn=True)) == {False}
    assert moved(finished) == {True}


def test_paired_domains_share_their_images_and_independent_ones_do_not(shapes):
    paired = first_batch(shapes, pseudo_domains="Org+Org", batch_size=16)
    assert torch.equal(*paired.images)
    independent = first_batch(shapes, pseudo_domains="Org+Org", batch_size=16, sampling="independent")
    assert not torch.equal(*independent.labels)


def test_several_sources_train_as_they_are(shapes):
    assert first_batch(shapes, source=["studio", "ink"]).images.shape == (2, 4, 3, 32, 32)


def test_ranks_share_out_the_batch_of_one_process(shapes):
    halves = [first_batch(shapes, Ranks(index, 2), pseudo_domains="Org+IM+RA") for index in range(2)]
    whole = first_batch(shapes, pseudo_domains="Org+IM+RA")
    assert torch.equal(torch.cat([half.images for half in halves], 1), whole.images)


def test_the_dagger_rule_is_applied_and_recorded(shapes, tmp_path):
    sketch = shutil.copytree(shapes / "ink", tmp_path / "sketch")
    options = TINY | {"target": sketch, "pseudo_domains": "Org+ED+IM", "exclude_target_style": True}
    result = pmdg.train(shapes, out=tmp_path / "run", **options).result
    assert (result["pseudo_domains"], result["uses_target_knowledge"]) == ("Org+IM", True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "studo"}, "Did you mean studio"),
        ({"source": None}, "studio"),
        ({"backbone": "resnet5o"}, "Did you mean resnet50"),
        ({"hp": {"learning": 1}}, "learning"),
        ({"step": 3}, "Did you mean steps"),
        ({"algorithm": "MLDG", "pseudo_domains": "Org"}, "MLDG"),
        ({"transforms": {"IM": {"sevrity": 1}}}, "Did you mean severity"),
        ({"sync_bn": True}, "needs CUDA"),
    ],
    ids=str,
)
def test_bad_settings_are_refused_before_anything_is_written(shapes, tmp_path, options, message):
    with pytest.raises(PmdgError, match=message):
        pmdg.train(shapes, out=tmp_path / "run", **TINY | options)
    assert not (tmp_path / "run").exists()


def test_divergence_is_an_error_and_gives_no_result(shapes, tmp_path):
    with pytest.raises(Diverged, match="NaN"):
        pmdg.train(shapes, out=tmp_path, **TINY | {"hp": {"lr": 1e30}})
    assert not pmdg.Run(tmp_path).finished


def test_a_finished_run_is_never_overwritten(shapes, finished):
    before = snapshot(finished.folder)
    assert pmdg.train(shapes, out=finished.folder, **TINY) == finished
    with pytest.raises(PmdgError, match="steps is 12 there and 13 here"):
        pmdg.train(shapes, out=finished.folder, **TINY | {"steps": 13})
    assert snapshot(finished.folder) == before


@pytest.mark.parametrize("name", ["model.safetensors", "config.toml"])
def test_somebody_elses_files_are_never_overwritten(shapes, tmp_path, name):
    (tmp_path / name).write_text("# theirs")
    with pytest.raises(PmdgError, match="another --out"):
        pmdg.train(shapes, out=tmp_path, **TINY)
    assert snapshot(tmp_path) == {name: b"# theirs"}


def test_changed_data_is_not_passed_off_as_the_runs(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "shapes")
    run = pmdg.train(data, out=tmp_path / "run", **TINY | {"steps": 1})
    Image.fromarray(np.zeros((9, 9, 3), np.uint8)).save(data / "studio" / "star" / "new.png")
    with pytest.raises(PmdgError, match="data has changed"):
        pmdg.train(data, out=run.folder, **TINY | {"steps": 1})
    with pytest.raises(PmdgError, match="has changed"):
        score_own_splits(pmdg.load(run), run)


@pytest.mark.parametrize("pictures", ["", "ink", "ink/star"])
def test_a_targets_images_cannot_enter_through_a_transform(shapes, tmp_path, pictures):
    with pytest.raises(PmdgError, match="images of the target"):
        pmdg.train(shapes, out=tmp_path, **TINY, transforms={"IM": {"pictures": shapes / pictures}})


def test_epochs_are_evaluated_once_each_and_sources_of_any_size_stay_one_method(shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "shapes")
    for path in data.glob("ink/*/00[0-4].png"):
        path.unlink()
    options = TINY | {"steps": None, "eval_every": None, "epochs": 2}
    runs = [
        pmdg.train(data, out=tmp_path / "runs" / name, **options | {"source": name})
        for name in ("studio", "ink")
    ]
    assert [[record["step"] for record in run.metrics] for run in runs] == [[0, 12, 23], [0, 6, 11]]
    assert len(group_methods(read_runs([tmp_path / "runs"]).records)) == 1
