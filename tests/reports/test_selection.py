import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean, pstdev

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reports.made_up import DOMAINS, write_domainbed_run, write_run

from pmdg.reports import report
from pmdg.reports.scores import SeedScores, average

ORACLE = json.loads((Path(__file__).parents[1] / "oracles/algorithms/selection.json").read_text())
RULES = {"training_domain": "source-validation", "leave_one_out": "leave-one-out", "oracle": "oracle"}


def write_as_pmdg(folder, records):
    held_out = {DOMAINS[index]: index for index in records[0]["test_envs"]}
    sources = {name: index for index, name in enumerate(DOMAINS) if name not in held_out}
    curve = [
        {
            "step": record["step"],
            "validation": {name: record["out_acc"][index] for name, index in sources.items()},
            "test": {name: record["in_acc"][index] for name, index in held_out.items()},
            "target_holdout": {name: record["out_acc"][index] for name, index in held_out.items()},
        }
        for record in records
    ]
    kept = max(curve, key=lambda line: fmean(line["validation"].values()))
    draw = records[0]["hparams_seed"]
    settings = {"seed": records[0]["trial_seed"], "hparams_seed": draw, "hp": {"lr": 0.1 + draw}}
    validation = fmean(kept["validation"].values())
    write_run(
        folder, sources, kept["test"], validation=validation, curve=curve, track_targets=True, **settings
    )


@pytest.fixture(scope="module", params=["pmdg", "DomainBed"])
def oracle_runs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    runs = defaultdict(list)
    for record in ORACLE["records"]:
        runs[record["trial_seed"], record["hparams_seed"], *record["test_envs"]].append(record)
    for number, records in enumerate(runs.values()):
        if request.param == "pmdg":
            write_as_pmdg(folder, records)
        else:
            write_domainbed_run(folder / str(number), records)
    return folder


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_matches_the_oracle(oracle_runs, rule):
    comparisons = report(oracle_runs, selection=RULES[rule]).comparisons
    [[result]] = [own.results for own in comparisons if own.protocol == "leave one domain out"]
    scores = [result.cells[pair] for pair in sorted(result.cells, key=lambda pair: pair.target)]
    expected = ORACLE["expected"][rule]
    assert [[score.by_seed[seed] for seed in range(3)] for score in scores] == expected["test_acc"]
    for score, mean_se in zip(scores, expected["mean_se"], strict=True):
        assert [score.mean, score.error] == pytest.approx(mean_se)
    assert [result.average.mean, result.average.error] == pytest.approx(expected["dataset_mean_se"])
    assert not result.average.gaps


@pytest.mark.parametrize(("place", "rule"), list(enumerate(RULES.values())))
def test_a_real_domainbed_sweep_gives_the_figures_that_domainbed_prints(shared, place, rule):
    def figures(text):
        rows = [line.replace("+/-", "±") for line in text.splitlines() if line.startswith("ERM")]
        return [re.findall(r"\d+\.\d(?: ± \d+\.\d)?", row) for row in rows]

    folder = shared / "data/domainbed-sweep"
    expected = figures((folder / "expected.txt").read_text())[2 * place : 2 * place + 2]
    assert [len(row) for row in expected] == [5, 2]
    ours = figures(str(report(folder, selection=rule)))
    assert [
        [*row[:-1], row[-1].partition(" ±")[0]] for row in ours
    ] == expected  # DomainBed's Avg has no error.


def single_source_line(step, source_validation, targets):
    accuracies = [source_validation, targets, targets]
    return {"trial_seed": 0, "hparams_seed": 0, "test_envs": [1, 2], "step": step} | dict.fromkeys(
        ("in_acc", "out_acc"), accuracies
    )


def test_source_validation_of_a_single_source_never_sees_a_target(tmp_path):
    write_domainbed_run(
        tmp_path / "run", [single_source_line(0, 0.6, 0.1), single_source_line(200, 0.5, 0.9)]
    )
    assert report(tmp_path).trials().step.tolist() == [0, 0]


def test_a_domainbed_run_that_was_cut_off_has_no_result_and_a_restart_replaces_it(tmp_path):
    write_domainbed_run(tmp_path / "run", [single_source_line(0, 0.9, 0.1)])
    results = tmp_path / "run/results.jsonl"
    false_start = results.read_text()
    results.write_text(false_start + false_start[:40])
    assert report(tmp_path).frame().accuracy.isna().all()
    assert "domainbed.scripts.train" in str(report(tmp_path))

    write_domainbed_run(
        tmp_path / "again", [single_source_line(0, 0.5, 0.2), single_source_line(200, 0.6, 0.3)]
    )
    results.write_text(false_start + (tmp_path / "again/results.jsonl").read_text())
    assert report(tmp_path / "run").trials().accuracy.tolist() == pytest.approx([30, 30])


@given(st.lists(st.dictionaries(st.integers(0, 4), st.floats(0, 1)), min_size=1, max_size=4))
def test_an_average_uses_only_the_seeds_that_every_score_has(by_seed):
    trials = [fmean(own[seed] for own in by_seed) for seed in range(5) if all(seed in own for own in by_seed)]
    result = average([SeedScores(own) for own in by_seed])
    assert result.mean == (pytest.approx(100 * fmean(trials)) if trials else None)
    expected = pytest.approx(100 * pstdev(trials) / len(trials) ** 0.5, abs=1e-9) if len(trials) > 1 else None
    assert result.error == expected
