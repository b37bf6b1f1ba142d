import csv
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from training.tiny import TINY, assert_same_run, flags

import pmdg
from pmdg.cli import main
from pmdg.errors import PmdgError
from pmdg.registry import ALGORITHMS, TRANSFORMS


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run


def test_train_is_the_python_call_and_prints_domain_names(cli, shapes, finished, tmp_path):
    printed = cli("train", shapes, "--out", tmp_path, *flags(TINY), "--transforms.ipmix.severity", "1")
    assert_same_run(pmdg.Run(tmp_path), finished)
    (row,) = (line.split() for line in printed.splitlines() if "neon" in line)
    assert row[:4] == ["neon", "target", "48", f"{finished.result['test']['neon']:.1%}"]


def test_eval_repeats_the_result(cli, finished):
    accuracy = json.loads(cli("eval", finished.folder, "--json", "--device", "cpu"))["accuracy"]
    assert accuracy == finished.result["validation"] | finished.result["test"]
    assert "mean of targets" in cli("eval", finished.folder)


def test_predict_agrees_with_eval(cli, shapes, finished, tmp_path):
    model = shutil.copy(finished.model_path, tmp_path / "alone.safetensors")
    accuracy = json.loads(cli("eval", model, shapes / "ink", "--json"))["accuracy"]
    rows = list(csv.DictReader(cli("predict", model, shapes / "ink").splitlines()))
    assert list(rows[0]) == ["path", "label", "confidence"]
    assert accuracy == {"ink": sum(Path(row["path"]).parent.name == row["label"] for row in rows) / 60}


def test_python_predicts_files_and_arrays_alike(shapes, finished):
    model, path = pmdg.load(finished), shapes / "neon" / "star" / "000.png"
    (from_file,), (from_array,) = model.predict(path), model.predict([pmdg.read_image(path)])
    assert from_file == from_array._replace(path=str(path))
    with pytest.raises(PmdgError, match="from 0 to 1"):
        model.predict([pmdg.read_image(path) * 2.0])


def test_predict_names_bad_files_and_keeps_formulas_as_text(
    cli, shapes, finished, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(shapes / "ink" / "star" / "000.png", "=1+1.png")
    Path("broken.jpg").write_text("<html>")
    with pytest.raises(SystemExit, match="1 of the files could not be read"):
        cli("predict", finished.folder, "broken.jpg", "=1+1.png", "--out", "labels.csv")
    assert "broken.jpg" in capsys.readouterr().err
    assert [row[0] for row in csv.reader(Path("labels.csv").read_text().splitlines())] == [
        "path",
        "'=1+1.png",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train nowhere --out run", "nowhere"),
        ("train --out run", "Name the data"),
        ("train nowhere --out run --steps many", "whole number"),
        ("train nowhere --out run --recipe papr", "Did you mean paper"),
        ("eval nowhere", "no model at"),
        ("eval text.txt", "not a model"),
        ("predict run nowhere.jpg", "no file or folder"),
        ("predict run text.txt --out text.txt", ".csv"),
        ("list algoritms", "Did you mean algorithms"),
    ],
)
def test_bad_input_gets_one_message(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text("mine")
    with pytest.raises(SystemExit, match=message):
        cli(*arguments.split())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("text.txt", "mine")]


def test_lists_name_everything(cli):
    assert all(name in cli("list", "algorithms") for name in ALGORITHMS.names())
    assert all(name in cli("list", "transforms") for name in TRANSFORMS.names())
    assert "sd_reg=0.1" in cli("list", "algorithms")
    assert "art_painting" in cli("list", "datasets")
    assert "paper-small" in cli("list", "recipes")


def test_the_catalogue_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "write_catalogue.py"))
    assert script["CATALOGUE"].read_text(encoding="utf-8") == script["catalogue_text"](), (
        "run `make catalogue`"
    )


def test_help_and_list_do_not_import_torch():
    program = """
import sys
from pmdg.cli import main
for arguments in (["--help"], ["train", "--help"], ["list"], ["list", "algorithms"], ["list", "transforms"]):
    main(arguments)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.DEVNULL)


def test_the_demo_trains_both_methods_on_synthetic_data(monkeypatch, capsys, tmp_path):
    quick = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "linear_probe": True}
    monkeypatch.setattr(
        "pmdg.experiments.demo.train", lambda data, **options: pmdg.train(data, **options | quick)
    )
    main(["demo", "--out", str(tmp_path)])
    printed = capsys.readouterr().out
    plain, ours = (pmdg.Run(tmp_path / name).result for name in ("plain", "pmdg"))
    assert (plain["pseudo_domains"], ours["pseudo_domains"]) == ("Org", "Org+IM+IM")
    assert ["ink", f"{plain['test']['ink']:.1%}", f"{ours['test']['ink']:.1%}"] in map(
        str.split, printed.splitlines()
    )
    assert "synthetic" in printed
