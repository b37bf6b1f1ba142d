from dataclasses import replace

import numpy as np
import pytest
from data.builders import content, folders, picture, splits, write
from data.scenes import COPIES, save, scene, video
from hypothesis import given, settings
from hypothesis import strategies as st

from pmdg.config import Config
from pmdg.data import load_splits
from pmdg.data.columns import USUAL_COLUMNS
from pmdg.data.sources import open_listing
from pmdg.data.splitting.holdout import stratified_holdout
from pmdg.data.survey import survey
from pmdg.errors import PmdgError

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def stratified(data, *source, **settings):
    return splits(data, *source, split="stratified", **settings)


def names(sets):
    return {images.path(i).rpartition("/")[2] for images in sets.values() for i in range(len(images))}


def counts(sets):
    return np.bincount(np.concatenate([images.labels for images in sets.values()])).tolist()


def scenes(*classes, count=5):
    return {f"{label}/{label[-1]}{n}.png": scene((label, n)) for label in classes for n in range(count)}


def videos(*classes):
    return {f"{c}/{c}{n:02}.png": frame for c in classes for n, frame in enumerate(video(c, 10))}


def with_groups(root, group_of):
    """The listing of `root`, as if a group column held `group_of(place in the domain)`."""
    listing = open_listing(root, USUAL_COLUMNS)
    domains = {n: replace(d, groups=group_of(np.arange(len(d.keys)))) for n, d in listing.domains.items()}
    return replace(listing, domains=domains)


@quick
@given(st.lists(st.integers(1, 40), min_size=1, max_size=7), st.floats(0.01, 0.9), st.integers(0, 99))
def test_each_class_gives_its_share_and_keeps_an_image(sizes, fraction, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    held = np.bincount(labels, stratified_holdout(labels, np.arange(len(labels)), fraction, seed))
    assert held.tolist() == [min(max(round(size * fraction), 1), size - 1) for size in sizes]


@quick
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1), st.integers(0, 99))
def test_groups_stay_whole_and_every_class_is_trained(images, seed):
    labels, groups = np.array(images).T
    is_held = stratified_holdout(labels, groups, 0.2, seed)
    assert not set(groups[is_held]) & set(groups[~is_held])
    assert set(labels[~is_held]) == set(labels)


def test_five_images_a_class_are_enough(tmp_path):
    root = folders(tmp_path / "d", *"abcdefg")
    found = [stratified(root, seed=seed) for seed in range(5)]
    for one in found:
        assert (counts(one.train), counts(one.validation), one.findings.counts()) == ([4] * 7, [1] * 7, {})
    assert len({one.training_fingerprint for one in found}) == 5


def test_a_training_budget_keeps_every_class_and_their_shares(tmp_path):
    root = folders(folders(tmp_path / "d", "a", count=50), "b", "c", count=10)
    budgets = [counts(stratified(root, max_train_images=most).train) for most in (3, 14, 28)]
    assert budgets == [[1, 1, 1], [10, 2, 2], [20, 4, 4]]


def test_a_class_too_small_to_validate_is_named_by_both_commands(tmp_path):
    root = folders(folders(tmp_path / "d", "a", "b"), "rare", count=1)
    expected = {"unvalidated_class": ["rare, in d: it has one image"]}
    assert stratified(root).findings.details() == survey(root).findings.details() == expected
    details = stratified(folders(root, "rarer", count=1)).findings.details()
    assert "covers only 2 of 4 classes" in details["untrusted_validation"][0]


@pytest.mark.parametrize("seed", range(3))
def test_bursts_stay_on_one_side_even_across_sources(tmp_path, seed):
    images = {
        f"{domain}/{label}/{label}{burst}-{way}.png": COPIES[way](scene((label, burst)))
        for domain, ways in (("x", ("resized", "turned")), ("y", ("cropped", "mirrored")))
        for way in ways
        for label in "ab"
        for burst in range(5)
    }
    found = stratified(save(tmp_path / "d", images), "x", "y", seed=seed)
    assert counts(found.validation) == [4, 4] and len(found.near_duplicates) == 10
    assert not {name[:2] for name in names(found.train)} & {name[:2] for name in names(found.validation)}
    groups = np.concatenate(
        [images.groups for sets in (found.train, found.validation) for images in sets.values()]
    )
    assert np.unique(groups, return_counts=True)[1].tolist() == [4] * 10


def test_one_video_among_other_classes_is_trained_on_whole(tmp_path):
    found = stratified(save(tmp_path / "d", scenes("a", "b") | videos("v")))
    assert (counts(found.train), counts(found.validation)) == ([4, 4, 10], [1, 1])
    assert found.findings.counts() == {"near_duplicate": 9, "unvalidated_class": 1}


def test_a_video_for_each_class_is_cut_into_runs_with_a_warning(tmp_path):
    root = save(tmp_path / "d", videos("a", "b"))
    found = stratified(root)
    frames = sorted(int(name[1:3]) for name in names(found.validation) if name[0] == "a")
    assert counts(found.validation) == [2, 2] and frames[1] == frames[0] + 1
    assert len(set(found.train["d"].groups)) == 8
    [warning] = found.findings.details()["untrusted_validation"]
    assert "2 of 2 classes" in warning and survey(root).findings.details()["untrusted_validation"] == [
        warning
    ]


def test_subfolders_stay_on_one_side(tmp_path):
    root = folders(
        tmp_path / "d", *(f"x/{label}/p{patient}" for label in "ab" for patient in range(5)), count=3
    )
    found = stratified(folders(root, "y/a", "y/b"), "x")
    trained, validated = (set(sets["x"].indices % 15 // 3) for sets in (found.train, found.validation))
    assert (len(trained), len(validated), trained & validated) == (4, 1, set())


@pytest.mark.parametrize("split", ["domainbed", "stratified"])
def test_a_named_group_never_straddles_a_split(tmp_path, split):
    root = folders(tmp_path / "d", "a", "b", count=10)
    for seed in range(4):
        found = load_splits(
            Config(data="", split=split, seed=seed), with_groups(root, lambda place: place % 5)
        )
        trained, validated = (set(sets["d"].indices % 5) for sets in (found.train, found.validation))
        assert (len(trained), len(validated), trained & validated) == (4, 1, set())
    with pytest.raises(PmdgError, match="another --group-column"):
        load_splits(Config(data="", split=split), with_groups(root, np.zeros_like))


def test_a_named_group_is_left_out_of_the_datasets_own_splits(tmp_path):
    root = folders(
        tmp_path / "d", *(f"{part}/{label}" for part in ("train", "val", "test") for label in "ab")
    )
    # Within a class the files are in the order 0, 0, 0, 1, 1, 1, ..., one of each name from each split.
    listing = with_groups(root, lambda place: np.where(place < 3, 0, place))
    found = load_splits(Config(data=""), listing)
    assert (counts(found.train), counts(found.validation), counts(found.test)) == ([5, 5], [4, 5], [4, 5])
    assert found.findings.counts() == {"group_across_split": 2} and not listing.findings.counts()


@pytest.mark.parametrize("as_option", [False, True])
def test_given_validation_loses_its_near_duplicates_of_training_images(tmp_path, as_option):
    images = scenes("train/a", "train/b", "val/a", "val/b")
    root = save(tmp_path / "d", images | {"val/a/leak.png": COPIES["cropped"](images["train/a/a1.png"])})
    found = stratified(root / "train", validation=str(root / "val")) if as_option else stratified(root)
    assert counts(found.train) == counts(found.validation) == [5, 5]
    assert found.findings.details()["near_duplicate_across_split"] == [f"{root}/val/a/leak.png"]


def test_given_validation_of_nothing_but_near_duplicates_is_kept_with_a_warning(tmp_path):
    images = scenes("train/a", "train/b")
    images |= {name.replace("train", "val"): COPIES["resized"](image) for name, image in images.items()}
    found = stratified(save(tmp_path / "d", images))
    assert counts(found.validation) == [5, 5]
    assert "10 of 10 validation images" in found.findings.details()["untrusted_validation"][0]


def test_near_duplicates_in_a_target_are_reported_and_change_no_split(tmp_path):
    images = scenes("x/a", "x/b", "y/a", "y/b")
    before = stratified(root := save(tmp_path / "d", images), "x")
    save(root, {"y/a/leak.png": COPIES["turned"](images["x/a/a0.png"])})
    expected = {"near_duplicate_in_target": [f"{root}/y/a/leak.png resembles {root}/x/a/a0.png"]}
    found = stratified(root, "x", target=(str(root / "y"),))
    assert found.findings.details() == survey(root).findings.details() == expected
    assert found.training_fingerprint == before.training_fingerprint
    assert content(stratified(root, "x"))["test", "y"] == content(splits(root, "x"))["test", "y"]


def test_fingerprints_follow_images_and_labels_given_by_path(tmp_path):
    source, target, validation = (
        folders(tmp_path / name, "a", "b") for name in ("source", "target", "other")
    )

    def fingerprints():
        found = splits(source, target=(str(target),), validation=str(validation))
        return np.array([found.training_fingerprint, found.test_fingerprint])

    for folder, changed in ((validation, [True, False]), (target, [False, True])):
        before = fingerprints()
        write(folder, {"a/0.png": picture(folder.name)})
        assert (fingerprints() != before).tolist() == changed
        before = fingerprints()
        (folder / "a/4.png").rename(folder / "b/+.png")
        assert (fingerprints() != before).tolist() == changed


def test_the_summary_sends_to_data_check_only_for_what_it_lists(tmp_path):
    root = folders(folders(tmp_path / "d", "big", count=40), *map(str, range(40)), count=1)
    summary = "\n".join(splits(root, max_train_images=2).findings.summary())
    assert "no training image" in summary and "more" in summary and "data check" not in summary
