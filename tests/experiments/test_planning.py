import shutil

import numpy as np
import pytest
from experiments.small import ONE_RUN, SMALL

import pmdg
from pmdg.experiments.grid import make_grid
from pmdg.experiments.local import make_slots
from pmdg.experiments.planning import make_plan
from pmdg.experiments.slurm import sbatch_options
from pmdg.reports import report


@pytest.fixture
def plan(few_shapes, tmp_path):
    def make(*data, hardware="fp32", **options):
        return make_plan(make_grid(data or [few_shapes], options), tmp_path / "out", hardware)

    return make


def configs(plan):
    return [run.config for run in plan.runs.values()]


def test_the_default_is_every_source_and_three_seeds_and_a_dry_run_writes_nothing(few_shapes, tmp_path):
    runs = pmdg.sweep(few_shapes, out=tmp_path / "out", dry_run=True, algorithm=["ERM", "SD"], **SMALL)
    assert runs.groupby(["algorithm", "source", "seed"]).size().tolist() == [1] * 24
    assert set(runs.state) == {"waiting"}
    assert not (tmp_path / "out").exists()


def test_a_folder_is_named_by_what_the_settings_mean(plan, few_shapes, tmp_path):
    plain = SMALL | {"source": "studio", "seeds": 0, "transforms": {"IM": {"severity": 3}}}
    respelt = plain | {
        "source": ["STUDIO"],
        "seeds": np.arange(1),
        "algorithm": "sd",
        "pseudo_domains": "original + im + ipmix",
        "image_size": "32",
        "hp": {"LR": "5e-5"},
        "precision": "fp32",
        "threads": 2,
        "transforms": {"ipmix": {"severity": "3", "extra-operations": "false"}, "AM": {"severity": 2}},
    }
    moved = shutil.copytree(few_shapes, tmp_path / "moved")
    assert plan(**plain).runs.keys() == plan(moved, **respelt).runs.keys()
    assert plan(**plain).runs.keys() != plan(**plain, hp={"lr": 1e-4}).runs.keys()
    next(moved.glob("ink/*/*.png")).unlink()
    assert plan(**plain).runs.keys() != plan(moved, **plain).runs.keys()


def test_a_sweep_keeps_its_precision_on_other_hardware(plan):
    begun = plan(hardware="bf16", **ONE_RUN)
    assert begun.runs.keys() != plan(**ONE_RUN).runs.keys()
    begun.write()
    assert begun.runs.keys() == plan(**ONE_RUN).runs.keys()


def test_a_file_has_cases_which_options_override_and_the_saved_file_repeats_the_sweep(
    plan, few_shapes, tmp_path
):
    file = tmp_path / "grid.toml"
    file.write_text(
        'steps = 9\n[[case]]\nalgorithm = "ERM"\npseudo_domains = "Org"\n[[case]]\nhp.sd_reg = [0.1, 0.2]\n'
    )
    made = plan(file, few_shapes, source="ink", seeds=range(1), **SMALL)
    found = [(own.algorithm, own.pseudo_domains, own.hp.get("sd_reg"), own.steps) for own in configs(made)]
    assert found == [
        ("ERM", "Org", None, 3),
        ("SD", "Org+IM+IM", 0.1, 3),
        ("SD", "Org+IM+IM", 0.2, 3),
    ]
    made.write()
    assert plan(*made.out.glob("sweeps/*.toml")).runs == made.runs


def test_a_hyperparameter_goes_to_the_algorithms_that_have_it(plan):
    made = plan(algorithm=["ERM", "SD"], hp={"sd_reg": [0.1, 0.2]}, **ONE_RUN)
    assert [config.algorithm for config in configs(made)] == ["ERM", "SD", "SD"]


def test_the_draws_of_a_search_form_one_row_for_each_given_value(plan):
    made = plan(search=3, hp={"sd_reg": [0.1, 0.2]}, **ONE_RUN)
    assert len({config.hp["lr"] for config in configs(made)}) == 3
    made.write()
    assert set(report(made.out).frame().settings) == {
        f"sd_reg={value}, best of 3 draws" for value in (0.1, 0.2)
    }


def test_cross_validation_adds_each_pair_of_left_out_domains_once(plan):
    made = configs(plan(leave_one_out=True, cross_validate=True, seeds=0, **SMALL))
    assert sorted(len(config.source) for config in made) == [2] * 6 + [3] * 4
    assert {(config.pseudo_domains, config.track_targets) for config in made} == {("Org", True)}


def test_the_dagger_rule_makes_one_run_for_each_exclusion(plan, few_shapes, tmp_path):
    data = shutil.copytree(few_shapes, tmp_path / "styled")
    (data / "ink").rename(data / "sketch")
    made = plan(data, **ONE_RUN | {"pseudo_domains": "Org+Sketch", "exclude_target_style": True})
    assert [config.target for config in configs(made)] == [("fabric", "neon"), ("sketch",)]


def test_the_command_of_an_empty_cell_plans_that_cell(plan):
    plan(algorithm="SD", **ONE_RUN).write()
    made = plan(algorithm="ERM", **ONE_RUN | {"source": "ink"})
    made.write()
    cells = report(made.out).frame().query("algorithm == 'SD' and source == 'ink'")
    [command] = set(cells.missing.str.partition("Run: ")[2])
    _, _, file, data, *words = command.split()
    [config] = configs(plan(file, data, **dict(zip([w[2:] for w in words[2::2]], words[3::2], strict=True))))
    assert (config.algorithm, config.source, config.steps, len(config.target)) == ("SD", ("ink",), 3, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algoritm": "SD"}, "Did you mean algorithm"),
        ({"source": "studo"}, "Did you mean studio"),
        ({"hp": {"sd_rag": 1}}, "Did you mean sd_reg"),
        ({"algorithm": []}, "has no values"),
        ({"target": "studio"}, "both a source and a target"),
        ({"leave_one_out": True}, "chooses the sources itself"),
        ({"cross_validate": True}, "two or more sources"),
        ({"seeds": range(1000), "search": 1000}, "1,000,000 runs"),
        ({"jobs": 0}, "jobs must be"),
        ({"slurm": {"time": 5}}, "need --launcher slurm"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_slip_is_refused_before_anything_runs(plan, options, message):
    with pytest.raises(pmdg.PmdgError, match=message):
        plan(**ONE_RUN | options)


def test_slots_take_the_gpus_in_turn_and_share_the_cores(monkeypatch):
    monkeypatch.setattr("pmdg.experiments.local.usable_cores", lambda: 8)
    assert make_slots(["cuda:0", "cuda:1"], jobs=2) == [("cuda:0", 2), ("cuda:1", 2)] * 2
    assert make_slots([], jobs=2) == [(None, 4)] * 2


def test_slurm_is_asked_for_a_gpu_unless_told_otherwise():
    assert sbatch_options({}, "auto")["gpus_per_node"] == "1"
    assert "gpus_per_node" not in sbatch_options({}, "cpu") | sbatch_options({"gres": "gpu:a100:1"}, "auto")
