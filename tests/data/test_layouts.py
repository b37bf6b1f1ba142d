import os
import unicodedata

import pytest
from data.builders import content, folders, picture, shape, splits, write

from pmdg.data import find_images, list_domains
from pmdg.errors import PmdgError

PETS = {"cat": 5, "dog": 5}
TWO_DOMAINS = ("day/cat", "day/dog", "night/cat", "night/dog")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "pets"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("cat dog", {"pets": PETS}),
        ("day/cat day/dog night/cat night/dog", {"day": PETS, "night": PETS}),
        ("wrap/per/day/cat wrap/per/day/dog", {"day": PETS}),
        ("day/images/cat day/images/dog night/images/cat", {"day": PETS, "night": {"cat": 5}}),
        ("cat/images dog/images", {"pets": PETS}),
        ("cat dog/2021 bird", {"pets": {"bird": 5, **PETS}}),
        ("cat cat/more dog", {"pets": {"cat": 10, "dog": 5}}),
        ("train/cat train/dog val/cat", {"pets": {"cat": 10, "dog": 5}}),
        ("cat/train cat/test dog/train dog/test", {"pets": {"cat": 10, "dog": 10}}),
        ("Train/day/cat Train/day/dog Test/night/cat", {"day": PETS, "night": {"cat": 5}}),
        ("day/train/cat day/val/dog night/cat night/dog", {"day": PETS, "night": PETS}),
        ("bus train", {"pets": {"bus": 5, "train": 5}}),
        ("day/bus day/train night/train", {"day": {"bus": 5, "train": 5}, "night": {"train": 5}}),
        ("cat dog .ipynb_checkpoints cat/.thumbs __MACOSX/cat dog/@eaDir $RECYCLE.BIN", {"pets": PETS}),
        ("day/cat day/dog .git/cat day/.cache", {"day": PETS}),
    ],
)
def test_layout(root, names, expected):
    assert shape(folders(root, *names.split())) == expected


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("day/cat day/dog misc", "images in 'misc'.*folders in 'day'"),
        ("day/cat day/dog night/cat night/dog misc", "images in 'misc'"),
        ("cat dog sketch/cat sketch/dog", "folders in 'sketch'"),
        ("cat dog val/cat", "folders in 'val'"),
        ("cat/persian cat/siamese dog/pug dog/collie", "no class name in common"),
        ("train/cat train/dog val/cat sketch/cat", "splits 'train', 'val', but also 'sketch'"),
        (".", "no class folders"),
        ("train val", "no class folders"),
        ("cat", "two classes.*only one: cat"),
    ],
)
def test_unusable_layout_names_its_cause(root, names, cause):
    with pytest.raises(PmdgError, match=cause):
        splits(folders(root, *names.split()))


def test_domains_full_of_loose_images_do_not_pass_for_classes(root):
    folders(folders(root, *TWO_DOMAINS), "day", "night", count=11)
    with pytest.raises(PmdgError, match="share the subfolders 'cat', 'dog'"):
        shape(root)


def test_no_data(root):
    root.mkdir()
    with pytest.raises(PmdgError, match="has no images"):
        shape(root)
    with pytest.raises(PmdgError, match=r"No such folder.*Did you mean .*pets\?"):
        shape(root.with_name("petz"))
    with pytest.raises(PmdgError, match="not a dataset"):
        shape(write(root, {"a.png": picture(0)}) / "a.png")


def test_what_is_left_out_is_reported(root):
    folders(root, *TWO_DOMAINS)
    write(root, {"cover.png": picture(0), "day/loose.png": picture(1), "day/cat/raw.dng": b"II*\0"})
    write(root, {"README.md": b"", "day/cat/Thumbs.db": b"", "day/cat/._0.png": b""})
    (root / "day/bird").mkdir()
    found = splits(root, "day")
    assert found.classes == ("cat", "dog")
    assert found.findings.details() == {
        "unlabelled": [str(root / "cover.png"), str(root / "day/loose.png")],
        "empty_folder": [str(root / "day/bird")],
        "not_an_image": [str(root / "day/cat/raw.dng")],
    }


def test_an_unlabelled_test_folder_is_no_class(root):
    folders(folders(root, "data/train/cat", "data/train/dog"), "data/test", count=20)
    found = splits(root)
    assert found.classes == ("cat", "dog") and found.findings.counts() == {"unlabelled": 20}


def test_classes_match_by_name_whatever_is_missing(root):
    decomposed = unicodedata.normalize("NFD", "CAFÉ_TABLE")
    folders(root, "a/ant", "a/café table", "a/zebra", f"b/{decomposed}", "b/Zebra", "b/bee")
    found = splits(root, "a")
    assert found.classes == ("ant", "café table", "zebra")
    test = found.test["b"]
    assert set(test.labels) == {1, 2}
    assert all(("Zebra" in test.path(i)) == (label == 2) for i, label in enumerate(test.labels))
    assert found.findings.counts() == {"unknown_class": 5, "missing_class": 1, "respelt_class": 2}


def test_names_that_nearly_match_are_pointed_out(root):
    found = splits(folders(root, "a/backpack", "a/mug", "b/back_pack", "b/mug"), "a")
    assert found.findings.details()["similar_class"] == ["backpack and back_pack, in b"]


def test_directory_order_changes_nothing(root, monkeypatch):
    expected = content(splits(folders(root, *TWO_DOMAINS), "day"))
    scandir = os.scandir

    class Backwards(list):
        def __enter__(self):
            return self

        def __exit__(self, *error):
            pass

    monkeypatch.setattr(os, "scandir", lambda path: Backwards(reversed(list(scandir(path)))))
    assert content(splits(root, "day")) == expected


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_links_are_followed_but_loops_are_not(root, tmp_path):
    folders(root, "cat")
    (root / "dog").symlink_to(folders(tmp_path / "elsewhere", "."))
    (root / "cat/loop").symlink_to(root)
    (root / "cat/gone.png").symlink_to(tmp_path / "nothing")
    assert shape(root) == {"pets": {"cat": 6, "dog": 5}}
    assert "gone.png" in splits(root).findings.details()["unreadable"][0]


def test_domains_are_listed_without_decoding(root, cache_root):
    write(root, {f"{name}/0.jpg": b"" for name in ("b/cat", "Z/cat", "a/cat")})
    assert list_domains(root) == ("pets", ("Z", "a", "b"))
    assert not list(cache_root.iterdir())


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_a_link_to_itself_is_named_and_skipped(root):
    folders(root, "cat", "dog")
    for name in ("loop.jpg", "loop"):
        (root / "cat" / name).symlink_to(name)
    details = splits(root).findings.details()
    assert "loop.jpg" in details["unreadable"][0] and details["not_an_image"] == [str(root / "cat/loop")]


def test_skipped_files_are_passed_to_the_callback(root):
    write(root, {"a.png": picture(0), "b/scan.dcm": bytes(200), "labels.csv": b"", ".DS_Store": b""})
    skipped = []
    assert list(find_images([root], on_skipped=skipped.append)) == [root / "a.png"]
    assert skipped == [root / "b/scan.dcm"]
