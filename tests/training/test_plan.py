"""From a request to a plan: recipes, conditions, lengths and hyperparameters."""

import runpy
from pathlib import Path

import pytest
from training.tiny import TINY, trainer_for, work_for

import pmdg
from pmdg.errors import PmdgError
from pmdg.recipes import configure
from pmdg.registry import ALGORITHMS

ROOT = Path(__file__).parents[2]


def planned(shapes, recipe=None, **options):
    return work_for(shapes, recipe=recipe, **{"source": "studio"} | options).plan


def test_the_default_follows_the_backbone_and_the_sources(shapes):
    default = planned(shapes).config
    assert (default.backbone, default.pseudo_domains) == ("google/siglip2-base-patch16-224", "auto")
    assert (default.fine_tune, default.flip, default.hue_jitter, default.class_names) == (*["auto"] * 3, True)

    convnet = planned(shapes, backbone="resnet18.tv_in1k").config
    assert (convnet.fine_tune, convnet.class_names, convnet.flip) == (True, False, "auto")
    assert convnet.freeze_bn and convnet.effort > default.effort and convnet.hp["lr"] > default.hp["lr"]
    assert planned(shapes, backbone="maxvit_tiny_rw_224").hparams["lr"] == default.hp["lr"]
    assert planned(shapes, source=["studio", "ink"]).pseudo_domains == ("Org",)
    untrained = planned(shapes, backbone="resnet18", pretrained=False).config
    assert (untrained.freeze_bn, untrained.linear_probe, untrained.steps) == (False, False, 5001)


@pytest.mark.parametrize(
    "options", [{"algorithm": "SD"}, {"effort": 1}, {"hp": {"lr": 1e-5}}, {"steps": 3}], ids=str
)
def test_a_setting_of_training_by_steps_asks_for_it(shapes, options):
    assert planned(shapes, **options).config.fine_tune is True
    assert planned(shapes, **options, fine_tune=False).config.fine_tune is False


def test_options_and_later_recipes_outrank_conditions(shapes, tmp_path):
    config = planned(shapes, steps=7, freeze_bn=False, hp={"LR": 0.5}, pseudo_domains="Org+RC").config
    assert (config.steps, config.effort, config.freeze_bn, config.hp["lr"]) == (7, None, False, 0.5)
    assert (config.pseudo_domains, config.linear_probe) == ("Org+RC", True)
    assert not planned(shapes, epochs=2).config.class_balanced

    text = 'extends = "robust"\neffort = 3\n[When.One-Source]\nfinal_lr = 1e-7\n'
    (tmp_path / "mine.toml").write_text(text + "[When.pretrained_convnet]\nsteps = 2")
    mine = planned(shapes, tmp_path / "mine.toml").config
    assert (mine.effort, mine.final_lr, mine.pseudo_domains) == (3, 1e-7, "auto")
    assert planned(shapes, tmp_path / "mine.toml", backbone="resnet18").steps == 2
    assert planned(shapes, tmp_path / "mine.toml", backbone="resnet18", steps=9).steps == 9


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
    steps = planned(shapes, batch_size=1).steps
    assert steps == pytest.approx(2 * planned(shapes, batch_size=1, max_train_images=12).steps, abs=2)
    assert planned(shapes, batch_size=1, effort=3).steps == pytest.approx(3 * steps, abs=3)


@pytest.mark.parametrize("algorithm", ALGORITHMS.built_in)
def test_every_algorithm_leaves_its_warm_up_within_an_effort(shapes, algorithm):
    trainer = trainer_for(shapes, algorithm=algorithm, steps=None, effort=1)
    assert not [remark for remark in trainer.algorithm.remarks() if " run" in remark.replace("running", "")]


def test_the_batch_size_can_be_given_as_a_hyperparameter(shapes):
    assert planned(shapes, hp={"batch-size": 64}).batch_size == 64
    with pytest.raises(PmdgError, match="Give one"):
        planned(shapes, hp={"batch_size": 64}, batch_size=8)


@pytest.mark.parametrize(("given", "trained"), [({"irm_penalty_anneal_iters": 20}, 20), ({}, 4)])
def test_a_run_records_the_warm_up_that_it_trained_with(shapes, tmp_path, given, trained):
    options = TINY | {"algorithm": "IRM", "steps": None, "effort": 0.9, "eval_every": 99, "hp": given}
    assert trainer_for(shapes, **options).algorithm.objective.irm_penalty_anneal_iters == trained
    run = pmdg.train(shapes, out=tmp_path, **options)
    assert run.result["trained"]["hp"]["irm_penalty_anneal_iters"] == trained
    assert run.config.hp.get("irm_penalty_anneal_iters") == given.get("irm_penalty_anneal_iters")
    assert planned(shapes, run.config_path).hparams["irm_penalty_anneal_iters"] == trained


def test_swads_hyperparameters_need_swad(shapes):
    assert planned(shapes, swad=True, hp={"n_converge": 2}).config.hp["n_converge"] == 2
    with pytest.raises(PmdgError, match="only with --swad"):
        planned(shapes, hp={"n_converge": 2})


def test_a_search_varies_the_recipes_values_around_them_and_keeps_the_users(shapes):
    plans = [planned(shapes, hparams_seed=seed) for seed in range(1, 9)]
    rates = [plan.hparams["lr"] for plan in plans]
    assert len(set(rates)) == 8 and 2e-6 <= min(rates) < 1e-5 < max(rates) < 7e-5
    assert len({plan.batch_size for plan in plans}) > 2
    fixed = planned(shapes, hparams_seed=1, hp={"lr": 0.5}, batch_size=3)
    assert (fixed.hparams["lr"], fixed.batch_size) == (0.5, 3)


def test_a_sweep_varies_a_transforms_setting_and_replaces_a_files_length(shapes, tmp_path):
    (tmp_path / "grid.toml").write_text("effort = 2\nbackbone = 'resnet18'\nsource = 'studio'\nseeds = 0")
    severities = {"IM": {"severity": [2, 3]}}
    runs = pmdg.sweep(
        tmp_path / "grid.toml", shapes, out=tmp_path, dry_run=True, steps=50, transforms=severities
    )
    assert len(set(runs.folder)) == 2 and runs.settings.str.contains("IM.severity=3").sum() == 1


def test_the_options_for_editors_are_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts" / "write_options.py"))
    assert script["OPTIONS"].read_text(encoding="utf-8") == script["options_text"](), "Run `make catalogue`."
