import csv
import io
import re
import shutil
import subprocess
import sys

import pytest
from reports.made_up import write_run

from pmdg import PmdgError
from pmdg.reports import report
from pmdg.reports.summary import SUFFIXES

HALF = {"b": 0.5, "c": 0.5}


def averages(*folders):
    frame = report(*folders).frame()
    return frame[frame.target == "(average)"]


def test_seeds_give_a_standard_error_and_one_seed_gives_none(tmp_path):
    write_run(tmp_path, "a", {"b": 0.4, "c": 0.8})
    assert re.search(r"a +40\.0 +80\.0 +60\.0 +1\n", str(report(tmp_path)))
    assert averages(tmp_path).standard_error.isna().all()
    write_run(tmp_path, "a", {"b": 0.6, "c": 0.8}, seed=1)
    assert re.search(r"a +50\.0 ± 7\.1 +80\.0 ± 0\.0 +65\.0 ± 3\.5 +2\n", str(report(tmp_path)))


@pytest.mark.parametrize(
    "difference",
    [
        {"data": {"fingerprint": "e" * 16}},
        {"steps": 5},
        {"holdout_fraction": 0.1},
        {"hp": {"lr": 0.2}},
        {"batch_size": 8},
        {"max_train_images": 10},
        {"exclude_target_style": True},
        {"transforms": {"Org": {"strength": 2}}},
    ],
    ids=str,
)
def test_runs_that_differ_are_never_averaged_and_can_be_told_apart(tmp_path, difference):
    write_run(tmp_path, "a", HALF)
    write_run(tmp_path, "a", {"b": 0.7, "c": 0.7}, seed=1, **difference)
    rows = averages(tmp_path)
    assert sorted(rows.accuracy) == pytest.approx([50, 70])
    assert not rows.duplicated(["dataset", "pseudo_domains", "settings"]).any()


def test_datasets_run_with_other_backbones_share_no_average(tmp_path):
    write_run(tmp_path, "a", HALF)
    write_run(tmp_path, "a", HALF, backbone="vit", data={"name": "Other", "fingerprint": "e"})
    table = report(tmp_path).tables()[-1]
    assert [row[-2].text for row in table.rows] == ["–", "–"]


def test_a_copy_of_a_run_is_not_another_seed(tmp_path):
    shutil.copytree(write_run(tmp_path, "a", HALF), tmp_path / "copy")
    assert averages(tmp_path, tmp_path / "copy").seeds.tolist() == [1]
    assert "repeating another run's settings and seed: 1," in str(report(tmp_path))


def test_a_seed_that_lacks_a_source_is_left_out_of_the_average_and_flagged(tmp_path):
    write_run(tmp_path, "a", HALF)
    write_run(tmp_path, "b", {"a": 0.7, "c": 0.7})
    write_run(tmp_path, "a", {"b": 1.0, "c": 1.0}, seed=1)
    [row] = averages(tmp_path).itertuples()
    assert (row.accuracy, row.seeds) == (pytest.approx(60), 1)
    assert re.fullmatch(r"It was not run with seed 1\. Run: pmdg sweep .* --source b --seeds 1", row.missing)


def test_the_runs_of_the_dagger_rule_fill_one_marked_row(tmp_path):
    for target in "bc":
        write_run(tmp_path, "a", {target: 0.5}, pseudo_domains="Org+ST", exclude_target_style=True)
    assert averages(tmp_path).accuracy.tolist() == [50]
    for format in SUFFIXES:
        assert re.search(r"Org\+ST(†|\$\^\\dagger\$)", report(tmp_path).render(format))


def test_the_oracle_is_labelled_everywhere_and_says_what_it_needs(tmp_path):
    write_run(tmp_path, "a", HALF)
    result = report(tmp_path, selection="Oracle")
    assert all("ORACLE" in table.title for table in result.tables())
    assert all("oracle" in result.render(format).lower() for format in SUFFIXES)
    assert result.frame().accuracy.isna().all()
    assert result.frame().missing.str.contains("--track-targets").all()


def test_unfinished_and_damaged_runs_are_named_and_the_rest_is_reported(tmp_path):
    write_run(tmp_path, "a", HALF)
    broken, damaged = write_run(tmp_path, "b", {"a": 0.5, "c": 0.5}), write_run(tmp_path, "c", {"a": 0.5})
    broken.result_path.unlink()
    damaged.result_path.write_text("{")
    text = str(report(tmp_path))
    assert f"pmdg train --recipe {broken.config_path} --out {broken.folder}" in text
    assert f"{damaged.folder} is left out" in text
    assert "50.0" in text


def test_names_stay_text_in_every_format(tmp_path):
    name = r"=<script>|a_$\b$ & 5%"
    write_run(tmp_path, "a", {name: 0.5}, domains=("a", name), data={"name": name})
    result = report(tmp_path)
    assert name in result.render("text")
    assert r"=\<script\>\|a\_\$\\b\$ \& 5%" in result.render("markdown")
    assert r"a\_\$\textbackslash{}b\$ \& 5\%" in result.render("latex")
    assert next(csv.DictReader(io.StringIO(result.render("csv"))))["target"] == f"'{name}"
    assert "<script>" not in result.render("html")


def test_the_page_needs_no_other_file_and_has_figures_and_classes(tmp_path):
    write_run(tmp_path, "a", {"b": 0.25, "c": 0.5})
    report(tmp_path).save(tmp_path / "new/page.html")
    page = (tmp_path / "new/page.html").read_text(encoding="utf-8")
    assert re.findall(r'(?:src|href)="(.{14})', page) == ["data:image/svg"] * 2
    assert "<td>b</td><td>25.0</td><td>100.0</td>" in page


def test_bad_requests_are_explained(tmp_path):
    with pytest.raises(PmdgError, match="no runs"):
        report(tmp_path)
    with pytest.raises(PmdgError, match="not a folder"):
        report(tmp_path / "absent")
    with pytest.raises(PmdgError, match="Did you mean oracle"):
        report(tmp_path, selection="orakle")


def test_the_command_needs_neither_torch_nor_pandas(tmp_path):
    write_run(tmp_path, "a", HALF)
    code = "import sys, pmdg.cli; pmdg.cli.main(); assert not {'torch', 'pandas'} & sys.modules.keys()"
    command = [sys.executable, "-c", code, "report", tmp_path, "--format", "csv"]
    rows = csv.DictReader(subprocess.check_output(command, text=True).splitlines())
    assert [float(row["accuracy"]) for row in rows] == [50, 50, 50]


def two_methods(folder):
    for algorithm, lead in (("ERM", 0), ("my_module:Mine", 0.1)):
        for seed, accuracy in enumerate([0.5, 0.7]):
            write_run(
                folder, "a", test={"b": accuracy + lead, "c": 0.9 - 2 * lead}, algorithm=algorithm, seed=seed
            )
    return folder


def test_the_best_is_bold_the_average_has_an_error_and_methods_have_display_names(tmp_path):
    named = report(two_methods(tmp_path), names={"my_module:Mine": "Ours_1"})
    erm, ours = (
        [cell.strip() for cell in line.split("|")][-5:-2]
        for line in named.render("markdown").splitlines()[4:6]
    )
    assert erm == ["60.0 ± 7.1", "**90.0 ± 0.0**", "**75.0 ± 3.5**"]
    assert ours == ["**70.0 ± 7.1**", "70.0 ± 0.0", "70.0 ± 3.5"]
    assert r"Ours\_1" in named.render("latex") and r"\textbf{70.0 $\pm$ 7.1}" in named.render("latex")
    assert set(named.trials()["hp.lr"]) == {0.1}


def test_another_measure_is_tabulated_for_the_same_weights(tmp_path):
    frame = report(two_methods(tmp_path), measure="balanced-accuracy").frame()
    assert frame.balanced_accuracy.tolist()[:3] == pytest.approx([80, 95, 87.5])
    assert "A run has no macro_f1" in str(report(tmp_path, measure="macro_f1"))
    with pytest.raises(PmdgError, match="only for the weights that source validation kept"):
        report(tmp_path, measure="auroc", selection="oracle")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(tmp_path):
    tables = report(two_methods(tmp_path), names={"ERM": r"50% & {more} \relax †‡"}).render("latex")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{tables}\\end{{document}}", encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, timeout=60)
    assert (tmp_path / "paper.pdf").stat().st_size > 1000
