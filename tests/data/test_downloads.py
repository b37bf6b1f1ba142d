"""Datasets as Kaggle, Roboflow, Label Studio, Hugging Face and WILDS hand them out."""

import json
import os
import sys
from pathlib import Path

import pandas as pd
import pytest
from data.builders import folders, picture, shape, write, zipped
from hypothesis import given, settings
from hypothesis import strategies as st

from pmdg.data.columns import ColumnNames
from pmdg.data.folders.names import Part, split_folders
from pmdg.data.published.known import KNOWN_DATASETS
from pmdg.data.sources import open_listing
from pmdg.errors import PmdgError

TRAIN, VALIDATION, TEST = Part
PETS = ["cat", "dog", "cat", "dog"]


def dataset(root, images, listings=None):
    texts = {name: "\n".join(lines).encode() for name, lines in (listings or {}).items()}
    return write(root, {name: picture(name) for name in images} | texts)


def read(data, **columns):
    """{path from the dataset's folder: (class, part)}, of a dataset with one domain."""
    [domain] = open_listing(data, ColumnNames(**columns)).domains.values()
    root = data if data.is_dir() else data.parent
    return {
        Path(os.path.relpath(domain.path(i), root)).as_posix(): (domain.classes[domain.labels[i]], part)
        for i, part in enumerate(domain.parts)
    }


def rows(header, pattern):
    return [header, *(pattern.format(i=i, c=c, cat=1 - i % 2, dog=i % 2) for i, c in enumerate(PETS))]


def pets(pattern, part=TRAIN):
    return {pattern.format(i=i, c=c): (c, part) for i, c in enumerate(PETS)}


@pytest.mark.parametrize(
    ("train", "test", "ignored"),
    [
        ("training_set/training_set/{c}", "test_set/test_set/{c}", "single_prediction"),
        ("seg_train/seg_train/{c}", "seg_test/seg_test/{c}", "seg_pred/seg_pred"),
        ("Pets Train Data/{c}", "Pets Test Data/{c}", "unlabeled"),
        ("TrainSet/{c}/{c}", "TestSet/{c}/{c}", "."),
        ("trainset/images/{c}", "testset/images/{c}", "trainset/masks/cat"),
        ("{c}_train", "{c}_test", "."),
        ("{c}/train_images", "{c}/test_images", "cat/train_masks"),
        ("train/{c}/images", "test/{c}/images", "train/cat/Lung Masks"),
        ("train/{c}/scans", "test/{c}/scans", "train/cat/ground_truth"),
        ("train/{c}", "test/{c}", "train/cat/masks"),
        ("train/{c}", "test/{c}", "train/cat_GT"),
        ("train/{c}/xrays", "test/{c}/xrays", "train/cat/masks"),
        ("train/{c}/patient_1", "test/{c}/patient_2", "."),
    ],
)
def test_folders_give_the_true_classes_and_splits(train, test, ignored, tmp_path):
    expected = pets(train + "/{i}.png") | pets(test + "/{i}.png", TEST)
    assert read(dataset(tmp_path, [*expected, f"{ignored}/0.png"])) == expected


@pytest.mark.parametrize(
    "classes",
    [
        "freight_train bullet_train",
        "bus train test_tube beaker car",
        "mask no_mask",
        "face face_mask",
        "gloves masks",
        "with_mask without_mask",
        "photo mask real",
        "class_1 class_2",
        "test_1 test_2",
        "subject_1 subject_2",
    ],
)
def test_classes_with_such_words_stay_classes(classes, tmp_path):
    assert shape(folders(tmp_path / "x", *classes.split())) == {"x": dict.fromkeys(classes.split(), 5)}


@settings(max_examples=50, derandomize=True)
@given(
    st.sampled_from(["{}", "{}_set", "{}Data", "seg_{}", "images-{}", "Birds {} Images", "{}1"]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.sampled_from(["val", "valid", "validation"]),
)
def test_split_folders_in_any_spelling(pattern, case, validation):
    spell = case if pattern != "{}Data" else str.title
    siblings = [pattern.format(spell(word)) for word in ("training", validation, "test")]
    assert split_folders(siblings) == {name: (part, "") for name, part in zip(siblings, Part, strict=True)}


def test_masks_beside_their_images_are_left_out(tmp_path):
    expected = pets("{c}/{c} ({i}).png")
    dataset(tmp_path, [*expected, "cat/cat (0)_mask.png", "cat/cat (0)_mask_1.png"])
    assert read(tmp_path) == expected
    assert "masks: 2 files" in open_listing(tmp_path).findings.details()["note"][0]


def test_classes_in_file_names(tmp_path):
    expected = pets("train/{c}.{i}.jpg")
    dataset(tmp_path, [*expected, "test1/1.jpg"])
    assert read(tmp_path) == expected
    assert open_listing(tmp_path).findings.details()["unlabelled"] == [str(tmp_path / "test1/1.jpg")]


LISTINGS = {
    "bare ids": rows("id,label", "{i},{c}"),
    "ids as floats": rows("id,label", "{i}.0,{c}"),
    "names": rows("image_id,label", "{i}.png,{c}"),
    "no suffix": rows("path,label", "train_images/{i},{c}"),
    "another suffix": rows("ImageId;Breed", "{i}.jpg;{c}"),
    "another machine": rows("filepath,class", "/kaggle/input/pets/train_images/{i}.png,{c}"),
    "one-hot": rows("filename, Unlabeled, cat, dog", "{i}.png, 0, {cat}, {dog}"),
    "one-hot with an index": rows(",image,cat,dog", "{i},{i},{cat}.0,{dog}.0"),
    "unknown names": rows("shot,animal", "{i}.png,{c}"),
    "Label Studio": rows("annotator,choice,id,image", "1,{c},9{i},/data/upload/3/0a1b2c3d-{i}.png"),
    "Label Studio, local": rows("choice,id,image", "{c},9{i},/data/local-files/?d=train_images%2F{i}.png"),
}


@pytest.mark.parametrize("form", LISTINGS)
@pytest.mark.parametrize("data", ["train.csv", "."])
def test_a_competition(form, data, tmp_path):
    expected = pets("train_images/{i}.png")
    others = {"test.csv": ["id", "0", "1"], "sample_submission.csv": ["id,label", "0,cat", "1,cat"]}
    dataset(
        tmp_path,
        [*expected, "test_images/0.png", "test_images/1.png"],
        {"train.csv": LISTINGS[form], **others},
    )
    assert read(tmp_path / data) == expected


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("{}/_classes.csv", rows("filename, cat, dog", "{i}.png, {cat}, {dog}")),
        ("{}/metadata.csv", rows("file_name,label", "{i}.png,{c}")),
        (
            "{}/metadata.jsonl",
            [json.dumps({"file_name": f"{i}.png", "label": c}) for i, c in enumerate(PETS)],
        ),
        ("{}_labels.csv", rows("id,label", "{i},{c}")),
        ("meta/{}.txt", rows("", "{i}.png {c}")),
    ],
)
def test_a_listing_for_each_split(name, lines, tmp_path):
    expected = pets("train/{i}.png") | pets("valid/{i}.png", VALIDATION) | pets("test/{i}.png", TEST)
    dataset(tmp_path / "x", expected, {name.format(split): lines for split in ("train", "valid", "test")})
    assert read(tmp_path / "x") == expected
    alone = open_listing(tmp_path / "x" / name.format("test")).domains.popitem()[1]
    assert {Path(alone.path(i)).parent.name for i in range(4)} == {"test"} and not alone.parts.any()


def test_a_folder_beside_the_listed_one_is_no_class(tmp_path):
    expected = pets("train/{i}.png")
    dataset(tmp_path, [*expected, *pets("extra/x{i}.png")], {"train.csv": rows("id,label", "{i},{c}")})
    assert read(tmp_path) == expected


def test_a_listing_in_an_archive(tmp_path):
    files = {f"imgs/00{i}.png": picture(i) for i in range(4)}
    files["labels.csv"] = "\n".join(rows("id,label", "{i},{c}")).encode()
    assert shape(write(tmp_path, {"x.zip": zipped(files)}) / "x.zip") == {"x": {"cat": 2, "dog": 2}}


def test_storage_folders_give_way_to_a_listing(tmp_path):
    expected = {f"HAM_images_part_{i // 2}/ISIC_{i}.jpg": (c, TRAIN) for i, c in enumerate(PETS)}
    dataset(tmp_path, expected, {"metadata.csv": rows("lesion_id,image_id,dx,age", "L{cat},ISIC_{i},{c},5")})
    assert read(tmp_path) == expected
    assert "--group-column lesion_id" in open_listing(tmp_path).findings.details()["note"][0]


def test_class_folders_are_kept_beside_listings_that_agree_or_predict(tmp_path):
    expected = pets("{c}/{i}.png")
    listings = {
        "numbers.csv": rows("path,label", "{c}/{i}.png,{dog}"),
        "predicted.csv": rows("path,label,confidence", "{c}/{i}.png,bird{i},0.5"),
    }
    assert read(dataset(tmp_path, expected, listings)) == expected
    assert not open_listing(tmp_path).findings.counts()


@pytest.mark.parametrize("data", ["labels.csv", "."])
def test_a_missing_image_is_not_replaced_by_a_namesake(data, tmp_path):
    listing = {"labels.csv": [*rows("id,label,split", "{i},{c},train"), "9,dog,test"]}
    dataset(tmp_path, ["train/0.png", "train/1.png", "train/2.png", "test/3.png", "test/9.png"], listing)
    assert set(read(tmp_path / data)) == {"train/0.png", "train/1.png", "train/2.png", "3", "test/9.png"}


@pytest.mark.parametrize(
    ("images", "listings", "cause"),
    [
        ("train_images/{i}.png test_images/{i}.png", {}, "no class folders"),
        ("train/{i}.png test_v2/{i}.png", {}, "'test_v2', 'train' are splits"),
        ("patient_1/{i}.png patient_2/{i}.png", {}, "only store the images"),
        ("a/images/{i}.png a/maps/{i}.png b/images/{i}.png b/maps/{i}.png", {}, "'images' is no class"),
        ("P{i}/a.png", {"a.csv": rows("path,label", "P{i}/a.png,{c}")}, "Give .*a.csv"),
        ("IMG_{i}.png DSC_{i}.png", {}, "no class folders"),
        ("{i}.png", {"a.csv": rows("id,dx,target", "{i},{c},1")}, "--label-column"),
        ("{i}.png", {"a.csv": rows("image,caption", "{i}.png,photo {i}")}, "--label-column"),
        ("{i}.png", {"a.csv": rows("code,label", "{i},{c}")}, "--image-column"),
        ("{i}.png", {"a.csv": rows("id,cat,dog", "{i},1,{dog}")}, "line 3 marks both cat and dog"),
        ("{i}.png", dict.fromkeys(["a.csv", "b.csv"], rows("id,label", "{i},{c}")), "'a.csv', 'b.csv'"),
        ("{i}.png", {"train.csv": ["id,label", "0,a,b"], "val.csv": ["id,label", "1,a"]}, "more cells"),
        ("{i}.png", {"p.csv": rows("path,label,confidence", "{i}.png,{c},1")}, "p.csv holds predictions"),
        (
            "images/{i}.png images_2/{i}.png",
            {"a.csv": rows("id,label", "{i},{c}")},
            "could be images/0.png or",
        ),
        ("ann/{i}.png bo/b{i}.png", {"a.csv": [*rows("id,label", "{i},{c}"), "b0,cat"]}, "Give .*a.csv"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_remedy(images, listings, cause, tmp_path):
    dataset(tmp_path, [name for pattern in images.split() for name in pets(pattern)], listings)
    with pytest.raises(PmdgError, match=cause):
        open_listing(tmp_path)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_named_columns_and_groups(suffix, tmp_path):
    frame = pd.DataFrame(
        {"code": list("54321"), "label": "x", "Kind": [*PETS, None], "owner": ["bo", None, "bo", None, "al"]}
    )
    data = dataset(tmp_path, [f"images/{i}.png" for i in range(1, 6)]) / f"x.{suffix}"
    getattr(frame, f"to_{suffix}")(data, index=False)
    listing = open_listing(data, ColumnNames(image="code", label="kind", group="owner"))
    domain = listing.domains["x"]
    assert domain.keys == [f"images/{i}.png" for i in (3, 5, 2, 4)] and domain.classes == ["cat", "dog"]
    assert domain.groups.tolist() == [0, 0, 1, 2]
    assert listing.findings.counts() == {"unlabelled": 1}
    assert (
        open_listing(data, ColumnNames(image="code", group="who", are_optional=True)).domains["x"].groups
        is None
    )
    with pytest.raises(PmdgError, match="Did you mean owner"):
        open_listing(data, ColumnNames(image="code", group="ownr"))


def test_a_group_column_needs_a_listing(tmp_path):
    with pytest.raises(PmdgError, match="has no listing"):
        open_listing(folders(tmp_path, "cat", "dog"), ColumnNames(group="patient"))


@pytest.mark.parametrize("out", ["p.csv", "new/p.csv", "results/p.csv"])
def test_predictions_read_back(out, tmp_path):
    lines = rows("path,label,confidence", "new/{i}.png,{c},0.9\nnew/{i}.png,bird,0.1")
    dataset(tmp_path, pets("new/{i}.png"), {out: lines})
    domain = open_listing(tmp_path / out).domains["p"]
    assert domain.classes == ["cat", "dog"]
    assert [domain.path(i) for i in range(4)] == [str(tmp_path / f"new/{i}.png") for i in (0, 2, 1, 3)]


@pytest.mark.parametrize("first", [0, 1])
def test_pacs_by_number(first, tmp_path):
    pacs = KNOWN_DATASETS["PACS"]
    images = {f"{d}/{c}/a b.png": (n, d) for d in pacs.domains for n, c in enumerate(pacs.classes, first)}
    listings = {
        "splits/all.txt": [f"{path} {n}" for path, (n, _) in images.items()],
        "all.csv": ["path,label,domain", *(f"{path},{n},{d}" for path, (n, d) in images.items())],
    }
    dataset(tmp_path, [f"images/{path}" for path in images], listings)
    for name in listings:
        listing = open_listing(tmp_path / name)
        photo = listing.domains["photo"]
        assert listing.known is pacs and tuple(photo.classes) == pacs.classes
        assert [photo.store.read(key) for key in photo.keys] == [
            picture(f"images/photo/{c}/a b.png") for c in pacs.classes
        ]


@pytest.mark.parametrize("data", [".", "camelyon17_v1.0/metadata.csv"])
def test_camelyon17_from_wilds(data, tmp_path):
    lines, images = [",patient,node,x_coord,y_coord,tumor,slide,center,split"], []
    for patient in range(10):
        for x in range(2):
            lines.append(f"{len(images)},{patient:03},1,{x},7,{x},{patient},{patient // 2},{x}")
            slide = f"patient_{patient:03}_node_1"
            images.append(f"patches/{slide}/patch_{slide}_x_{x}_y_7.png")
    dataset(tmp_path / "camelyon17_v1.0", images, {"metadata.csv": lines})
    listing = open_listing(tmp_path / data)
    hospital = listing.domains["hospital_1"]
    assert listing.name == "Camelyon17" and hospital.labels.tolist() == [0, 0, 1, 1]
    assert [hospital.store.read(key) for key in hospital.keys] == [picture(images[i]) for i in (4, 6, 5, 7)]
    assert hospital.groups.tolist() == [2, 3, 2, 3]


def test_fmow_from_wilds(tmp_path):
    countries = {"JPN": "Asia", "FRA": "Europe", "KEN": "Africa", "PER": "Americas", "FJI": "Oceania"}
    lines = ["split,img_filename,category,country_code", "seq,x_rgb.jpg,c0,JPN"]
    lines += [f"val,x_rgb.jpg,c{n},{code}" for code in (*countries, "ANT") for n in range(62)]
    mapping = ["name,alpha-3,region", *(f"x,{code},{region}" for code, region in countries.items())]
    write(tmp_path, {f"images/rgb_img_{row}.png": b"" for row in range(len(lines) - 1)})
    listing = open_listing(
        dataset(tmp_path, [], {"rgb_metadata.csv": lines, "country_code_mapping.csv": mapping})
    )
    assert listing.name == "FMoW" and listing.domain_called("Africa") == "region_2"
    first_keys = [domain.keys[0] for domain in listing.domains.values()]
    assert first_keys == [f"images/rgb_img_{1 + 62 * region}.png" for region in range(6)]


def test_dicom_is_refused_by_name(tmp_path):
    for name in ("0.dcm", "IM0001"):
        write(tmp_path / name, {f"a/{name}": bytes(128) + b"DICM"})
        with pytest.raises(PmdgError, match=f"'a/{name}'.* are DICOM"):
            open_listing(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="needs byte names")
def test_a_class_name_that_is_not_utf8_is_escaped(tmp_path):
    listing = open_listing(folders(tmp_path / "x", os.fsdecode(b"caf\xe9"), "tea"))
    assert listing.domains["x"].classes == ["caf\\xe9", "tea"]
    assert "not UTF-8" in listing.findings.details()["note"][0]
