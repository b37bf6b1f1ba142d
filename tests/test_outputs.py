"""What `--out` may replace, and what pmdg may delete."""

import shutil

import pytest

from pmdg import PmdgError, Run
from pmdg.outputs import check_output, write_output, writing_output
from pmdg.recipes import configure

PREDICTIONS = "path,label,confidence\na.png,cat,0.9000\nb.png,dog,0.6000\n"


@pytest.fixture(autouse=True)
def empty_folder_and_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PMDG_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(tmp_path):
    run = Run(tmp_path / "run")
    run.folder.mkdir()
    run.config_path.write_text('data = "labels.csv"\n')
    run.write_metrics([{"step": 0}])
    return run


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", "path,label\na.png,cat\n"),
        ("train.csv", "id;cat;dog\n17;0;1\n"),
        ("train.txt", "cat/a.jpg 0\n"),
        ("val.txt", "0017 3\n"),
        ("filled.csv", "path,label,confidence\na.png,cat,0.9\n"),
        ("0.png", "a picture"),
        ("data.parquet", "PAR1"),
        ("model.safetensors", "weights"),
    ],
)
def test_labels_pictures_and_weights_are_kept(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(PmdgError, match="Choose another --out"):
        write_output(name, "new")
    assert (tmp_path / name).read_text() == content


@pytest.mark.parametrize("name", ["out.csv", "grid.webp", "table.any"])
def test_an_earlier_output_is_replaced_even_among_the_inputs(tmp_path, name):
    for content in (PREDICTIONS, "second"):
        write_output(name, content, reads=["."])
    assert (tmp_path / name).read_text() == "second"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("out.csv", PREDICTIONS),
        ("table.csv", "dataset,accuracy,standard_error,seeds\nPACS,1,1,3\n"),
        ("table.txt", "PACS: accuracy by target\n\n"),
        ("preview.png", "a picture"),
        ("model.onnx", "a graph"),
    ],
)
def test_an_output_from_another_machine_is_replaced(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    write_output(name, "new")
    assert (tmp_path / name).read_text() == "new"


@pytest.mark.parametrize("name", ["out.csv", "copy.csv"])
def test_corrected_predictions_are_kept(tmp_path, name):
    write_output("out.csv", PREDICTIONS)
    (tmp_path / name).write_text(PREDICTIONS.replace("dog", "cat"))
    with pytest.raises(PmdgError, match="has been edited"):
        check_output(name)


def test_predictions_that_a_run_trained_on_are_kept(run):
    write_output("labels.csv", PREDICTIONS)
    for model in (run, run.model_path):
        with pytest.raises(PmdgError, match="is read by this command or by its run"):
            check_output("labels.csv", reads=[model])


def test_an_input_is_kept_under_any_name(tmp_path):
    write_output("model.onnx", "a graph")
    (tmp_path / "link.onnx").symlink_to("model.onnx")
    with pytest.raises(PmdgError, match="is read by"):
        check_output("model.onnx", reads=["link.onnx"])


def test_a_runs_files_are_refused_before_they_exist(run):
    for own in (run.result_path, run.folder / "predictions.csv"):
        with pytest.raises(PmdgError, match="run's own files"):
            check_output(own)
    check_output(run.folder / "new-site.csv")


def test_only_the_leftovers_of_a_dead_writer_are_removed(tmp_path):
    own, foreign = tmp_path / ".a.pt2.0123abcd.partial", tmp_path / ".a.pt2.partial"
    own.touch()
    foreign.touch()
    with writing_output("a.pt2") as partial:
        partial.write_text("slow writer")
        write_output("a.pt2", "quick writer")
    assert (tmp_path / "a.pt2").read_text() == "slow writer"
    assert list(tmp_path.glob(".*")) == [foreign]


def test_a_run_removes_only_its_own_leftovers(run):
    own, foreign = run.folder / ".checkpoint.pt.0123abcd.partial", run.folder / ".thesis.docx.partial"
    own.touch()
    foreign.touch()
    with run.locked():
        assert (own.exists(), foreign.exists()) == (False, True)


@pytest.mark.parametrize("foreign", ["notes.md", "photos/a.png", "tensorboard/events.out.tfevents.1.other"])
def test_deleting_is_advised_only_for_a_folder_that_pmdg_wrote(run, foreign):
    assert run.advice_to_start_over() == "Choose another --out, or delete that folder."
    (run.folder / foreign).parent.mkdir(exist_ok=True)
    (run.folder / foreign).touch()
    assert run.advice_to_start_over() == "Choose another --out."


def test_a_recipe_alone_is_not_a_run(run, tmp_path):
    (tmp_path / "project").mkdir()
    shutil.copy(run.config_path, tmp_path / "project")
    with pytest.raises(PmdgError, match=r"is not a run\. Choose another --out\.$"):
        Run(tmp_path / "project").check_settings(configure(None, data="photos"))
