import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from data.builders import content, encode, folders, picture, pixels_of, run_python, splits, write

from pmdg.data import UnreadableImage, load_labelled, read_image, stream_files
from pmdg.data.splitting.holdout import domainbed_split
from pmdg.errors import PmdgError

ORACLE = json.loads((Path(__file__).parents[1] / "oracles/algorithms/splits.json").read_text())


@pytest.fixture
def pets(tmp_path):
    return folders(tmp_path / "pets", *(f"{d}/{c}" for d in ("day", "fog", "night") for c in ("cat", "dog")))


def paths(images):
    return [images.path(i) for i in range(len(images))]


@pytest.mark.parametrize("case", ORACLE["splits"], ids=lambda case: str(case["n"]))
def test_splits_are_domainbeds(case):
    kept, held_out = domainbed_split(
        case["n"], case["trial_seed"], case["env_index"], case["holdout_fraction"]
    )
    assert held_out.tolist() == case["out_indices"]
    assert kept[:20].tolist() == case["in_indices_first20"]


def test_images_are_in_torchvisions_order(pets):
    from torchvision.datasets import ImageFolder

    odd = ("cat/10.png", "cat/A.png", "cat/a-b/1.png", "cat/a/z/1.png", "cat/a/1.png", "Emu/1.png")
    write(pets / "fog", {name: picture(name) for name in odd})
    reference = ImageFolder(pets / "fog")
    found = splits(pets, "fog", seed=3)
    expected = domainbed_split(len(reference), 3, 1, 0.2)
    for images, indices in zip((found.train["fog"], found.validation["fog"]), expected, strict=True):
        assert list(zip(paths(images), images.labels, strict=True)) == [reference.samples[i] for i in indices]


def test_roles_and_names(pets):
    found = splits(pets, "NIGHT", "day")
    assert (found.sources, found.targets, found.location) == (("day", "night"), ("fog",), str(pets))
    assert [len(s["day"]) for s in (found.train, found.validation)] == [8, 2]
    assert [len(s["fog"]) for s in (found.test, found.target_holdout)] == [8, 2]
    assert content(splits(found.location, *found.sources, target=found.targets)) == content(found)
    assert found.fingerprint == splits(pets, "fog", target=("day",), image_size=32).fingerprint


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ((), {}, "--source: day, fog, night"),
        (("nigt",), {}, "Did you mean night"),
        (("day",), {"target": ("nigt",)}, "Did you mean night"),
        (("day",), {"target": ("no/where",)}, "No such folder"),
        (("day",), {"target": ("Day",)}, "both a source and a target"),
        (("day",), {"holdout_fraction": 0.05}, "nothing to validate on"),
    ],
)
def test_refusals(pets, source, settings, message):
    with pytest.raises(PmdgError, match=message):
        splits(pets, *source, **settings)


def test_a_target_given_by_path_is_scored_whole(pets, tmp_path):
    other = folders(tmp_path / "other" / "day", "Dog", "emu")
    found = splits(pets, "day", target=(str(other), "fog"))
    assert found.targets == ("fog", str(other))
    assert found.test["other/day"].labels.tolist() == [1] * 5
    assert list(found.target_holdout) == ["fog"]
    with pytest.raises(PmdgError, match="every image is also in the source"):
        splits(pets, "day", target=(str(pets / "day"),))


def test_given_splits_are_kept(tmp_path):
    root = folders(tmp_path / "pets", *(f"{s}/{c}" for s in ("train", "val", "test") for c in ("cat", "dog")))
    folders(root, "test/emu")
    found = splits(root)
    assert found.domains == ("pets",) and found.classes == ("cat", "dog")
    for folder, images in (("train", found.train), ("val", found.validation), ("test", found.test)):
        [listed] = map(paths, images.values())
        assert sorted(listed) == sorted(map(str, root.glob(f"{folder}/[cd]*/*")))
    separately = splits(root / "train", validation=str(root / "val"))
    assert sorted(paths(separately.validation["train"])) == sorted(paths(found.validation["pets"]))
    assert len(separately.train["train"]) == 10


def test_a_test_folder_is_never_trained_or_selected_on(tmp_path):
    root = folders(tmp_path / "pets", "train/cat", "train/dog", "test/cat", "test/dog")
    found = splits(root)
    seen = paths(found.train["pets"]) + paths(found.validation["pets"])
    assert sorted(seen) == sorted(map(str, root.glob("train/*/*")))


def test_copies_never_lie_on_both_sides(pets):
    for domain in ("day", "fog"):
        write(
            pets,
            {f"{domain}/cat/copy{i}.png": (pets / domain / f"cat/{i}.png").read_bytes() for i in range(5)},
        )
    removed = 0
    for seed in range(4):
        found = splits(pets, "day", seed=seed, holdout_fraction=0.4)
        images = {key: set(items) for key, items in content(found).items()}
        assert not images["train", "day"] & images["validation", "day"]
        assert not images["test", "fog"] & images["target_holdout", "fog"]
        assert len(found.train["day"]) == 9
        removed += found.findings.counts().get("duplicate_across_split", 0)
    assert removed


def test_target_data_never_changes_training(pets):
    before = splits(pets, "day")
    shutil.copytree(pets / "day/cat", pets / "fog/cat/leaked")
    write(folders(pets, "fog/ant"), {"night/dog/0.png": b"broken"})
    after = splits(pets, "day")
    assert (after.classes, after.training_fingerprint) == (before.classes, before.training_fingerprint)
    assert content(after)["train", "day"] == content(before)["train", "day"]
    assert after.findings.counts()["target_in_source"] == 5
    assert not any("leaked" in path for path in paths(after.test["fog"]))
    assert after.fingerprint != before.fingerprint


def test_renaming_files_changes_only_the_training_fingerprint(pets):
    before = splits(pets, "day")
    (pets / "day/cat/0.png").rename(pets / "day/cat/9.png")
    after = splits(pets, "day")
    assert after.fingerprint == before.fingerprint
    assert after.training_fingerprint != before.training_fingerprint


def test_an_unreadable_file_is_named_and_moves_no_other(pets):
    before = paths(splits(pets, "day").train["day"])
    Path(before[0]).write_bytes(b"<html>")
    Path(before[1]).write_bytes(encode(pixels_of(0, (64, 64)), "JPEG")[:-200])
    for _ in ("built", "cached"):
        found = splits(pets, "day")
        assert paths(found.train["day"]) == before[1:]
        assert found.findings.counts() == {"unreadable": 1, "truncated": 1}
        summary = "\n".join(found.findings.summary())
        assert f"{before[0]}: it is a web page" in summary and before[1] in summary


def test_a_source_with_nothing_readable(tmp_path):
    with pytest.raises(PmdgError, match=r"No image .* can be read.*0\.jpg: the file is empty"):
        splits(write(tmp_path, {"cat/0.jpg": b"", "dog/0.jpg": b""}))


def test_the_training_budget_is_shared_among_sources(pets):
    whole, limited = splits(pets, "day", "fog"), splits(pets, "day", "fog", max_train_images=6)
    for name in ("day", "fog"):
        assert paths(limited.train[name]) == paths(whole.train[name])[:3]
        assert paths(limited.validation[name]) == paths(whole.validation[name])


def test_labelled_data_takes_the_models_labels(pets):
    labelled = load_labelled(pets, classes=["Dog", "emu", "CAT"], image_size=32)
    assert {name: images.labels.tolist() for name, images in labelled.sets.items()} == dict.fromkeys(
        ("day", "fog", "night"), [2] * 5 + [0] * 5
    )
    with pytest.raises(PmdgError, match="none of the model's classes"):
        load_labelled(pets, classes=["ant", "bee"], image_size=32)


def test_many_threads_read_the_pixels_of_the_files(pets):
    images = splits(pets, "day").train["day"].subset([5, 1, 2] * 50)
    with ThreadPoolExecutor(4) as pool:
        read = list(pool.map(images.__getitem__, range(len(images))))
    assert all(
        np.array_equal(image, read_image(path)) for image, path in zip(read, paths(images), strict=True)
    )


def test_streamed_files_are_opened_only_when_read(pets):
    images = stream_files("x", [pets / "day/cat/0.png", pets / "gone.png"], [3, 4], short_side=3)
    assert images[0].shape == (3, 4, 3) and images.subset([1]).labels.tolist() == [4]
    with pytest.raises(UnreadableImage, match=r"gone\.png"):
        images[1]


def test_imports_stay_light():
    code = (
        "import sys, pmdg.data.{}; print(sorted(set(sys.modules) & {{'numpy', 'torch', 'numba', 'pyarrow'}}))"
    )
    assert run_python(code.format("published.known")).strip() == "[]"
    assert run_python(code.format("splitting.splits")).strip() == "['numpy']"
