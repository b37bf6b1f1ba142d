"""Each study is planned for real, and presents results that the test makes up."""

import shutil
from dataclasses import replace

import pytest
from experiments.small import SMALL, jobs_in

from pmdg import PmdgError
from pmdg.data.published import known
from pmdg.experiments.grid import combinations
from pmdg.experiments.paper import paper, study_cases
from pmdg.experiments.studies.accuracy_tables import published


def present(study, data, out, accuracy_of, **options):
    paper(study, data, out=out, train=False, seeds=0, **options)
    for job in jobs_in(out / "runs"):
        plan = job.plan
        config = plan["config"]
        if (accuracy := accuracy_of(config)) is not None:
            images = min(config.get("max_train_images", 24) // len(config["source"]), 24)
            result = {
                "selected_step": 0,
                "validation": dict.fromkeys(config["source"], 1.0),
                "test": dict.fromkeys(plan["test_sets"], accuracy),
                "per_class": {"test": {}},
                "data": plan["data"] | {"images": {"train": dict.fromkeys(config["source"], images)}},
            }
            job.write_result(result | {"config": config})
    return paper(study, data, out=out, train=False, seeds=0, **options)


def texts(table):
    return [[cell.text for cell in row] for row in table.rows]


def rows_of(study):
    return {
        (own["backbone"], own["algorithm"], own["pseudo_domains"] + "†" * own.get("exclude_target_style", 0))
        for case in study_cases(study, {})
        for own in combinations(case)
    }


def test_the_two_tables_have_exactly_the_rows_that_the_paper_prints():
    assert (len(rows_of("table1")), len(rows_of("table3"))) == (16 + 8, 28)
    assert rows_of("table1") | rows_of("table3") == published().keys()


def test_published_figures_appear_only_under_the_papers_protocol(few_shapes, tmp_path, monkeypatch):
    counts = {domain.name: 30 for domain in sorted(few_shapes.iterdir())}
    as_pacs = replace(known.KNOWN_DATASETS["PACS"], counts=counts, num_classes=6, classes=())
    monkeypatch.setitem(known.KNOWN_DATASETS, "PACS", as_pacs)
    row = {"algorithm": "SD", "pseudo_domains": "org+im+im"}

    resnet, vit = present("table1", few_shapes, tmp_path, lambda config: 0.5, **row).tables
    assert texts(resnet) == [["SD", "Org+IM+IM", "50.0", "64.1 ± 1.0", "50.0", "1"]]
    assert texts(vit)[0][3] == "76.7 ± 0.6"

    fewer = shutil.copytree(few_shapes, tmp_path / "fewer")
    next(fewer.glob("ink/*/*.png")).unlink()
    for data, change, reason in [
        (few_shapes, {"steps": 5}, "steps=5"),
        (few_shapes, {"recipe": "paper-small"}, "image_size=112"),
        (few_shapes, {"source": "ink"}, "not every source"),
        (fewer, {}, "not the published number of images"),
    ]:
        text = str(paper("table1", data, out=tmp_path, train=False, seeds=0, **row, **change))
        assert "64.1" not in text
        assert reason in text


def test_figure3_shows_gains_over_plain_erm_and_explains_an_empty_cell(few_shapes, tmp_path):
    accuracies = {"Org": 0.5, "Org+IM": 0.6, "Org+CM": 0.45, "Org+ST": None}
    rows = {"algorithm": "SD", "pseudo_domains": list(accuracies)[1:], "source": "ink"}
    study = present(
        "figure3", few_shapes, tmp_path, lambda config: accuracies[config["pseudo_domains"]], **rows, **SMALL
    )
    assert texts(study.tables[0]) == [["Org+CM", "-5.0"], ["Org+IM", "+10.0"], ["Org+ST", "–"]]
    assert "A run has not started. Run: pmdg sweep" in str(study)
    assert (tmp_path / "figure3.png").read_bytes().startswith(b"\x89PNG")
    assert {file.suffix for file in study.files} == {".txt", ".md", ".tex", ".csv", ".html", ".png", ".pdf"}


def test_figure4_correlates_real_sources_with_pseudo_domains(few_shapes, tmp_path):
    accuracies = {"ERM": (0.1, 0.1), "IRM": (0.2, 0.3), "SD": (0.3, 0.2)}

    def accuracy_of(config):
        return accuracies[config["algorithm"]][len(config["source"]) == 1]

    study = present("figure4", few_shapes, tmp_path, accuracy_of, algorithm=list(accuracies), **SMALL)
    assert texts(study.tables[0])[1] == ["IRM", "20.0", "30.0", "1"]
    assert "r = 0.50 and Spearman's ρ = 0.50" in str(study)


def test_figure5_leaves_out_a_size_that_one_source_cannot_supply(few_shapes, tmp_path):
    sizes = {"max_train_images": [12, 60], "source": "ink"}
    study = present(
        "figure5", few_shapes, tmp_path, lambda config: len(config["source"]) / 10, **sizes, **SMALL
    )
    assert texts(study.tables[0]) == [["12", "30.0", "10.0", "10.0", "1"], ["60", "30.0", "–", "–", "1"]]
    assert "ink has only 24 training images" in str(study)


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        ("tabel1", {}, "Did you mean table1"),
        ("table1", {"algorithm": "IRM"}, "has no IRM"),
        ("table1", {"steps": [1, 2]}, "one value of steps"),
        ("figure4", {"pseudo_domains": "Org"}, "decides pseudo_domains itself"),
    ],
)
def test_what_would_change_a_study_is_refused(few_shapes, tmp_path, study, options, message):
    with pytest.raises(PmdgError, match=message):
        paper(study, few_shapes, out=tmp_path, **options)


@pytest.mark.parametrize(("sources", "real"), [(["ink"], "30.0"), (["ink", "neon"], "40.0")])
def test_figure5_compares_its_curves_on_the_same_targets(few_shapes, tmp_path, sources, real):
    def accuracy_of(config):
        return 0.3 if "ink" in config["source"] else 0.9  # Real sources do well only on the target ink.

    study = present(
        "figure5", few_shapes, tmp_path, accuracy_of, max_train_images=12, source=sources, **SMALL
    )
    assert texts(study.tables[0])[0][:2] == ["12", real]
